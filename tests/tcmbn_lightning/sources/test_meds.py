from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamkit.tables.splits import Split
from tcmbn_lightning import fit
from tests.helpers import loaded_file, said

SPLITS = np.array(["train"] * 6 + ["tuning", "tuning", "held_out", "other"])


def write_meds(subjects=100, listed=True, subject="subject_id"):
    """Simulated: a day after each test comes diabetes if its value is high, and a cold if not. One in five dies."""
    rng, start = np.random.default_rng(0), pd.Timestamp("2020-01-01")
    tests = pd.DataFrame({"subject_id": np.arange(subjects).repeat(6), "code": "LAB//glucose"})
    tests["time"] = start + pd.to_timedelta(50 * (tests.index % 6) + rng.integers(40, size=len(tests)), unit="D")
    tests["numeric_value"] = rng.normal(100, 20, len(tests)).astype("f4")
    found = np.where(tests.numeric_value > 100, "DIAGNOSIS//E11", "DIAGNOSIS//J00")
    each = pd.DataFrame({"subject_id": range(subjects)})
    parts = [
        tests,
        tests.assign(code=found, time=tests.time + pd.Timedelta(days=1), numeric_value=np.nan)[tests.index % 6 < 5],
    ]
    parts += [each.assign(code=np.where(each.index % 2, "GENDER//F", "GENDER//M"))]
    parts += [each.assign(code="MEDS_BIRTH", time=start - pd.to_timedelta(99 * each.index, unit="D"))]
    parts += [each[::5].assign(code="MEDS_DEATH", time=start + pd.Timedelta(days=289))]
    rows, splits = pd.concat(parts).sort_values(["subject_id", "time"]), each.assign(split=SPLITS[each.index % 10])
    codes = pd.DataFrame({"code": ["DIAGNOSIS//E11", "DIAGNOSIS//J00"], "description": ["Diabetes", "A cold"]})
    files = {f"data/{name}/0": own for name, own in rows.groupby(SPLITS[rows.subject_id % 10])}
    for name, frame in (
        files | {"metadata/codes": codes} | ({"metadata/subject_splits": splits} if listed else {})
    ).items():
        (path := Path("meds", f"{name}.parquet")).parent.mkdir(parents=True, exist_ok=True)
        frame.rename(columns={"subject_id": subject}).to_parquet(path, index=False)
    return rows


@pytest.mark.parametrize(("listed", "subject"), [(True, "subject_id"), (False, "subject_id"), (True, "patient_id")])
def test_a_folder_gives_its_splits_facts_deaths_and_names(listed, subject):
    write_meds(listed=listed, subject=subject)
    data = loaded_file("meds", targets="diagnosis")
    for split, name in zip(Split, ["train", "tuning", "held_out"], strict=True):
        assert set(SPLITS[data.events.entities[data.dataset.examples(split).entities].astype(int) % 10]) == {name}
    assert (data.schema.shown, data.schema.inputs.of_entities.features) == (["Diabetes", "A cold"], ["birth", "GENDER"])
    assert (np.isfinite(data.events.ends).sum(), "10 subjects in none of the splits" in said(data)) == (20, True)


def test_a_value_since_the_last_diagnosis_tells_the_next_and_the_dead_get_none():
    rows = write_meds()
    predictor = fit("meds", targets="DIAGNOSIS", max_epochs=6, verbose=False)
    found = predictor.predict("meds", as_of="2020-10-20")
    diabetes = found[found.name == "Diabetes"].astype({"entity": int}).set_index("entity").probability
    values = rows.dropna().groupby("subject_id").numeric_value.last()[diabetes.index]
    assert (len(diabetes), ((diabetes > 0.5) == (values > 100)).mean() > 0.85) == (80, True)
    pd.testing.assert_series_equal(predictor.predict(rows, as_of="2020-10-20").probability, found.probability)


def test_another_table_of_subjects_keeps_their_deaths():
    write_meds()
    table = pd.DataFrame({"subject_id": range(100), "score": 1})
    assert np.isfinite(loaded_file("meds", entity_table=table, entity_features="score").events.ends).sum() == 20


def test_the_mimic_demo_equals_a_reading_by_pandas(real_data):
    rows = pd.read_parquet(real_data("meds/data/held_out"))
    data = loaded_file(real_data("meds/data/held_out"), targets="DIAGNOSIS", split_by="test")
    diagnoses = rows[rows.code.str.startswith("DIAGNOSIS")].drop_duplicates(["subject_id", "time", "code"])
    assert (data.schema.labels, len(data.events.label_ids)) == (sorted(set(diagnoses.code)), len(diagnoses))
    assert np.isfinite(data.events.ends).sum() == (rows.code == "MEDS_DEATH").sum()
