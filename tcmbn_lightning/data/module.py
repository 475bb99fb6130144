"""The DataModule over any table of events, and the base of each named data set's."""

import os
from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from streamkit.errors import UserError, require
from streamkit.storage.data_folder import absolute
from streamkit.tables.delimited import column_key
from streamkit.tables.formats import Frame
from streamkit.tables.read import column_names
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN, shown_times
from tcmbn_lightning.data.batches import Batches
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.groups import choose_q
from tcmbn_lightning.data.loading import LogLoader
from tcmbn_lightning.data.resolution import read_resolution
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.data.windows import FIRST_TARGET, ORIGIN, START, STOP, windows_of

MAX_GAP_RATIO = 500
FEWEST_GAPS = 10
STEPS_AN_EPOCH, STEP_EVENTS, STEP_CELLS = 30, (32, 1024), 2**20
MAX_WINDOW, MAX_STEP_CELLS = 100_000, 2**27
SPLITS_NEEDED = {"fit": (Split.TRAIN, Split.VAL), "validate": (Split.VAL,), "test": (Split.TEST,)}


class EventsData(LogLoader):
    """Event sequences from a table of who, when and what, or from a researcher's train, dev and test files.

    Args:
        path: A table (CSV, TSV, Parquet or JSON Lines), a folder or glob of them, or a named data set's raw files.
            From Python, also a pandas or polars frame.
        entity: The column that says whose event a row is.
        time: The column of dates or numbers.
        labels: The column of labels, or several as in [action, coin]. Left open, it is `label`.
        label_separator: What stands between several labels in one cell, or 'none': for all label columns, or by
            column. Needed only where that is unclear.
        resolution: Round times down, so that the rows of a period are one event: day, week, month, 6h, or a number.
        split_by: 'entity', 'time', a column of train, val and test, or 'test' to score everything. Left open, a
            column called split is used if there is one, or else the entity.
        batch_size: Sequences in a training step. None sizes the steps from the data.
        q: How many labels of a group each event holds: one number for all groups, or a number by group.
            Without it, a group counts where 95% of training events agree.
        split_seed: Seeds the split by entity.
        time_format: How times are spelled, such as '%d/%m/%Y %H:%M', or 'number'. Needed only where that is unclear.
        min_label_count: Leave out labels that are in fewer events than this.
        max_labels: Keep only this many labels, the most frequent. 0 keeps all, as do most sources when it is open.
        max_entities: Keep only a fixed sample of this many. 0 keeps all, as do most sources when it is open.
        window: The most events that a model reads at once. A longer sequence is read in overlapping windows.
        cache: Keep what was read from large files in the user's cache folder.
    """

    events: Events
    all_events: Events
    """The same, each in its own split, whatever is passed over."""
    schema: Schema
    maybe_learned = 0
    """How many of the scored events the model may have learned from."""
    _windowed: np.ndarray | None = None

    def __init__(
        self,
        path: str | os.PathLike | Frame | None = None,
        batch_size: int | None = 8,
        q: int | dict[str, int] | None = None,
        split_seed: int = 0,
        time_format: str | None = None,
        entity: str = "entity",
        time: str = "time",
        labels: str | list[str] | None = None,
        label_separator: str | dict[str, str] | None = None,
        resolution: float | str | None = None,
        split_by: str | None = None,
        min_label_count: int = 1,
        max_labels: int | None = None,
        max_entities: int | None = None,
        window: int = 1024,
        cache: bool = True,
    ) -> None:
        super().__init__()
        require(batch_size is None or batch_size >= 1, "--data.batch_size", batch_size, "at least 1")
        require(2 <= window <= MAX_WINDOW, "--data.window", window, f"from 2 to {MAX_WINDOW:,}")
        self.save_hyperparameters(ignore="path", logger=False)
        for name in ("min_label_count", "max_labels", "max_entities"):
            require((self.hparams[name] or 0) >= 0, f"--data.{name}", self.hparams[name], "0 or more")
        if resolution is not None:
            read_resolution(resolution)
        is_path = isinstance(path, str | os.PathLike | None)
        require(
            is_path or hasattr(path, "__arrow_c_stream__"),
            "path",
            type(path),
            "a path, or a data frame that is not lazy",
        )
        self._frame = None if is_path else path  # type: ignore[assignment]
        self.hparams["path"] = absolute(path) if is_path else None  # type: ignore[arg-type]
        self.hparams["split_by"] = split_by and column_key(split_by)
        self.hparams["labels"] = column_names(labels or []) or None

    def setup(self, stage: str) -> None:
        if not hasattr(self, "events"):
            self._log = log = self._load()
            self.edition, self._origin, self.notes = log.provenance.edition, log.provenance.origin, log.provenance.notes
            # So that a checkpoint reads a later file's cells in the same way.
            self.hparams["label_separator"] = self._setting("label_separator", log.provenance)
            common = log.common_labels(self.hparams["min_label_count"], self._setting("max_labels", log.provenance))
            self._common = [log.schema.labels[label] for label in common]
            self._use_labels(self._common, [log.schema.groups[label] for label in common])
        self._use_events(self.all_events)
        if stage not in ("validate", "test"):
            self.schema = replace(self.schema, q=choose_q(self.events, self.schema, self.hparams["q"]))
        for split in SPLITS_NEEDED.get(stage, ()):
            if not len(self._windows[split]):
                raise UserError(
                    f"{self._origin} has no {split.name.lower()} events to predict. Give more events, another "
                    f"--data.split_by, or mark some rows {split.name.lower()} in a split column."
                )
        if stage == "fit":
            self._check_step_size()

    def read_histories(self, trained: Schema) -> None:
        """In place of `setup`: all the events of every entity, with the labels of a trained model, to predict from."""
        self._log = log = self._load(histories=True).spelled_as(trained.labels)
        self.edition, self._origin = log.provenance.edition, log.provenance.origin
        unknown = sorted(set(log.schema.labels) - set(trained.labels))
        example = next(iter(unknown), None)
        if len(unknown) == len(log.schema.labels):
            raise UserError(
                f"The model knows none of the labels in {self._origin}, such as {example!r}. "
                f"Its own are like {trained.labels[0]!r}."
            )
        reason = f"rows with one of {len(unknown):,} labels that the model never saw, such as {example!r}"
        self._use_labels(trained.labels, trained.groups, reason)
        if self.schema.time_unit != trained.time_unit:
            kinds = ["plain numbers" if own.time_unit == AS_GIVEN else "dates" for own in (self.schema, trained)]
            raise UserError(f"The times in {self._origin} are {kinds[0]}, but the model was trained on {kinds[1]}.")
        if len(self.events.times) - len(self.events.entities) >= FEWEST_GAPS:
            self.check_time_unit(trained)

    def use_labels_of(self, trained: Schema, training: bool = False) -> None:
        """Number the labels as a trained model does. Scoring leaves out those that it never saw; training cannot."""
        if self.schema.labels != trained.labels:
            self._renumber(trained, training)
        if training:
            kept = {group: q for group, q in trained.q.items() if group in self.schema.group_names}
            self.schema = replace(self.schema, q=kept | choose_q(self.events, self.schema, self.hparams["q"]))

    def pass_over(self, known: NDArray[np.bool_], maybe_learned: int) -> None:
        """Until the next `setup`, these events serve only as history."""
        events = self.all_events
        self._use_events(
            replace(events, splits=np.where(known, np.int8(Split.TRAIN), events.splits)) if known.any() else events
        )
        self._known, self.maybe_learned = int(known.sum()), maybe_learned

    def _renumber(self, trained: Schema, training: bool) -> None:
        common = set(self._common)
        kept = [label in common for label in self._log.schema.labels]
        self._log = self._log.spelled_as(trained.labels)
        self._common = list(compress(self._log.schema.labels, kept))
        counts, known = dict(zip(self._log.schema.labels, self._log.label_counts, strict=True)), set(trained.labels)
        unknown = [label for label in self._common if label not in known]
        if unknown and (
            training or sum(counts[label] for label in unknown) > sum(counts.get(label, 0) for label in known)
        ):
            raise UserError(
                f"The checkpoint is for other labels: it lacks {len(unknown):,} of the {len(self._common):,} in "
                f"{self._origin}, such as {unknown[0]!r}.\nGive its own data as --data.path, or start a new fit."
            )
        self._use_labels(trained.labels, trained.groups, "rows with a label that the model never saw")

    def check_time_unit(self, trained: Schema) -> None:
        """Plain numbers do not say their unit, so another one shows only in gaps of a wholly different size."""
        ratio = self.schema.median_gap / trained.median_gap
        if AS_GIVEN in (self.schema.time_unit, trained.time_unit) and max(ratio, 1 / ratio) > MAX_GAP_RATIO:
            raise UserError(
                f"The median gap between events is {self.schema.median_gap:.4g} in {self._origin}, and was "
                f"{trained.median_gap:.4g} in training.\nGive the times in the unit that the model was trained on."
            )

    @property
    def batch_size(self) -> int:
        """Left open, it gives an epoch about thirty steps, where these are neither tiny nor large."""
        windows = self._windows[Split.TRAIN]
        sizes = windows[:, STOP] - windows[:, FIRST_TARGET]
        events = min(np.clip(sizes.sum() / STEPS_AN_EPOCH, *STEP_EVENTS), STEP_CELLS / len(self.schema.labels))
        return self.hparams["batch_size"] or max(1, round(events * len(sizes) / max(sizes.sum(), 1)))

    def train_dataloader(self) -> Batches:
        return self._batches(Split.TRAIN, self.batch_size)

    def val_dataloader(self) -> Batches:
        return self._batches(Split.VAL, None)

    def test_dataloader(self) -> Batches:
        return self._batches(Split.TEST, None)

    def batch_counts(self, splits: list[Split]) -> dict[str, int]:
        loaders = self.train_dataloader, self.val_dataloader, self.test_dataloader
        return {split.name.lower(): len(loaders[split]()) for split in splits if len(self._windows[split])}

    def has_test_split(self) -> bool:
        return len(self._windows[Split.TEST]) > 0

    def counts(self) -> dict[str, int]:
        return {
            "data/sequences": len(self.events.entities),
            "data/events": len(self.events.times),
            "data/labels": len(self.schema.labels),
        }

    def fingerprint(self) -> str:
        return f"{self.events.fingerprint()} {self.schema}"

    def sizes(self) -> str:
        return ", ".join(f"{count:,} {name.removeprefix('data/')}" for name, count in self.counts().items())

    def describe(self) -> list[str]:
        splits = ", ".join(f"{len(set(self._windows[split][:, ORIGIN])):,} {split.name.lower()}" for split in Split)
        first, last = shown_times([self.events.times.min(), self.events.times.max()], self.schema.time_unit)
        lines = [
            self.sizes(),
            f"times from {first} to {last}, in {self.schema.time_unit}",
            f"sequences by split: {splits}",
        ]
        if long := np.count_nonzero(self.events.lengths > (window := self.hparams["window"])):
            lines.append(
                f"{long:,} sequences of over {window:,} events are read in overlapping windows (--data.window)"
            )
        if self.schema.q:
            lines.append("labels an event: " + ", ".join(f"{q} of {group!r}" for group, q in self.schema.q.items()))
        lines += [f"left out: {count:,} {reason}" for reason, count in self.left_out.items()]
        if self._known:
            lines.append(f"not scored: {self._known:,} events that the model was trained or chosen on")
        return [
            f"Data: {self.edition}, from {self._origin}",
            *(f"  {line}" for line in lines + self.notes),
        ]

    def _use_labels(self, labels: list[str], groups: list[str | None], reason: str = "") -> None:
        """An event that loses all its labels stays, as one with none."""
        log, ids = self._log, {label: number for number, label in enumerate(labels)}
        new_ids = np.array([ids.get(label, -1) for label in log.schema.labels], np.int32)
        self.events = self.all_events = log.events if labels == log.schema.labels else log.events.relabelled(new_ids)
        self.schema = replace(log.schema, labels=labels, groups=groups)
        if not reason:
            too_rare = log.label_counts[new_ids < 0].max(initial=0) < self.hparams["min_label_count"]
            setting = "--data.min_label_count" if too_rare else "--data.max_labels"
            reason = f"rows of the {len(new_ids) - len(labels):,} rarest labels ({setting})"
        self.left_out = log.provenance.left_out + Counter({reason: int(log.label_counts[new_ids < 0].sum())})

    def _use_events(self, events: Events) -> None:
        if events.splits is not self._windowed:
            self._windows = {split: windows_of(events, split, self.hparams["window"]) for split in Split}
        self.events, self._windowed, self._known, self.maybe_learned = events, events.splits, 0, 0

    def _check_step_size(self) -> None:
        windows, labels = self._windows[Split.TRAIN], len(self.schema.labels)
        lengths = windows[:, STOP] - windows[:, START]
        events = max(lengths.max(), round(lengths.mean() * min(self.batch_size, len(lengths))))
        if events * labels > MAX_STEP_CELLS:
            setting = "--data.window" if lengths.max() * labels > MAX_STEP_CELLS else "--data.batch_size"
            raise UserError(
                f"A step would hold {events:,} events × {labels:,} labels, and the limit is {MAX_STEP_CELLS:,}. "
                f"Lower {setting}, or --data.max_labels."
            )

    def _batches(self, split: Split, batch_size: int | None) -> Batches:
        return Batches(self.events, self._windows[split], len(self.schema.labels), split, batch_size, self.trainer)
