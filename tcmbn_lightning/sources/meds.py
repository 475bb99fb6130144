"""A folder in MEDS, the Medical Event Data Standard, from version 0.3 on."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.find import PARQUET, common_path, kind_of
from streamkit.tables.formats import read_text
from streamkit.tables.kinds import Kind, typed
from streamkit.tables.read import first_row, has_columns, read_table
from streamkit.tables.times import parse_times
from tcmbn_lightning.sources.attributes import RowColumns
from tcmbn_lightning.sources.plain_table import Attributes, PlainTable, Provenance
from tcmbn_lightning.sources.source import Reading

COLUMNS = ["subject_id", "time", "code"]
SPLITS = {"train": "train", "tuning": "val", "held_out": "test"}
# The part of a code before //, such as DIAGNOSIS.
FAMILY = "split_part(code, '//', 1)"
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"


def read_meds(db: DuckDBPyConnection, files: list[Path], reading: Reading) -> PlainTable | None:
    """None where the path is no such folder."""
    root = Path(reading.path or common_path(files))
    shards = [file for file in files if file.is_relative_to(root / "data") and kind_of(file) in PARQUET]
    if not shards or not has_columns(db, shards[0], COLUMNS):
        return None
    about = _about(root / "metadata/dataset.json")
    provenance = Provenance(f"meds-{about.lower()}" if about else "meds", str(root))
    # MIMIC shifts each patient's dates by a secret number of years.
    provenance.defaults = {"entity_ids": COLUMNS[:1]} | ({"shared_clock": False} if "mimic" in about.lower() else {})
    table = read_table(db, shards, [*COLUMNS, *reading.event_columns], ["numeric_value"])
    db.execute(f"""CREATE TABLE facts AS SELECT subject_id, code, {FAMILY} AS family, time,
        {typed(db, table, "numeric_value", "number", None).cell} AS number
        FROM {table} AS rows WHERE code NOT NULL AND (time IS NULL OR family IN ('{BIRTH}', '{DEATH}'))""")
    db.execute(f"DELETE FROM {table} WHERE code NOT NULL AND (time IS NULL OR {FAMILY} IN ('{BIRTH}', '{DEATH}'))")
    further = RowColumns(db, table, reading, provenance)
    timed, unit = parse_times(db, table, "time", reading.time_format)
    split, joined = _splits(db, root, shards, table.first_rows, reading, provenance)
    cells = {"entity": "rows.subject_id", "time": "rows.time", "label": "code", '"group"': FAMILY, "split": split}
    cells |= {"measured": "try_cast(numeric_value AS DOUBLE)"} if reading.attributes else {}
    selected = ", ".join(f"{cell} AS {role}" for role, cell in (cells | further.cells).items())
    plain = PlainTable(f"SELECT {selected} FROM {timed} AS rows {joined}", unit, provenance)
    if reading.attributes:
        plain = replace(plain, of_entities=_subjects(db, root, reading), of_labels=_descriptions(db, root))
    return further.added_to(plain, timed, "rows.time", "code")


def _about(path: Path) -> str:
    try:
        return str(json.loads(read_text(path)).get("dataset_name") or "") if path.exists() else ""
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object. Repair it, or remove it.") from error


def _splits(
    db: DuckDBPyConnection,
    root: Path,
    shards: list[Path],
    first_rows: dict[str, int],
    reading: Reading,
    provenance: Provenance,
) -> tuple[str, str]:
    """Each row's split, and the join that it needs: by the list of subjects, or else by the shards' folders."""
    names = " ".join(f"WHEN '{theirs}' THEN '{ours}'" for theirs, ours in SPLITS.items())
    if not reading.reads_splits:
        return "NULL", ""
    if (path := root / "metadata/subject_splits.parquet").exists():
        listed = read_table(db, path, ["subject_id", "split"])
        own = f"(SELECT DISTINCT subject_id, CASE lower(split) {names} END AS part FROM {listed} WHERE part NOT NULL)"
        (others,) = first_row(db, f"SELECT count(DISTINCT subject_id) FROM {listed} ANTI JOIN {own} USING (subject_id)")
        provenance.left_out[f"subjects in other splits than {', '.join(SPLITS)}"] = others
        return "part", f"JOIN {own} USING (subject_id)"
    folders = {first_rows[str(shard)]: SPLITS.get(shard.relative_to(root).parts[1]) for shard in shards}
    if not all(folders.values()):
        return "NULL", ""
    cases = " ".join(f"WHEN source_row >= {first} THEN '{name}'" for first, name in reversed(folders.items()))
    return f"CASE {cases} END", ""


def _subjects(db: DuckDBPyConnection, root: Path, reading: Reading) -> Attributes | None:
    """A family of static codes, such as GENDER, is one feature where no subject has two of it."""
    facts = db.sql("SELECT * REPLACE (epoch(time::TIMESTAMPTZ) / 86400 AS time) FROM facts ORDER BY ALL").df()
    if facts.empty:
        return None
    birth, death = (facts[facts.family == code].groupby("subject_id").time.min() for code in (BIRTH, DEATH))
    columns, kinds = {"birth": birth}, dict[str, Kind](birth="date")
    static = facts[~facts.family.isin([BIRTH, DEATH])].drop_duplicates(["subject_id", "code"]).set_index("subject_id")
    for family, rows in static.groupby("family"):
        is_one = rows.index.is_unique and rows.number.isna().all()
        for name, own in [(family, rows)] if is_one else rows.groupby("code"):
            kinds[name] = "number" if own.number.notna().any() else "category"
            columns[name] = own.number if kinds[name] == "number" else own.code.str.removeprefix(f"{family}//")
    features = pd.DataFrame(columns, index=facts.subject_id.unique()).dropna(axis=1, how="all")
    if reading.entity_features is not None and reading.entity_table is None:
        if unknown := [name for name in reading.entity_features if name not in features]:
            raise UserError(f"{root} has no static fact {unknown[0]!r}. Its own are: {', '.join(features)}.")
        features = features[reading.entity_features]
    return Attributes(str(root), features, {name: kinds[name] for name in features}, death.reindex(features.index))


def _descriptions(db: DuckDBPyConnection, root: Path) -> Attributes | None:
    if not (path := root / "metadata/codes.parquet").exists():
        return None
    codes = read_table(db, path, ["code"], ["description"])
    names = db.sql(f"SELECT code, min(description) AS name FROM {codes} GROUP BY code").df().set_index("code").name
    return Attributes(str(path), pd.DataFrame(index=names.index), {}, names) if names.notna().any() else None
