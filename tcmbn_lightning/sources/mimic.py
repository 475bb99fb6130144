"""MIMIC-III and MIMIC-IV: each hospital admission with the CCS groups of its diagnoses."""

from pathlib import Path

import pyarrow as pa
from duckdb import DuckDBPyConnection

from streamkit.tables.database import first_row
from streamkit.tables.find import common_path, files_called, needed_file, one_file
from streamkit.tables.layout import MISSING
from streamkit.tables.read import read_table
from streamkit.tables.times import DAYS, parse_times
from tcmbn_lightning.sources.attributes import read_entities
from tcmbn_lightning.sources.icd import diagnosis_labels
from tcmbn_lightning.sources.plain_table import Attributes, PlainTable, Provenance
from tcmbn_lightning.sources.simulator import Shape
from tcmbn_lightning.sources.source import Reading, Source

GROUPS = 169
SHAPE = Shape(6644, 3, 400.0, {"diagnosis": GROUPS}, one_of_each_group=False)


def read(db: DuckDBPyConnection, files: list[Path], reading: Reading) -> PlainTable | None:
    if not files_called(files, "admissions|diagnoses_icd"):
        return None
    paths = needed_file(files, "ADMISSIONS.csv"), needed_file(files, "DIAGNOSES_ICD.csv")
    admissions = read_table(
        db, paths[0], ["subject_id", "hadm_id", "admittime"], ids=["hadm_id"], layout=reading.layout
    )
    timed, _ = parse_times(db, admissions, "admittime", reading.time_format)
    diagnoses = read_table(
        db, paths[1], ["hadm_id"], ["icd9_code", "icd_code", "icd_version"], ids=["hadm_id"], layout=reading.layout
    )
    is_third = (code := diagnoses.one_of("icd9_code", "icd_code")) == "icd9_code"
    is_icd10 = "false" if is_third else f"coalesce(starts_with({diagnoses.one_of('icd_version')}, '10'), false)"
    db.execute(f"CREATE VIEW coded AS SELECT *, upper({code}) AS code, {is_icd10} AS is_icd10 FROM {diagnoses}")
    codes = db.sql("SELECT DISTINCT code, is_icd10 FROM coded WHERE code NOT NULL").to_arrow_table()
    labels = diagnosis_labels(**codes.to_pydict())
    db.register("ccs", codes.append_column("label", pa.array(labels, pa.string())))
    db.execute("CREATE VIEW grouped AS FROM coded LEFT JOIN ccs USING (code, is_icd10)")

    (patients,) = first_row(db, f"SELECT count(DISTINCT subject_id) FROM {admissions}")
    provenance = Provenance(f"mimic{3 if is_third else 4}-{patients}-patients", str(common_path(paths)))
    # Each patient's dates are shifted by a secret number of years.
    provenance.defaults = {"shared_clock": False} | ({"max_labels": GROUPS} if is_third else {})
    if unsure := [label for label in labels if label and label.startswith("ICD-9")]:
        provenance.notes.append(
            f"a spreadsheet has stripped the codes' leading zeros: {len(unsure):,} codes could be either of two, "
            f"and are labels such as {min(unsure)!r}"
        )
    unmapped = "code NOT NULL AND label IS NULL"
    count, example = first_row(db, f"SELECT count(*), min(code) FROM grouped WHERE {unmapped}")
    provenance.left_out[f"diagnoses whose code has no CCS group, such as {example!r}"] = count
    undiagnosed = f"SELECT count(*) FROM {admissions} ANTI JOIN coded USING (hadm_id)"
    provenance.left_out["admissions without a diagnosis"] = first_row(db, undiagnosed)[0]
    unadmitted = f"SELECT count(*) FROM grouped ANTI JOIN {admissions} USING (hadm_id) WHERE NOT ({unmapped})"
    provenance.left_out["diagnoses whose hadm_id is not among the admissions"] = first_row(db, unadmitted)[0]
    query = f"""
        SELECT subject_id AS entity, admittime AS time, label
        FROM grouped JOIN {timed} USING (hadm_id) WHERE NOT ({unmapped})"""
    provenance.defaults["entity_ids"], table = ["subject_id"], PlainTable(query, DAYS, provenance)
    if reading.attributes or reading.entity_features or reading.until:
        table.of_entities = _patients(db, paths[0], one_file(files, "patients"), reading, table)
    return table


def _patients(
    db: DuckDBPyConnection, admissions: Path, patients: Path | None, reading: Reading, events: PlainTable
) -> Attributes | None:
    """Without their own file, only deaths in hospital are known."""
    rows = read_table(
        db, patients or admissions, ["subject_id"], ["deathtime", "anchor_year", "anchor_age"], layout=reading.layout
    )
    if not patients:
        if not rows.has("deathtime") or reading.entity_features or reading.until:
            return None
        deaths = (
            f"SELECT subject_id, max(deathtime) FILTER (deathtime NOT IN ({MISSING})) AS dod FROM {rows} GROUP BY 1"
        )
        return read_entities(db, db.sql(deaths).to_arrow_table(), ["subject_id"], reading.with_own(until="dod"), events)
    own = [name for name in ("dob", "gender") if rows.has(name)]
    filled = reading.with_own(entity_features=own, until="dod" * rows.has("dod"))
    found = read_entities(db, patients, ["subject_id"], filled, events)
    if rows.has("anchor_age") and reading.attributes and reading.entity_features is None:
        # MIMIC-IV gives only an age in some year.
        year = "try_cast(anchor_year AS INT) - try_cast(anchor_age AS INT)"
        born = db.sql(f"SELECT subject_id, (make_date({year}, 7, 1) - DATE '1970-01-01')::DOUBLE AS dob FROM {rows}")
        found.features["dob"], found.kinds["dob"] = born.df().set_index("subject_id").dob, "date"
    return found


SOURCE = Source("mimic3", "ADMISSIONS.csv and DIAGNOSES_ICD.csv, plain or gzipped, in one folder", read, SHAPE)
