"""From a source to its event log, by way of the cache."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from streamkit.storage.cache import CacheEntry, program_files
from streamkit.storage.files import absolute
from streamkit.tables.database import database
from streamkit.tables.find import common_path, find_files
from streamkit.tables.layout import Layout
from streamkit.tables.moments import LATEST_MOMENTS
from tcmbn_lightning.data.coded_rows import code_rows
from tcmbn_lightning.data.grouping import DATABASE
from tcmbn_lightning.data.log import EventLog, to_log
from tcmbn_lightning.data.splitting import to_learn_from
from tcmbn_lightning.sources.choosing import files_of, read_rows
from tcmbn_lightning.sources.resolution import rounded
from tcmbn_lightning.sources.source import Reading, Source

SMALLEST_CACHED = 10**6


def load_log(reading: Reading, source: Source | None, cache: bool, to_predict: bool = False) -> EventLog:
    """To predict from, it has every entity and no splits."""
    files = files_of(reading, source)
    if to_predict:
        reading = replace(reading, split_by="test", horizon=None, as_of=None)
    elif source and reading.split_by == "auto":
        reading = replace(reading, split_by=None)
    paths = [Path(table) for table in reading.tables if isinstance(table, str)]
    if not cache or len(paths) < len(reading.tables) or sum(file.stat().st_size for file in files) < SMALLEST_CACHED:
        return read_log(files, reading, source, to_predict)
    which = {"source": source and source.name, "variant": source and source.variant, "to_predict": to_predict}
    place = absolute(reading.path or common_path(files))
    tables = [file for path in paths for file in find_files(path)]
    entry = CacheEntry(asdict(reading) | which | {"path": place}, [*files, *tables, *program_files(EventLog)])
    with entry.locked():
        if not (stored := entry.load()):
            log = read_log(files, reading, source, to_predict)
            entry.save(*log.packed())
            # Mapped from the file, the arrays are shared with the other processes.
            stored = entry.load()
    return EventLog.unpacked(*stored) if stored else log


def read_log(files: list[Path], reading: Reading, source: Source | None, to_predict: bool) -> EventLog:
    reading = replace(reading, layout=Layout.of(reading.layout.settings()))
    with database(**DATABASE) as db:
        table, unrounded = read_rows(db, files, reading, source), None
        if reading.resolution is not None:
            if reading.horizon is not None:
                times = db.sql(table.query).select("time").filter("isfinite(time)").distinct()
                unrounded = np.asarray(times.order("time DESC").limit(LATEST_MOMENTS).fetchnumpy()["time"])
            table = rounded(table, reading.resolution)
        coded = code_rows(db, table, with_splits=reading.reads_splits)
    table.provenance.spellings = reading.layout.spellings
    log = to_log(coded, table, reading.targets)
    return log if to_predict else to_learn_from(log, reading, unrounded)
