"""Synthea's simulated patients: each encounter with the conditions found and the medications given."""

from pathlib import Path

from duckdb import DuckDBPyConnection

from streamkit.tables.database import first_row
from streamkit.tables.find import common_path, files_called, needed_file, one_file
from streamkit.tables.read import has_columns, read_table
from streamkit.tables.times import DAYS, parse_times
from tcmbn_lightning.sources.attributes import read_entities
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance
from tcmbn_lightning.sources.simulator import Shape
from tcmbn_lightning.sources.source import Reading, Source

SHAPE = Shape(2500, 43, 300.0, {"condition": 130, "medication": 102}, one_of_each_group=False)
IDS, PATIENTS = ["id", "patient"], ["birthdate", "gender", "race"]


def read(db: DuckDBPyConnection, files: list[Path], reading: Reading) -> PlainTable | None:
    if not files_called(files, "conditions|medications"):
        return None
    paths = {group: needed_file(files, f"{group}s.csv") for group in ("condition", "medication")}
    records = " UNION ALL ".join(_records(db, reading, path, group, "encounter") for group, path in paths.items())
    if encounters := one_file(files, "encounters"):
        own = _records(db, reading, encounters, "encounter", "id")
        records += f" UNION ALL FROM ({own}) WHERE encounter IN (SELECT encounter FROM ({records}))"
    db.execute(f"CREATE TABLE records AS {records}")
    # A row's own start often differs from its encounter's, and one code's description can differ between rows.
    query = """
        SELECT entity, "group",
            coalesce(min(start) FILTER ("group" = 'encounter') OVER visit, min(start) OVER visit) AS time,
            coalesce(min(description) OVER (PARTITION BY "group", code), "group") || ' [' || code || ']' AS name,
            if(min("group") OVER alike = max("group") OVER alike, name, name || ' (' || "group" || ')') AS label
        FROM records
        WINDOW visit AS (PARTITION BY entity, coalesce(encounter, start::VARCHAR)), alike AS (PARTITION BY code)"""
    (patients,) = first_row(db, "SELECT count(DISTINCT entity) FROM records")
    provenance = Provenance(f"synthea-{patients}-patients", str(common_path(list(paths.values()))))
    provenance.notes.append("Synthea's patients are simulated.")
    provenance.defaults["entity_ids"], table = IDS, PlainTable(query, DAYS, provenance)
    if (file := one_file(files, "patients")) and has_columns(db, file, PATIENTS[:1], reading.layout):
        found = [name for name in PATIENTS if has_columns(db, file, [name], reading.layout)]
        reading = reading.with_own(
            entity_features=found, until="deathdate" * has_columns(db, file, ["deathdate"], reading.layout)
        )
        if reading.entity_features or reading.until:
            table.of_entities = read_entities(db, file, IDS, reading, table)
    return table


def _records(db: DuckDBPyConnection, reading: Reading, path: Path, group: str, encounter: str) -> str:
    table = read_table(
        db, path, ["patient", encounter, "code"], ["description", "start", "date"], layout=reading.layout
    )
    timed, _ = parse_times(db, table, start := table.one_of("start", "date"), reading.time_format)
    cells = f"patient AS entity, {encounter} AS encounter, {start} AS start, code, description"
    return f"""SELECT {cells}, '{group}' AS "group" FROM {timed}"""


SOURCE = Source("synthea", "conditions.csv and medications.csv, with or without encounters.csv", read, SHAPE)
