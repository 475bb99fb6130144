"""`lightning predict`, and the same from Python."""

import csv
import itertools
import uuid
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pytest
import torch

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning import TCMBN, GlobalFrequencyModel, TCMBNPlus, fit, load
from tests.helpers import ROOT, loaded_file, small_table, write_files

NAMES = {"coin-000": "=1+1", "coin-001": 'a "b", c'}
COLUMNS = {"entity": "who", "time": "when"}


def orders(sequences=60, seed=0):
    frame = small_table(sequences, seed).replace({"label": NAMES})
    return frame.assign(time=pd.to_datetime((frame.time * 86_400).round(), unit="s")).rename(columns=COLUMNS)


@pytest.fixture(scope="module", params=["plus", "paper"])
def predictor(request):
    model = TCMBN(components=4) if request.param == "paper" else None
    return fit(orders(), model, max_epochs=3, verbose=False, window=6, **COLUMNS)


@pytest.mark.parametrize("model", [TCMBNPlus, partial(TCMBN, components=4)])
def test_a_prediction_is_what_scoring_gives_once_the_event_has_come(model):
    predictor = fit(orders(), model(), max_epochs=1, verbose=False, window=6, shared_clock=False, **COLUMNS)
    frame = orders(20, seed=1)
    is_last = frame.when == frame.groupby("who").when.transform("max")
    data = loaded_file(frame.assign(split=np.where(is_last, "test", "train")), window=6, **COLUMNS)
    data.use_labels_of(predictor.model.schema)
    ((examples, batch),) = data.batches(Split.TEST).in_order()
    entities = data.events.entities[examples.entities]
    found = predictor.predict(frame[~is_last]).pivot(index="entity", columns="label", values="probability")
    np.testing.assert_allclose(
        found.loc[entities.astype(int), predictor.labels], predictor.model(batch).mean.detach(), atol=1e-6
    )


def test_chunks_a_reload_and_the_command_change_nothing(predictor, lightning, monkeypatch):
    frame = orders(30, seed=2)
    frame.to_csv("new.csv")
    expected = predictor.predict(frame).astype({"entity": "str"})
    predictor.save("model.ckpt")
    pd.testing.assert_frame_equal(load("model.ckpt").predict("new.csv"), expected, check_exact=True)
    monkeypatch.setattr("tcmbn_lightning.features.batches.EVALUATION_EVENTS", 7)
    for name in ("next.parquet", "next.csv"):
        assert lightning("predict", "--ckpt_path", "model.ckpt", "--data.path", "new.csv", "--output", name).status == 0
    written = pd.read_csv("next.csv", dtype={"entity": str}).replace({"label": {"'=1+1": "=1+1"}})
    for table in (pd.read_parquet("next.parquet"), written):
        pd.testing.assert_frame_equal(table.iloc[:, :4], expected.iloc[:, :4], check_dtype=False, atol=1e-6)
    with open("next.csv") as file:
        assert not any(cell.startswith("=") for row in csv.reader(file) for cell in row)


def test_each_entity_gets_one_label_of_each_group_and_its_top_k(predictor):
    frame = orders(20, seed=3)
    rows = predictor.predict(frame)
    groups = rows.label.map(dict(zip(predictor.labels, predictor.model.schema.groups, strict=True)))
    assert sorted(rows.index[rows.predicted]) == sorted(rows.groupby(["entity", groups]).probability.idxmax())
    top = rows.sort_values("probability", ascending=False).groupby("entity").head(2).sort_index()
    pd.testing.assert_frame_equal(predictor.predict(frame, top_k=2), top.reset_index(drop=True))


def test_new_entities_of_one_event_are_served_and_unknown_labels_reported(predictor):
    frame = pd.DataFrame(
        {"who": ["007", "@x", "@x"], "when": "2030-01-31", "label": ["new", "new", "=1+1"], "split": "?"}
    )
    with pytest.warns(UserWarning, match="2 rows with one of 1 labels that the model never saw, such as 'new'"):
        rows = predictor.predict(frame)
    assert rows.entity.value_counts().to_dict() == {"007": 7, "@x": 7}
    if not isinstance(predictor.model, TCMBN):
        assert (
            (rows.time_q10 > "2030-01-31") & (rows.time_q10 < rows.expected_time) & (rows.expected_time < rows.time_q90)
        ).all()
    with pytest.raises(UserError, match="knows none of the labels"):
        predictor.predict(frame[:2])


def test_joint_answers_equal_enumeration(predictor):
    frame, names = orders(3, seed=4), np.array(predictor.labels)
    ((entities, mixture),) = predictor._mixtures(frame, {})
    sets = np.array(list(itertools.product([False, True], repeat=7)))[1:]
    chances = mixture.log_prob(torch.from_numpy(sets)[:, None]).exp().numpy()
    best = predictor.most_likely_sets(frame)
    assert best.labels.tolist() == [list(names[held]) for held in sets[chances.argmax(0)]]
    assert best.probability.tolist() == pytest.approx(chances.max(0))
    met = chances * (sets[:, :1] & ~sets[:, 1:2])
    found = predictor.given(frame, names[0], [names[1]]).pivot(index="entity", columns="label", values="probability")
    np.testing.assert_allclose(
        found.loc[entities.astype(int), names[2:]], (met / met.sum(0)).T @ sets[:, 2:], atol=1e-5
    )
    with pytest.raises(UserError, match=r"no label 'coin-2'\. The nearest are 'coin-002'"):
        predictor.given(frame, "coin-2")


def test_futures_follow_the_predictions_and_a_seed(predictor):
    frame = orders(2, seed=5)
    frame["when"] += frame.when.max() - frame.groupby("who").when.transform("max")
    futures = predictor.sample_futures(frame, steps=3, samples=2000)
    firsts = futures[futures.step == 1]
    shares = firsts.groupby(["entity", "label"]).size() / firsts.groupby("entity")["sample"].nunique()
    expected = predictor.predict(frame).set_index(["entity", "label"]).probability
    assert (shares.sub(expected, fill_value=0)).abs().max() < 0.04
    times = futures.groupby(["entity", "sample", "step"]).time.first().unstack().dropna()
    assert times.shape == (4000, 3) if isinstance(predictor.model, TCMBN) else len(times) > 2000
    assert ((times[1] <= times[2]) & (times[2] <= times[3])).all()
    again, other = (predictor.sample_futures(frame, steps=3, samples=2000, seed=seed) for seed in (0, 1))
    assert (futures.equals(again), futures.equals(other)) == (True, False)


def test_a_drawn_event_is_the_history_of_the_next():
    entity, time = np.divmod(np.arange(1500), 10)
    frame = pd.DataFrame({"entity": entity, "time": time, "label": (entity + time) % 5})
    futures = fit(frame, max_epochs=6, verbose=False).sample_futures(frame[:3], steps=4, samples=50)
    assert futures.groupby("step").label.agg(lambda labels: labels.mode()[0]).tolist() == [3, 4, 0, 1]
    assert futures.groupby("step").time.median().tolist() == pytest.approx([3, 4, 5, 6], abs=0.2)


def test_a_released_checkpoint_predicts_and_the_data_is_never_overwritten(lightning):
    stored = "predict", "--ckpt_path", ROOT / "tests/stored/format_1.ckpt", "--data.path", "events"
    events = pd.read_csv(ROOT / "tests/stored/simulated.csv")
    write_files({"events/all.csv": events.to_csv()})
    assert lightning(*stored, "--output", "next.csv", "--top_k", 1).status == 0
    assert sorted(pd.read_csv("next.csv").entity) == sorted(events.entity.unique())
    assert "would overwrite" in lightning(*stored, "--output", "events/all.csv").err


@pytest.mark.parametrize(
    ("trained_on", "asked", "output", "said"),
    [
        ("log/a.csv", "new/b.csv", "log/a.csv", "would overwrite"),
        ("log/a.csv", "new/b.csv", "link/a.csv", "would overwrite"),
        ("log/a.csv", "new/b.csv", "copy.csv", "would overwrite data: it has entity, time, label"),
        ("log", "new/b.csv", "log/deep/next.csv", "would be read as data"),
        ("log/*.csv", "new/b.csv", "log/next.csv", "would be read as data"),
        ("log/a.csv", "new/**/*.csv", "new/deep/next.csv", "would be read as data"),
        ("log/*.csv", "new/*.csv", "new/next.parquet", ""),
        ("log/*.csv", "new/*.csv", "log/deep/next.csv", ""),
    ],
)
def test_an_output_neither_replaces_nor_joins_any_data(lightning, trained_on, asked, output, said):
    write_files(dict.fromkeys(files := ["log/a.csv", "new/b.csv", "copy.csv"], text := small_table(12).to_csv()))
    Path("link").symlink_to("log")
    fit(trained_on, GlobalFrequencyModel(), max_epochs=1, verbose=False).save("model.ckpt")
    for _ in range(2):
        done = lightning("predict", "--ckpt_path=model.ckpt", "--data.path", asked, "--output", output)
        assert (done.status, said in done.err) == (2 * bool(said), True), done.err
    assert {Path(file).read_text() for file in files} == {text}


@pytest.mark.parametrize(
    "ids",
    [
        lambda numbers: numbers + 2**60,
        lambda numbers: numbers.astype("Int32"),
        lambda numbers: numbers.astype("category"),
        lambda numbers: numbers.astype(object),
        lambda numbers: numbers + 0.5,
        lambda numbers: numbers.map(lambda number: uuid.UUID(int=number)),
        lambda numbers: numbers.map("{:03}".format),
        lambda numbers: numbers.map("{:<5}".format),
        lambda numbers: pd.to_datetime(numbers, unit="D", utc=True),
    ],
)
def test_ids_and_labels_come_back_as_the_frame_has_them(ids):
    frame = small_table(12)
    frame = frame.assign(entity=ids(frame.entity), label=ids(pd.Series(pd.factorize(frame.label)[0])))
    predictor = fit(frame, GlobalFrequencyModel(), max_epochs=1, verbose=False)
    futures = predictor.sample_futures(frame, samples=9)
    assert futures.label.isna().any()
    for rows in (predictor.predict(frame), predictor.given(frame, predictor.labels[0]), futures.dropna()):
        assert len(rows.merge(frame[["entity"]].drop_duplicates()).merge(frame[["label"]].drop_duplicates())) == len(
            rows
        )
    sets = predictor.most_likely_sets(frame.set_index("entity"))
    assert (set(sets.entity), set(sets.labels.explode()) <= set(frame.label)) == (set(frame.entity), True)


def test_whole_numbers_as_labels_are_known_in_lists_and_beside_an_empty_cell():
    frame = small_table(12).assign(label=lambda rows: pd.factorize(rows.label)[0]).drop(columns="group")
    predictor = fit(frame, max_epochs=1, verbose=False)
    expected = predictor.predict(frame)
    pd.testing.assert_frame_equal(
        predictor.predict(frame.groupby(["entity", "time"]).label.agg(list).to_frame()), expected
    )
    pd.testing.assert_frame_equal(predictor.predict(frame.astype({"label": float})), expected.astype({"label": float}))
    with pytest.raises(UserError, match="no setting 'tiem'"):
        predictor.predict(frame, tiem="when")


def test_the_training_table_is_known_by_its_own_columns(predictor, lightning):
    predictor.save("model.ckpt")
    write_files({"trained.csv": orders().to_csv(), "asked.csv": orders().rename(columns={"who": "id"}).to_csv()})
    done = lightning(
        "predict", "--ckpt_path=model.ckpt", "--data.path=asked.csv", "--data.entity=id", "--output=trained.csv"
    )
    assert "would overwrite data: it has who, when, label" in done.err


def test_a_polars_frames_whole_numbers_stay_so(predictor):
    assert predictor.predict(polars.from_pandas(orders(3))).entity.dtype == "int64"
