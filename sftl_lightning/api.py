"""SFTL from Python, without a Trainer."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sftl_lightning.data.answers import AnswerColumns, widened
from sftl_lightning.data.codes import require_no_code
from sftl_lightning.data.frames import as_pandas, frame_entries
from sftl_lightning.data.queries import variables_of
from sftl_lightning.data.sorted_entries import count_repeats, fingerprint_of
from sftl_lightning.data.table import TensorTable
from sftl_lightning.inference.observation import ANSWER_COLUMNS
from sftl_lightning.inference.settings import Settings
from sftl_lightning.report.series_picture import chosen_series, draw_series
from sftl_lightning.stream.decomposition import HISTORY_FULL, Decomposition
from sftl_lightning.stream.entries import Entries, object_name
from sftl_lightning.stream.leaps import refuse_leap
from sftl_lightning.stream.limits import check_new_stream
from sftl_lightning.stream.repeats import LATE
from sftl_lightning.stream.schedules import answer_frames, schedule
from sftl_lightning.stream.storing import restored, stored
from sftl_lightning.stream.undo import all_or_nothing
from sftl_lightning.tuning.start import TOO_FEW, new_stream
from streamkit.errors import UserError
from streamkit.storage.checkpoints import read_checkpoint, write_without_trainer
from streamkit.tables.frames import FRAME, frame_header, pandas_columns
from streamkit.tables.layout import Layout, with_remembered
from streamkit.tables.names import column_key, listed
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN, read_times, shown_times

KEPT = "rows_skipped", "rows_repeated", "rows_late", "_last_frame", "_exact_time"


class TensorStream:
    """Learns a tensor from frames of entries, each seen once, and predicts any entry at any time.

    The first frame also decides every setting that is left open, so give it a typical stretch of the stream.

    Args:
        modes: The columns that name an entry's objects.
        time: The column of dates or numbers, or several as in ["date", "clock"].
        value: The column of values; or a wide table's columns, which become the mode `variable`.
        time_format: How times are spelled, or 'number'. Needed only where that is unclear.
        seed: Seeds tuning, and is the default `prior_seed`.
        settings: Any of `Settings`; and `missing`, `columns`, `sheet`, `encoding` and `spellings`, as `TensorData`'s.
    """

    def __init__(
        self,
        modes: Sequence[str] = (),
        time: str | Sequence[str] = "time",
        value: str | Sequence[str] = "value",
        *,
        time_format: str | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        reading = {own.name: settings.pop(own.name, None) for own in fields(Layout)}
        self._table = TensorTable.of(
            reading | {"modes": modes, "time": time, "value": value, "time_format": time_format}
        )
        self._given, self._seed = Settings(**settings), int(seed)
        self._given.check_for(self._table.columns.modes)
        self._state: Decomposition | None = None
        self.rows_skipped = 0
        """How many rows given to `update` had an empty value, time or object."""
        self.rows_repeated = 0
        """How many had been learned before, and were not learned again."""
        self.rows_late = 0
        """How many were older than the stream's time, and were skipped."""
        self._last_frame = ""
        self._exact_time = ""

    @property
    def settings(self) -> Settings:
        """As given and, once the stream has begun, as chosen."""
        return self._state.settings if self._state else self._given

    @property
    def time(self) -> Any:
        """Of the latest entry learned. A date is in UTC."""
        (time,) = shown_times([self._begun.latest.time], self._begun.time_unit)
        return pd.Timestamp(self._exact_time) if self._exact_time else time

    @property
    def scores(self) -> dict[str, float]:
        """RMSE, MAE and the coverage of 90% intervals, of every entry so far before it was learned."""
        return self._state.online.scores() if self._state else {}

    def update(self, frame: Any, allow_leap: bool = False, missing: Any = None) -> pd.DataFrame:
        """Learn the rows of any frame or file, in any order. One that is refused changes nothing.

        Rows already learned at `time`, and a frame that is given twice in a row, are not learned again. Older rows
        are skipped, with a warning.

        Args:
            allow_leap: Accept a pause longer than the stream has run, which is otherwise taken for a wrong clock.
            missing: Further spellings of an empty cell, from now on.

        Returns:
            The frame with each row's answer before it was learned, and `anomaly`: its error in standard deviations.
        """
        table = self._reading(missing)
        entries, left_out = frame_entries(frame := as_pandas(frame, table), table, with_value=True)
        answered = AnswerColumns.of(table, [*ANSWER_COLUMNS, "anomaly"], frame_header(frame), len(frame), FRAME)
        require_no_code(entries, table.layout, "missing='[{}]'")
        if self._state:
            self._state.check(entries, to_learn=True)
        if not allow_leap:
            refuse_leap(self._state, [entries], len(entries), "allow_leap=True")
        state, checksum = self._state or self._begin(entries), fingerprint_of(entries.names, [entries.records])
        if checksum == self._last_frame:
            self.rows_repeated += len(entries)
            return _with(frame, answered)
        repeated, late, time_before = state.latest.repeats(entries), state.latest.late(entries), state.latest.time
        if late_count := int((late & (entries.records["split"] == Split.TRAIN)).sum()):
            warnings.warn(f"{late_count:,} {LATE}. `rows_late` counts them.", stacklevel=2)
        passing = ~(repeated | late)
        with all_or_nothing(state, entries := entries[passing]):
            if not state.has_room(entries, len(entries), [entries]):
                warnings.warn(HISTORY_FULL, stacklevel=2)
                state.forget_history()
            answers = state.learn(entries)
        self._state, self._last_frame = state, checksum if len(entries) else self._last_frame
        self.rows_skipped += left_out.total()
        self.rows_repeated += int(repeated.sum())
        self.rows_late += late_count
        self._note_exact_time(frame, entries.of_split(Split.TRAIN), time_before)
        table = table.knowing(variables_of(state)) if table.has_patterns else table
        self._table = replace(table, time_format="number") if state.time_unit == AS_GIVEN else table
        answered.put(entries, [*answers, answers.anomalies(entries.values)])
        return _with(frame, answered)

    def predict(self, frame: Any) -> pd.DataFrame:
        """The frame with each value's `mean`, its `std` with noise, and its 90% interval, `lower` to `upper`.

        A wide one gets those for each variable, as in `dust_mean`, and has its gaps filled.
        """
        state, header = self._begun, frame_header(frame := as_pandas(frame, self._table))
        table = self._reading().for_queries(header, variables_of(state))
        entries, _ = frame_entries(frame, table, with_value=False)
        answered = AnswerColumns.of(table, ANSWER_COLUMNS, header, len(frame), FRAME)
        answered.put(entries, state.predict(entries))
        present, spelled = table.measured_in(header), {column_key(str(name)): name for name in frame.columns}
        frame = frame.copy(deep=False)
        measured = [frame_entries(frame, present, True)[0]] if present else []
        for own in measured:
            require_no_code(own, table.layout, "missing='[{}]' to the stream")
        for name, cells in answered.filled(measured).items():
            frame[spelled.get(column_key(name), name)] = cells
        return _with(frame, answered)

    def forecast(self, horizon: Any, grid: Any = None, wide: bool = False) -> pd.DataFrame:
        """Every series' answers for so long after `time`, such as "24h", at its usual step or at `grid`.

        With `wide`, each variable, or each object of the last mode, has columns of its own.
        """
        frames = answer_frames(state := self._begun, asked := schedule(state, horizon, grid))
        if wide:
            return widened(frames, int(asked.counts.sum()), state.columns, self._table)
        return pd.concat(frames, ignore_index=True)

    def fill(self, grid: Any, wide: bool = False) -> pd.DataFrame:
        """Every series' answers over the stream's past, at a step such as "1h"."""
        return self.forecast(None, grid, wide)

    def alarms(self) -> pd.DataFrame:
        """Each spike, shift or stuck value so far. Every series' strongest comes before any one's second."""
        return self._begun.episodes()

    def plot(
        self,
        frame: Any = None,
        horizon: Any = None,
        *,
        path: str | os.PathLike | None = None,
        only: Mapping[str, Any] | None = None,
    ) -> Any:
        """Draw up to twelve series with their bands, their alarms and a forecast. Returns matplotlib's figure.

        Args:
            frame: Readings to draw as dots, since the stream keeps none.
            horizon: How far ahead. By default a cycle or 24 steps. Four times as much of the past is drawn.
            path: A file to save it in.
            only: The objects to draw, as in {"site": "north", "sensor": ["wind", "rain"]}.
        """
        state = self._begun
        readings = None if frame is None else frame_entries(as_pandas(frame, self._table), self._reading(), True)[0]
        if readings:
            state.check(readings, to_learn=True)
        return draw_series(state, chosen_series(state, only or {}), horizon, lambda _: readings, path)

    def factors(self, mode: str, times: Any, objects: Iterable[Any] | None = None) -> pd.DataFrame:
        """Trajectories of a mode's objects, by default all, with a row for each object, time and component."""
        state, asked = self._begun, pd.Series([times] if pd.api.types.is_scalar(times) else list(times), name="times")
        numbers, unit = read_times(asked, self._table.time_format)
        if unit != state.time_unit or np.isnan(numbers).any():
            raise UserError(f"Give times as the stream has them, such as {self.time}.")
        names = (
            state.factors.names(mode) if objects is None else np.array([object_name(name) for name in objects], object)
        )
        means, stds = state.factors.trajectories(mode, names, numbers)
        rows = pd.MultiIndex.from_product([names, asked, range(means.shape[2])], names=["object", "time", "component"])
        return pd.DataFrame({"mean": means.ravel(), "std": stds.ravel()}, rows).reset_index()

    def save(self, path: str | os.PathLike) -> None:
        """Write a checkpoint, which `load`, `lightning predict` and `lightning fit --ckpt_path` all open."""
        settings = {
            "seed_everything": self._seed,
            "trainer": {"max_epochs": 1},
            "model": {"class_path": "sftl_lightning.SFTL", "init_args": asdict(self._given)},
            "data": {
                "class_path": "sftl_lightning.TensorData",
                "init_args": self._table.settings() | {"modes": self._table.modes or None},
            },
        }
        kept = {name.lstrip("_"): getattr(self, name) for name in KEPT}
        write_without_trainer(Path(path), settings, stream=stored(self._begun), **kept)

    @classmethod
    def load(cls, path: str | os.PathLike) -> TensorStream:
        """Open a saved stream or a run's checkpoint, without running anything in it."""
        checkpoint = read_checkpoint(Path(path))
        if "stream" not in checkpoint:
            raise UserError(f"{path} holds a {checkpoint['settings']['model']['class_path']}, not a tensor stream.")
        state, settings = restored(checkpoint["stream"]), checkpoint["settings"]
        names = [own.name for kind in (TensorTable, Layout) for own in fields(kind)]
        reading = asdict(state.columns) | {
            name: own for name, own in settings["data"]["init_args"].items() if name in names and own
        }
        stream = cls(**reading, seed=settings["seed_everything"], **settings["model"]["init_args"])
        stream._state = state
        for name in KEPT:
            setattr(stream, name, checkpoint.get(name.lstrip("_"), getattr(stream, name)))
        return stream

    @property
    def _begun(self) -> Decomposition:
        if not self._state:
            raise UserError("The stream has learned nothing yet. Call `update` first.")
        return self._state

    def _reading(self, missing: Any = None) -> TensorTable:
        """A copy, so that what a refused frame seems to show is not kept."""
        settings, given = self._table.settings(), {} if missing is None else {"missing": missing}
        return TensorTable.of(settings | given | with_remembered(given, settings))

    def _note_exact_time(self, frame: pd.DataFrame, learned: Entries, time_before: float) -> None:
        """Days in float64 lose nanoseconds, but `frame.time > stream.time` must choose exactly the later rows."""
        if len(rows := learned.records["row"][learned.times == self._begun.latest.time]):
            first, *others = map(column_key, listed(self._table.time))
            cells = next(own for name, own in pandas_columns(frame) if column_key(name) == first).array[rows]
            before = self._exact_time * (self._begun.latest.time == time_before)
            exact = (
                str(pd.Timestamp(pd.Timestamp(cells.max()).to_datetime64()))
                if cells.dtype.kind == "M" and not others
                else ""
            )
            self._exact_time = max(exact, before)

    def _begin(self, entries: Entries) -> Decomposition:
        check_new_stream(self._given, entries, len(entries), [entries])
        state = new_stream(self._given, self._table.columns, entries, self._seed)
        if self._given.tuning_passes and not state.tuned_on:
            warnings.warn(TOO_FEW, stacklevel=3)
        if 2 * (repeats := count_repeats(entries.records)) >= len(entries):
            fix = "If a column has the time of day, give time=['date', 'clock']; or else add the missing mode."
            warnings.warn(f"{repeats:,} entries repeat a series and time. {fix}", stacklevel=3)
        return state


def _with(frame: pd.DataFrame, answered: AnswerColumns) -> pd.DataFrame:
    return pd.concat([frame, pd.DataFrame(answered.cells.T, frame.index, answered.names)], axis=1)
