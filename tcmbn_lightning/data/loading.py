"""From the settings to the event log: which files, in which layout, and whether the cache has them."""

from pathlib import Path
from typing import Any, ClassVar

from duckdb import DuckDBPyConnection

from streamkit.errors import UserError, require
from streamkit.runs.task import StreamData
from streamkit.storage.cache import CacheEntry, program_files
from streamkit.storage.data_folder import absolute, data_folder
from streamkit.tables.find import PICKLE, common_path, find_files, kind_of, stem_of, visible_files
from streamkit.tables.formats import FRAME, Frame
from streamkit.tables.read import database
from tcmbn_lightning.data.any_table import NAME_THE_COLUMNS, Columns, read_any_table
from tcmbn_lightning.data.coded_rows import code_rows
from tcmbn_lightning.data.log import DATABASE, EventLog, to_learn_from, to_log
from tcmbn_lightning.data.plain_table import PlainTable, Provenance
from tcmbn_lightning.data.resolution import rounded
from tcmbn_lightning.data.simulator import Shape, simulated_table
from tcmbn_lightning.data.tpp_formats import read_sequences, sequence_files

SMALLEST_CACHED = 10**6
SPLIT_RULES = ("entity", "time", "test")
APPLIED_AFTER_THE_CACHE = ("batch_size", "q", "window", "min_label_count", "max_labels")


class LogLoader(StreamData):
    """The reading half of `EventsData`. A named data set gives `read_raw`, and what stands in for its files."""

    set_name: ClassVar[str | None] = None
    """A named data set's folder under $TCMBN_DATA."""
    raw_files: ClassVar[str] = ""
    """What that folder holds, for messages."""
    simulated_shape: ClassVar[Shape]

    _frame: Frame | None

    def default_path(self) -> Path | None:
        """Where a named data set's files are when no path is given, if anywhere."""
        folder = data_folder() / str(self.set_name)
        return folder if folder.is_dir() else None

    def read_raw(self, db: DuckDBPyConnection, files: list[Path]) -> PlainTable | None:
        """A named data set's own files, or None where these are not they."""
        return None

    def generate(self, db: DuckDBPyConnection) -> PlainTable:
        """What stands in for a named data set that has no files here."""
        return simulated_table(db, self.simulated_shape, str(self.set_name))

    @property
    def given(self) -> str | Frame | None:
        return self.hparams["path"] if self._frame is None else self._frame

    @property
    def is_given(self) -> bool:
        return self._frame is not None or bool(self.hparams["path"])

    @property
    def names_columns(self) -> bool:
        """Then the files are read as any table is, whatever their layout."""
        return (self.hparams["entity"], self.hparams["time"], self.hparams["labels"]) != ("entity", "time", None)

    def sources(self, checkpoint: dict[str, Any]) -> list[str | Path | None]:
        return [*super().sources(checkpoint), self.set_name and data_folder(must_exist=False) / self.set_name]

    def _setting(self, name: str, provenance: Provenance) -> Any:
        return provenance.defaults.get(name) if self.hparams[name] is None else self.hparams[name]

    def _load(self, histories: bool = False) -> EventLog:
        """With `histories`, every entity and no splits."""
        if self._frame is not None:
            return self._read([], histories)
        if not self.is_given and (self.set_name is None or self.names_columns):
            raise UserError(f"This config needs --data.path: a table of who, when and what.\n{NAME_THE_COLUMNS}")
        path = self.hparams["path"] or self.default_path()
        files = find_files(Path(path)) if path else []
        if not self.hparams["cache"] or sum(file.stat().st_size for file in files) < SMALLEST_CACHED:
            return self._read(files, histories)
        settings = {name: value for name, value in self.hparams.items() if name not in APPLIED_AFTER_THE_CACHE}
        code = program_files(LogLoader, type(self))
        entry = CacheEntry(
            settings | {"path": absolute(path), "class": type(self), "histories": histories}, [*files, *code]
        )
        with entry.locked():
            if not (stored := entry.load()):
                log = self._read(files, histories)
                entry.save(*log.packed())
                # Mapped from the file, the arrays are shared with the other processes.
                stored = entry.load()
        return EventLog.unpacked(*stored) if stored else log

    def _read(self, files: list[Path], histories: bool) -> EventLog:
        split_by = "test" if histories else self.hparams["split_by"]
        with database(**DATABASE) as db:
            table = self._plain_table(db, files, split_by) if files or self._frame is not None else self.generate(db)
            if self.hparams["resolution"] is not None:
                table = rounded(table, self.hparams["resolution"])
            coded = code_rows(db, table, with_splits=split_by not in SPLIT_RULES)
        log, max_entities = to_log(coded, table), self._setting("max_entities", table.provenance)
        return log if histories else to_learn_from(log, split_by, self.hparams["split_seed"], max_entities)

    def _plain_table(self, db: DuckDBPyConnection, files: list[Path], split_by: str | None) -> PlainTable:
        settings, provenance = self.hparams, Provenance("frame", FRAME)
        split = None if split_by in SPLIT_RULES else split_by
        if files:
            if not self.names_columns and not split and (table := self.read_raw(db, files)):
                return table
            path = Path(settings["path"] or common_path(files))
            provenance = Provenance(stem_of(path if path.exists() else common_path(files)), str(path))
            sequences = sequence_files(files)
            files = sequences or [file for file in files if kind_of(file) not in PICKLE]
            if path.is_dir() and (unread := sorted(set(visible_files(path)) - set(files))):
                provenance.notes.append(f"{len(unread):,} other files are not read as events, such as {unread[0].name}")
            if sequences:
                require(not split, "--data.split_by", split, "entity, time or test for these files")
                return read_sequences(db, sequences, provenance)
        columns = Columns(settings["entity"], settings["time"], settings["labels"] or ["label"], split)
        source = files if self._frame is None else self._frame
        fix = NAME_THE_COLUMNS + (f"\nThe data set's own files are {self.raw_files}." if self.raw_files else "")
        return read_any_table(
            db, source, provenance, columns, settings["time_format"], settings["label_separator"], fix
        )
