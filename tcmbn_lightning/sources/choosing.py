"""Which files a table is read from, and by which reader."""

from dataclasses import replace
from pathlib import Path

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError, require
from streamkit.tables.find import PICKLE, common_path, find_files, kind_of, stem_of, unread_notes
from streamkit.tables.frames import FRAME
from streamkit.tables.names import column_key, quoted
from streamkit.tables.read import TextTable
from streamkit.tables.times import DAYS, SECONDS_A_DAY
from tcmbn_lightning.sources.any_table import NAME_THE_COLUMNS, read_any_table
from tcmbn_lightning.sources.attributes import filter_rows, with_tables
from tcmbn_lightning.sources.meds import read_meds
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance
from tcmbn_lightning.sources.simulator import Shape, simulated_table
from tcmbn_lightning.sources.source import Reading, Source
from tcmbn_lightning.sources.tpp_formats import read_sequences, sequence_files


def files_of(reading: Reading, source: Source | None) -> list[Path]:
    """There are none for a frame, or for events that are made up."""
    if reading.is_given:
        return find_files(Path(reading.path)) if reading.path else []
    if source is None or _names_columns(reading, source):
        raise UserError(f"This config needs --data.path: a table of who, when and what.\n{NAME_THE_COLUMNS}")
    return find_files(path) if (path := source.default_path()) else []


def read_rows(db: DuckDBPyConnection, files: list[Path], reading: Reading, source: Source | None) -> PlainTable:
    # A data set's own table of entities then gives at most their ends.
    beside = replace(reading, entity_features=[], until="" if reading.until else None)
    table = _read_events(db, files, reading if reading.entity_table is None else beside, source)
    return with_tables(db, table if table.is_users_own else _with_own_columns(db, table, reading), reading)


def _with_own_columns(db: DuckDBPyConnection, table: PlainTable, reading: Reading) -> PlainTable:
    """Where events are put together from several files, the settings can name only the plain table's columns."""
    if not (reading.where or reading.features or (reading.amount or "amount") != "amount"):
        return table
    columns, rows = db.sql(table.query).columns, TextTable(table.provenance.origin)
    rows.header = columns
    if unknown := [name for name in reading.event_columns if not rows.has(name)] + (reading.features or []):
        raise UserError(
            f"In {table.provenance.edition}, --data.where can compare only {', '.join(columns)}, and there are no "
            f"features or other amounts, such as {unknown[0]!r}. For those, give the events as one table."
        )
    time = f"make_timestamp((time * {SECONDS_A_DAY}e3)::BIGINT * 1000)" if table.time_unit == DAYS else "time"
    cells = f"SELECT * REPLACE ({time} AS time), time AS own_time FROM ({table.query})"
    texts = ", ".join(
        f"{quoted(name)}::VARCHAR AS {quoted(name)}" for name in {*map(column_key, reading.event_columns)}
    )
    db.execute(f"CREATE TABLE {rows} AS SELECT * REPLACE ({texts}) FROM ({cells})")
    filter_rows(db, rows, replace(reading, time_format=None), table.provenance)
    return replace(table, query=f"SELECT * EXCLUDE own_time REPLACE (own_time AS time) FROM {rows}")


def _read_events(db: DuckDBPyConnection, files: list[Path], reading: Reading, source: Source | None) -> PlainTable:
    provenance, split = Provenance("frame", FRAME), reading.split_column
    if source and not (files or reading.is_given):
        if isinstance(source.stand_in, Shape):
            return simulated_table(db, source.stand_in, source.name)
        if callable(source.stand_in):
            return source.stand_in(db)
    if not _names_columns(reading) and (table := read_meds(db, files, reading)):
        return table
    if files:
        if source and not _names_columns(reading, source) and not split and (table := source.read(db, files, reading)):
            return table
        path = Path(reading.path or common_path(files))
        provenance = Provenance(stem_of(path if path.exists() else common_path(files)), str(path))
        sequences = sequence_files(files)
        files = sequences or [file for file in files if kind_of(file) not in PICKLE]
        provenance.notes += unread_notes(path, files)
        if sequences:
            require(not split, "--data.split_by", split, "entity, time or test for these files")
            return read_sequences(db, sequences, provenance)
    further = ", ".join(map(repr, dict.fromkeys(reading.event_columns)))
    fix = NAME_THE_COLUMNS + f"\nThe amount, features and filter need {further}." * bool(further)
    fix += f"\nThe data set's own files are {source.files}." if source else ""
    return read_any_table(db, files if reading.frame is None else reading.frame, provenance, reading, fix)


def _names_columns(reading: Reading, source: Source | None = None) -> bool:
    """Then the files are read as any table is, whatever their layout."""
    return (reading.entity, reading.time) != ("entity", "time") or bool(
        reading.labels and not (source and source.takes_labels)
    )
