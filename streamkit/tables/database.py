"""The scratch database in which tables are read."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.storage.files import scratch_folder
from streamkit.tables.names import quoted

DISK_FULL = "No space left", "not enough space", "Disk quota", "max_temp_directory_size"
# Starting a database takes longer than reading a small table, so one that was used for less is emptied and kept.
BRIEF_SECONDS = 0.5
_idle: dict[Any, DuckDBPyConnection] = {}


@contextmanager
def database(**config: Any) -> Iterator[DuckDBPyConnection]:
    """It never reaches the network, and leaves no file behind."""
    key, started, keeps = (os.getpid(), *config.items()), time.monotonic(), False
    db = _idle.pop(key, None) or duckdb.connect(config={"autoinstall_known_extensions": False, **config})
    try:
        with scratch_folder() as scratch:
            try:
                spill = duckdb.ConstantExpression(str(scratch / "spill"))
                db.execute(f"SET temp_directory = {spill}; SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield db
                keeps = time.monotonic() - started < BRIEF_SECONDS and not any(scratch.iterdir())
            finally:
                _empty(db) if keeps else db.close()
    except (OSError, duckdb.Error) as error:
        if not is_disk_full(error):
            raise
        raise UserError(
            f"The disk that holds the temporary folder {tempfile.gettempdir()} is full. Reading needs about twice the "
            "table's size there.\nFree some space, or set TMPDIR to a folder on another disk."
        ) from error
    if keeps:
        _idle[key] = db


def is_disk_full(error: Exception) -> bool:
    return any(words in str(error) for words in DISK_FULL)


def first_row(db: DuckDBPyConnection, query: str) -> tuple[Any, ...]:
    """The query's first row, or () where it has none."""
    return next(iter(db.sql(query).limit(1).fetchall()), ())


def _empty(db: DuckDBPyConnection) -> None:
    views = "SELECT 'VIEW', view_name FROM duckdb_views"
    for kind, name in db.sql(f"{views} UNION ALL SELECT 'TABLE', table_name FROM duckdb_tables").fetchall():
        db.execute(f"DROP {kind} {quoted(name)}")
