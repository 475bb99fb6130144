"""SFTL from Python, without a Trainer."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sftl_lightning.data.frames import frame_entries
from sftl_lightning.data.sorted_entries import fingerprint_of
from sftl_lightning.inference.observation import ANSWER_COLUMNS, Answers
from sftl_lightning.inference.settings import Settings
from sftl_lightning.report.series_picture import chosen_series, draw_series
from sftl_lightning.stream.decomposition import HISTORY_FULL, Decomposition
from sftl_lightning.stream.entries import Entries, TensorColumns, object_name
from sftl_lightning.stream.leaps import refuse_leap
from sftl_lightning.stream.limits import check_new_stream
from sftl_lightning.stream.repeats import LATE
from sftl_lightning.stream.schedules import answer_frames, schedule
from sftl_lightning.stream.storing import restored, stored
from sftl_lightning.stream.undo import all_or_nothing
from sftl_lightning.tuning.start import TOO_FEW, new_stream
from streamkit.errors import UserError
from streamkit.storage.checkpoints import read_checkpoint, write_without_trainer
from streamkit.tables.formats import FRAME
from streamkit.tables.read import column_names, column_positions
from streamkit.tables.splits import Split
from streamkit.tables.times import AS_GIVEN, read_times, shown_times

KEPT = "rows_skipped", "rows_repeated", "rows_late", "_last_frame", "_exact_time"


class TensorStream:
    """Learns a tensor from frames of entries, each seen once, and predicts any entry at any time.

    The first frame also decides every setting that is left open, so give it a typical stretch of the stream.

    Args:
        modes: The columns that name an entry's objects.
        time: The column of dates or numbers.
        value: The column of values.
        time_format: How times are spelled, or 'number'. Needed only where that is unclear.
        seed: Seeds tuning, and is the default `prior_seed`.
        settings: Any of `Settings`.
    """

    def __init__(
        self,
        modes: Sequence[str],
        time: str = "time",
        value: str = "value",
        *,
        time_format: str | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        self._columns, self._given = TensorColumns(column_names(modes), time, value), Settings(**settings)
        self._given.check_for(self._columns.modes)
        self._time_format, self._seed = time_format, int(seed)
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

    def update(self, frame: pd.DataFrame, allow_leap: bool = False) -> pd.DataFrame:
        """Learn rows in any order. A frame that is refused changes nothing.

        Rows already learned at `time`, and a frame that is given twice in a row, are not learned again. Older rows
        are skipped, with a warning.

        Args:
            allow_leap: Accept a pause longer than the stream has run, which is otherwise taken for a wrong clock.

        Returns:
            The frame with each row's answer before it was learned, and `anomaly`: its error in standard deviations.
        """
        entries, _ = frame_entries(frame, self._columns, self._time_format, with_value=True)
        _check_free(frame, *ANSWER_COLUMNS, "anomaly")
        if self._state:
            self._state.check(entries, to_learn=True)
        if not allow_leap:
            refuse_leap(self._state, [entries], len(entries), "allow_leap=True")
        state, checksum = self._state or self._begin(entries), fingerprint_of(entries.names, [entries.records])
        if checksum == self._last_frame:
            self.rows_repeated += len(entries)
            return frame.assign(**dict.fromkeys([*ANSWER_COLUMNS, "anomaly"], np.nan))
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
        self.rows_skipped += len(frame) - len(passing)
        self.rows_repeated += int(repeated.sum())
        self.rows_late += late_count
        self._note_exact_time(frame, entries.of_split(Split.TRAIN), time_before)
        if state.time_unit == AS_GIVEN:
            self._time_format = "number"
        return _with(frame, entries, answers, anomaly=answers.anomalies(entries.values))

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The frame with each value's `mean`, its `std` with noise, and its 90% interval, `lower` to `upper`."""
        state = self._begun
        entries, _ = frame_entries(frame, self._columns, self._time_format, with_value=False)
        _check_free(frame, *ANSWER_COLUMNS)
        return _with(frame, entries, state.predict(entries))

    def forecast(self, horizon: Any, grid: Any = None) -> pd.DataFrame:
        """Every series' answers for so long after `time`, such as "24h", at its usual step or at `grid`."""
        return pd.concat(answer_frames(self._begun, schedule(self._begun, horizon, grid)), ignore_index=True)

    def fill(self, grid: Any) -> pd.DataFrame:
        """Every series' answers over the stream's past, at a step such as "1h"."""
        return self.forecast(None, grid)

    def alarms(self) -> pd.DataFrame:
        """Each spike, shift or stuck value so far. Every series' strongest comes before any one's second."""
        return self._begun.episodes()

    def plot(
        self,
        frame: pd.DataFrame | None = None,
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
        readings = None if frame is None else frame_entries(frame, self._columns, self._time_format, with_value=True)[0]
        if readings:
            state.check(readings, to_learn=True)
        return draw_series(state, chosen_series(state, only or {}), horizon, lambda _: readings, path)

    def factors(self, mode: str, times: Any, objects: Iterable[Any] | None = None) -> pd.DataFrame:
        """Trajectories of a mode's objects, by default all, with a row for each object, time and component."""
        state, asked = self._begun, pd.Series([times] if pd.api.types.is_scalar(times) else list(times), name="times")
        numbers, unit = read_times(asked, self._time_format)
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
                "init_args": {**asdict(self._columns), "time_format": self._time_format},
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
        reading = {**asdict(state.columns), "time_format": settings["data"]["init_args"]["time_format"]}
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

    def _note_exact_time(self, frame: pd.DataFrame, learned: Entries, time_before: float) -> None:
        """Days in float64 lose nanoseconds, but `frame.time > stream.time` must choose exactly the later rows."""
        if len(rows := learned.records["row"][learned.times == self._begun.latest.time]):
            (place,) = column_positions(FRAME, list(map(str, frame.columns)), [self._columns.time], ()).values()
            cells = frame.iloc[:, place].array[rows]
            before = self._exact_time * (self._begun.latest.time == time_before)
            exact = str(pd.Timestamp(pd.Timestamp(cells.max()).to_datetime64())) if cells.dtype.kind == "M" else ""
            self._exact_time = max(exact, before)

    def _begin(self, entries: Entries) -> Decomposition:
        check_new_stream(self._given, entries, len(entries), [entries])
        state = new_stream(self._given, self._columns, entries, self._seed)
        if self._given.tuning_passes and not state.tuned_on:
            warnings.warn(TOO_FEW, stacklevel=3)
        return state


def _check_free(frame: pd.DataFrame, *names: str) -> None:
    if taken := [name for name in names if name in frame.columns]:
        raise UserError(f"The frame has a column {taken[0]!r}, which the answer would overwrite. Rename or drop it.")


def _with(frame: pd.DataFrame, entries: Entries, answers: Answers, **more: np.ndarray) -> pd.DataFrame:
    """The frame with more columns, which are NaN in the rows that are not among the entries."""
    columns = dict(zip(ANSWER_COLUMNS, answers, strict=True)) | more
    added = np.full((len(columns), len(frame)), np.nan)
    added[:, entries.records["row"]] = list(columns.values())
    return pd.concat([frame, pd.DataFrame(added.T, frame.index, list(columns))], axis=1)
