"""The DataModule over a table of a tensor's entries."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd
from duckdb import DuckDBPyConnection

from sftl_lightning.data import simulation
from sftl_lightning.data.entries import Columns, Entries
from sftl_lightning.data.frames import frame_entries
from sftl_lightning.data.published import PUBLISHED, published_path, read_fold
from sftl_lightning.data.spool import Spool
from sftl_lightning.data.typed_table import DATABASE, read_typed, sorted_records
from streamkit.errors import UserError, require
from streamkit.runs.task import StreamData
from streamkit.storage.data_folder import absolute
from streamkit.tables.read import column_names, database
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN, shown_times

# Every scoring step replays the history of the objects in it, so these are few and large.
SCORED_AT_ONCE = 2**19


class Step(NamedTuple):
    entries: Entries
    stop: int
    """How many of the data's entries lie before the next step."""


class Steps:
    """Chunks of whole timestamps, in time order."""

    def __init__(self, spool: Spool, start: int, size: int) -> None:
        self._spool, self._spans = spool, list(spool.spans(start, size)) or [(start, start)]

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[Step]:
        return (Step(self._spool.read(start, stop), stop) for start, stop in self._spans)


class TensorData(StreamData):
    """A tensor's entries, from a table with a row for each: its objects, its time, its value, and optionally its split.

    Args:
        path: The table (CSV, Parquet or JSON Lines), or a .npy file in the layout of SFTL's authors.
        modes: The columns that name an entry's objects, two or more, as in [site, sensor].
        time: The column of dates or numbers.
        value: The column of values.
        time_format: How times are spelled, such as '%d/%m/%Y %H:%M', or 'number'. Needed only where that is unclear.
        name: What to read without a path: a published set under $TCMBN_DATA/tensors, or the slides' simulation.
        fold: Which of a .npy file's folds, or which draw of the simulation.
        chunk_size: Entries in a training step, rounded up to whole timestamps. It does not change the result.
    """

    spool: Spool
    columns: Columns

    def __init__(
        self,
        path: str | os.PathLike | None = None,
        modes: str | list[str] | None = None,
        time: str = "time",
        value: str = "value",
        time_format: str | None = None,
        name: Literal["server", "beijing2", "beijing3", "fitrecord", "simulation"] | None = None,
        fold: int = 0,
        chunk_size: int = 32_768,
    ) -> None:
        super().__init__()
        require(fold >= 0, "--data.fold", fold, "0 or more")
        require(chunk_size >= 1, "--data.chunk_size", chunk_size, "at least 1")
        path, modes = absolute(path), modes and column_names(modes)
        self.save_hyperparameters(logger=False)
        self.start = 0
        """Where training starts. A run that resumes on the same data moves this on."""
        self.is_simulation = name == "simulation" and not path
        self._left_out: Counter[str] = Counter()
        self.notes: list[str] = []

    def setup(self, stage: str) -> None:
        if not hasattr(self, "spool"):
            self._read()
            self.hparams["modes"] = self.columns.modes
            if self.spool.time_unit == AS_GIVEN:
                # So that a later file's numbers are never taken for dates.
                self.hparams["time_format"] = "number"
        needed = {"fit": Split.TRAIN, "validate": Split.VAL, "test": Split.TEST}.get(stage)
        if needed is not None and not self.spool.split_sizes[needed]:
            left_out = "".join(f" {count:,} {reason} were left out." for reason, count in self._left_out.items())
            raise UserError(
                f"{self.spool.origin} has no {needed.name.lower()} entries.{left_out}\nEach needs its objects, a time "
                f"and a value{'' if needed == Split.TRAIN else f', and {needed.name.lower()} in a split column'}."
            )

    def train_dataloader(self) -> Steps:
        return Steps(self.spool, self.start, self.hparams["chunk_size"])

    def val_dataloader(self) -> Steps | list[Step]:
        # One pass has nothing to choose by validation, so its entries are scored once, afterwards.
        return [] if self.trainer and self.trainer.state.fn == "fit" else self.test_dataloader()

    def test_dataloader(self) -> Steps:
        return Steps(self.spool, 0, SCORED_AT_ONCE)

    def transfer_batch_to_device(self, step: Step, *_: object) -> Step:
        """A timestamp is too small for a GPU."""
        return step

    def batch_counts(self, splits: list[Split]) -> dict[str, int]:
        loaders = self.train_dataloader, self.test_dataloader, self.test_dataloader
        return {split.name.lower(): len(loaders[split]()) for split in splits if self.spool.split_sizes[split]}

    def chunks(self) -> Iterator[Entries]:
        """Those that training has yet to read."""
        for step in self.train_dataloader():
            yield step.entries

    def head(self, size: int) -> Entries:
        return self.spool.read(0, self.spool.timestamp_end(size - 1))

    def counts(self) -> dict[str, int]:
        return {
            "data/entries": len(self.spool),
            "data/objects": sum(map(len, self.spool.names.values())),
            "data/timestamps": self.spool.timestamps,
            "data/rows_skipped": self._left_out.total(),
        }

    def fingerprint(self) -> str:
        return self.spool.fingerprint

    def describe(self) -> list[str]:
        spool = self.spool
        shape = " × ".join(f"{len(names):,} {mode}" for mode, names in spool.names.items())
        first, last = shown_times([spool.read(n, n + 1).times[0] for n in (0, len(spool) - 1)], spool.time_unit)
        lines = [f"{len(spool):,} entries of {shape}", f"{spool.timestamps:,} timestamps, from {first} to {last}"]
        if spool.split_sizes[Split.TRAIN] < len(spool):
            lines.append("entries by split: " + ", ".join(f"{spool.split_sizes[s]:,} {s.name.lower()}" for s in Split))
        lines += [f"left out: {count:,} {reason}" for reason, count in self._left_out.items()]
        for mode, names in spool.names.items():
            spellings = {name.casefold(): name for name in names}
            if other := next((name for name in names if spellings[name.casefold()] != name), None):
                lines.append(
                    f"letter case counts: {mode} {other!r} and {spellings[other.casefold()]!r} are two objects"
                )
        if self.is_simulation:
            lines.append("These entries are simulated. The test values are the true ones, without noise.")
        return [f"Data: {self.edition}, from {spool.origin}", *(f"  {line}" for line in lines + self.notes)]

    def _read(self) -> None:
        name, fold = self.hparams["name"], self.hparams["fold"]
        if self.is_simulation:
            self.edition = simulation.EDITION
            return self._spool_frame(simulation.simulate(seed=fold), "the simulator")
        if not (self.hparams["path"] or name):
            raise UserError("This config needs --data.path: a table with a row for each entry.")
        path = Path(self.hparams["path"] or published_path(name))
        self.edition = Path(path.name.removesuffix(".gz")).stem if self.hparams["path"] else PUBLISHED[name].edition
        if path.suffix.lower() == ".npy":
            return self._spool_frame(read_fold(path, fold), f"{path}, fold {fold}")
        with database(**DATABASE) as db:
            return self._spool_table(db, path)

    def _spool_table(self, db: DuckDBPyConnection, path: Path) -> None:
        modes = self.hparams["modes"] or []
        if len(modes) < 2:
            raise UserError(
                f"Name two or more columns of {path} that say what a value is of, as in --data.modes '[site, sensor]'."
            )
        self.columns = Columns(modes, self.hparams["time"], self.hparams["value"])
        table = read_typed(db, path, self.columns, self.hparams["time_format"])
        self.spool, self._left_out = Spool(*sorted_records(db, table), table.time_unit, table.origin), table.left_out

    def _spool_frame(self, frame: pd.DataFrame, origin: str) -> None:
        """A frame of the modes, then the time, the value and the split, whatever they are called."""
        found = list(frame.columns[:-3])
        modes = self.hparams["modes"] or found
        require(len(modes) == len(found), "--data.modes", modes, f"{len(found)} names for {origin}")
        self.columns = Columns(modes, self.hparams["time"], self.hparams["value"])
        frame = frame.set_axis([*self.columns.names(with_value=True), "split"], axis=1)
        entries = frame_entries(frame, self.columns, "number", with_value=True, origin=origin)
        self._left_out = +Counter({"rows with an empty cell": len(frame) - len(entries)})
        self.spool = Spool(entries.names, [entries.records], entries.time_unit, origin)
