"""The DataModule over the plain events table, and the base of each named data set's."""

import os
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
from duckdb import DuckDBPyConnection

from streamkit.data_folder import absolute, data_folder
from streamkit.errors import UserError, require
from streamkit.interfaces import StreamData
from streamkit.splits import Split
from streamkit.tables import database
from streamkit.times import AS_GIVEN
from tcmbn_lightning.data.batches import Batches
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.groups import choose_q
from tcmbn_lightning.data.plain_table import PlainTable, read_plain_table, to_events
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.data.simulator import Shape, simulated_table

PLAIN_TABLE = "a table with the columns entity, time and label"
MAX_GAP_RATIO = 500
SPLITS_NEEDED = {"fit": (Split.TRAIN, Split.VAL), "validate": (Split.VAL,), "test": (Split.TEST,)}


class EventsData(StreamData):
    """Event sequences from a table with the columns entity, time and label, and optionally group and split.

    Args:
        path: The table (CSV, Parquet or JSON Lines), or a named data set's folder of raw files.
        batch_size: Sequences in a training step.
        q: How many labels of a group each event holds: one number for all groups, or a number by group.
            Without it, a group counts where 95% of training events agree.
        split_seed: Seeds the 60/20/20 split by entity, where the table has no split column.
        time_format: How times are spelled, such as '%d/%m/%Y %H:%M', or 'number'. Needed only where that is unclear.
    """

    set_name: ClassVar[str | None] = None
    """A named data set's folder under $TCMBN_DATA."""
    simulated_shape: ClassVar[Shape]
    """What stands in for it where there is no such folder."""

    events: Events
    schema: Schema

    def __init__(
        self,
        path: str | os.PathLike | None = None,
        batch_size: int = 8,
        q: int | dict[str, int] | None = None,
        split_seed: int = 0,
        time_format: str | None = None,
    ) -> None:
        super().__init__()
        require(batch_size >= 1, "--data.batch_size", batch_size, "at least 1")
        path = absolute(path)
        self.save_hyperparameters(logger=False)
        self.simulated = False

    def read_folder(self, db: DuckDBPyConnection, folder: Path) -> tuple[str, PlainTable]:
        """A named data set's raw files, as the edition's name and the plain table."""
        raise UserError(f"{folder} is a folder, which this config does not read. Give --data.path {PLAIN_TABLE}.")

    def setup(self, stage: str) -> None:
        if not hasattr(self, "events"):
            with database() as db:
                self.edition, self._table = self._read(db)
                self.events, self.schema = to_events(db, self._table, self.hparams["split_seed"])
        if stage not in ("validate", "test"):
            self.schema = replace(self.schema, q=choose_q(self.events, self.schema, self.hparams["q"]))
        for split in SPLITS_NEEDED.get(stage, ()):
            if not len(self.events.spans(split)):
                raise UserError(
                    f"{self._table.origin} has no {split.name.lower()} events to predict. Give at least three entities "
                    f"with two events each, or mark some rows {split.name.lower()} in a split column."
                )

    def use_labels_of(self, trained: Schema, training: bool = False) -> None:
        """Number the labels as a trained model does. Scoring leaves out those that it never saw; training cannot."""
        if self.schema.labels == trained.labels:
            return
        ids = {label: number for number, label in enumerate(trained.labels)}
        new_ids = np.array([ids.get(label, -1) for label in self.schema.labels], np.int32)
        unknown = [label for label in self.schema.labels if label not in ids]
        events = self.events.relabelled(new_ids)
        dropped = len(self.events.label_ids) - len(events.label_ids)
        if unknown and (training or dropped > len(events.label_ids)):
            raise UserError(
                f"The checkpoint is for other labels: it lacks {len(unknown):,} of the {len(new_ids):,} in "
                f"{self._table.origin}, such as {unknown[0]!r}.\nGive its own data as --data.path, or start a new fit."
            )
        self._table.left_out["rows with a label that the model never saw"] += dropped
        self.events, self.schema = events, replace(self.schema, labels=trained.labels, groups=trained.groups)

    def check_time_unit(self, trained: Schema) -> None:
        """Plain numbers do not say their unit, so another one shows only in gaps of a wholly different size."""
        ratio = self.schema.median_gap / trained.median_gap
        if AS_GIVEN in (self.schema.time_unit, trained.time_unit) and max(ratio, 1 / ratio) > MAX_GAP_RATIO:
            raise UserError(
                f"The median gap between events is {self.schema.median_gap:.4g} in {self._table.origin}, and was "
                f"{trained.median_gap:.4g} in training.\nGive the times in the unit that the model was trained on."
            )

    def train_dataloader(self) -> Batches:
        return self._batches(Split.TRAIN, self.hparams["batch_size"])

    def val_dataloader(self) -> Batches:
        return self._batches(Split.VAL, None)

    def test_dataloader(self) -> Batches:
        return self._batches(Split.TEST, None)

    def has_test_split(self) -> bool:
        return len(self.events.spans(Split.TEST)) > 0

    def counts(self) -> dict[str, int]:
        return {
            "data/sequences": len(self.events.entities),
            "data/events": len(self.events.times),
            "data/labels": len(self.schema.labels),
        }

    def describe(self) -> list[str]:
        counts = ", ".join(f"{count:,} {name.removeprefix('data/')}" for name, count in self.counts().items())
        splits = ", ".join(f"{len(self.events.spans(split)):,} {split.name.lower()}" for split in Split)
        lines = [f"{counts}; times in {self.schema.time_unit}", f"sequences by split: {splits}"]
        if self.schema.q:
            lines.append("labels an event: " + ", ".join(f"{q} of {group!r}" for group, q in self.schema.q.items()))
        lines += [f"left out: {count:,} {reason}" for reason, count in (+self._table.left_out).items()]
        if self.simulated:
            lines.append(
                "These events are simulated. For real ones, add --data.path or set TCMBN_DATA (see docs/data.md)."
            )
        return [f"Data: {self.edition}, from {self._table.origin}", *(f"  {line}" for line in lines)]

    def _read(self, db: DuckDBPyConnection) -> tuple[str, PlainTable]:
        if self.hparams["path"]:
            path = Path(self.hparams["path"])
            if path.is_dir():
                return self.read_folder(db, path)
            return Path(path.name.removesuffix(".gz")).stem, read_plain_table(db, path, self.hparams["time_format"])
        if self.set_name is None:
            raise UserError(f"This config needs --data.path: {PLAIN_TABLE}.")
        if (folder := data_folder() / self.set_name).is_dir():
            return self.read_folder(db, folder)
        self.simulated = True
        return f"{self.set_name}-simulated", simulated_table(db, self.simulated_shape)

    def _batches(self, split: Split, batch_size: int | None) -> Batches:
        return Batches(self.events, len(self.schema.labels), split, batch_size, self.trainer)
