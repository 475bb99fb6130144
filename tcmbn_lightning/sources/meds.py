"""A folder in MEDS, the Medical Event Data Standard, from version 0.3 on."""

import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.find import PARQUET, common_path, kind_of
from streamkit.tables.formats import read_text
from streamkit.tables.frames import FRAME, Frame, frame_header
from streamkit.tables.kinds import Kind, typed
from streamkit.tables.read import TextTable, has_columns, read_table
from streamkit.tables.times import parse_times
from tcmbn_lightning.sources.attributes import RowColumns
from tcmbn_lightning.sources.plain_table import Attributes, PlainTable, Provenance
from tcmbn_lightning.sources.source import Reading

# The second is that of early releases.
SUBJECTS = ["subject_id", "patient_id"]
SPLITS = {"train": "train", "tuning": "val", "held_out": "test"}
# The part of a code before //, such as DIAGNOSIS.
FAMILY = "split_part(code, '//', 1)"
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"


def read_meds(db: DuckDBPyConnection, files: list[Path], reading: Reading) -> PlainTable | None:
    """A folder, some of its shards, or a frame of their rows. None where the rows are not of MEDS."""
    shards = [file for file in files if kind_of(file) in PARQUET and file.parent.name != "metadata"]
    source = shards if reading.frame is None else reading.frame
    if not (subject := next((name for name in SUBJECTS if _has_columns(db, source, [name, "time", "code"])), None)):
        return None
    root = Path(reading.path or common_path(files)) if shards else None
    metadata = {file.name: file for file in files if root and file.parent == root / "metadata"}
    about = _about(metadata.get("dataset.json"))
    provenance = Provenance(f"meds-{about.lower()}" if about else "meds", str(root or FRAME))
    # MIMIC shifts each patient's dates by a secret number of years.
    provenance.defaults = {"entity_ids": SUBJECTS} | ({"shared_clock": False} if "mimic" in about.lower() else {})
    table = read_table(
        db,
        source,
        [subject, "time", "code", *reading.event_columns],
        ["numeric_value", *SUBJECTS],
        layout=reading.layout,
    )
    if subject != SUBJECTS[0]:
        db.execute(f"UPDATE {table} SET subject_id = {subject}")
    db.execute(f"""CREATE TABLE facts AS SELECT subject_id, code, {FAMILY} AS family, time,
        {typed(db, table, "numeric_value", "number", None).cell} AS number
        FROM {table} AS rows WHERE code NOT NULL AND (time IS NULL OR family IN ('{BIRTH}', '{DEATH}'))""")
    db.execute(f"DELETE FROM {table} WHERE code NOT NULL AND (time IS NULL OR {FAMILY} IN ('{BIRTH}', '{DEATH}'))")
    further = RowColumns(db, table, reading, provenance)
    timed, unit = parse_times(db, table, "time", reading.time_format)
    splits = reading.reads_splits and _splits(db, table, metadata.get("subject_splits.parquet"), provenance)
    split, joined = ("part", f"JOIN {splits} USING (subject_id)") if splits else ("NULL", "")
    cells = {"entity": "rows.subject_id", "time": "rows.time", "label": "code", '"group"': FAMILY, "split": split}
    cells |= {"measured": "try_cast(numeric_value AS DOUBLE)"} if reading.attributes else {}
    selected = ", ".join(f"{cell} AS {role}" for role, cell in (cells | further.cells).items())
    plain = PlainTable(f"SELECT {selected} FROM {timed} AS rows {joined}", unit, provenance)
    if reading.attributes:
        plain = replace(
            plain,
            of_entities=_subjects(db, provenance.origin, reading),
            of_labels=_descriptions(db, metadata.get("codes.parquet")),
        )
    return further.added_to(plain, timed, "rows.time", "code")


def _has_columns(db: DuckDBPyConnection, source: list[Path] | Frame, columns: list[str]) -> bool:
    if isinstance(source, list):
        return bool(source) and has_columns(db, source[0], columns)
    return set(columns) <= set(frame_header(source))


def _about(path: Path | None) -> str:
    try:
        return str(json.loads(read_text(path)).get("dataset_name") or "") if path else ""
    except (ValueError, AttributeError) as error:
        raise UserError(f"{path} is not a JSON object. Repair it, or remove it.") from error


def _splits(db: DuckDBPyConnection, rows: TextTable, listed: Path | None, provenance: Provenance) -> str | None:
    """A query for the subjects that are in a split: by their list, or else by the shards' folders."""
    if listed:
        table = read_table(db, listed, ["split"], SUBJECTS)
        named = f"SELECT {table.one_of(*SUBJECTS)} AS subject_id, lower(split) AS folder FROM {table}"
    else:
        folders = {first: Path(file).parent.name for file, first in rows.first_rows.items()}
        if not SPLITS.keys() & set(folders.values()):
            return None
        cases = " ".join(
            f"WHEN rowid >= {first} THEN {ConstantExpression(own)}" for first, own in reversed(folders.items())
        )
        named = f"SELECT subject_id, CASE {cases} END AS folder FROM {rows}"
    names = " ".join(f"WHEN '{theirs}' THEN '{ours}'" for theirs, ours in SPLITS.items())
    own = f"(SELECT DISTINCT subject_id, CASE folder {names} END AS part FROM ({named}) WHERE part NOT NULL)"
    (others,) = first_row(db, f"SELECT count(DISTINCT subject_id) FROM {rows} ANTI JOIN {own} USING (subject_id)")
    provenance.left_out[f"subjects in none of the splits {', '.join(SPLITS)}"] = others
    return own


def _subjects(db: DuckDBPyConnection, origin: str, reading: Reading) -> Attributes | None:
    """A family of static codes, such as GENDER, is one feature where no subject has two of it."""
    facts = db.sql("SELECT * REPLACE (epoch(time::TIMESTAMPTZ) / 86400 AS time) FROM facts ORDER BY ALL").df()
    if facts.empty or reading.until:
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
    if reading.entity_features is not None:
        if unknown := [name for name in reading.entity_features if name not in features]:
            raise UserError(f"{origin} has no static fact {unknown[0]!r}. Its own are: {', '.join(features)}.")
        features = features[reading.entity_features]
    return Attributes(origin, features, {name: kinds[name] for name in features}, death)


def _descriptions(db: DuckDBPyConnection, path: Path | None) -> Attributes | None:
    if not path:
        return None
    codes = read_table(db, path, ["code"], ["description"])
    names = db.sql(f"SELECT code, min(description) AS name FROM {codes} GROUP BY code").df().set_index("code").name
    return Attributes(str(path), pd.DataFrame(index=names.index), {}, names) if names.notna().any() else None
