"""The stream's episodes: kept, stored and listed."""

from typing import Any

import numpy as np
import pandas as pd

from sftl_lightning.inference.records import appended
from sftl_lightning.stream.series import SeriesTable
from sftl_lightning.stream.watching import BACK, EPISODE, KINDS, RUN, WATCH, Errors, Watches, watch_series
from streamkit.tables.times import shown_times

MOST_EPISODES = 100_000


class Alarms:
    def __init__(self) -> None:
        self.watches, self.count, self._closed = _new_watches(0), 0, np.empty(0, EPISODE)

    def admit(self, series: int) -> None:
        if series > self.count:
            self.watches, self.count = appended(self.watches, self.count, _new_watches(series - self.count)), series

    def follow(self, errors: Errors) -> None:
        closed = np.empty(len(errors.times), EPISODE)
        if count := watch_series(self.watches, errors, closed):
            self._closed = np.concatenate([self._closed, closed[:count]])[-MOST_EPISODES:]

    def episodes(self) -> np.ndarray:
        """Those that have ended, and then the open ones."""
        latest = self.watches.episodes[: self.count]
        return np.concatenate([self._closed, latest[latest["values"] > 0]])

    def frame(self, series: SeriesTable, time_unit: str) -> pd.DataFrame:
        """Every series' strongest episode comes before any one's second."""
        found = self.episodes()
        frame = pd.DataFrame(
            {"kind": np.array(KINDS)[found["kind"]], "sign": np.where(found["sign"] > 0, "high", "low")}
        )
        frame = frame.assign(**{name: shown_times(found[name], time_unit) for name in ("start", "end")})
        is_open = np.arange(len(found)) >= len(self._closed)
        frame = frame.assign(
            ongoing=is_open & (self.watches.states["back"][found["series"]] < BACK),
            rows=found["values"],
            score=found["score"],
        )
        frame["rank"] = frame.score.groupby(found["series"]).rank(method="first", ascending=False).astype(int)
        order = np.lexsort((-frame.score, frame["rank"]))
        objects = {
            f"objects.{mode}" if mode in frame else mode: own for mode, own in series.names(found["series"]).items()
        }
        return pd.DataFrame(objects).join(frame).take(order).reset_index(drop=True)

    def state_dict(self) -> dict[str, Any]:
        records = {name: column[: self.count] for name, column in self.watches._asdict().items()}
        records["closed"] = self._closed
        return {name: {field: own[field].copy() for field in own.dtype.names or ()} for name, own in records.items()}

    def load_state_dict(self, state: dict[str, Any], series: int) -> None:
        self.watches, self.count = _new_watches(series), series
        self._closed = np.empty(len(state["closed"]["series"]), EPISODE)
        for name, records in (self.watches._asdict() | {"closed": self._closed}).items():
            for field in records.dtype.names or ():
                records[field] = state[name][field]


def _new_watches(count: int) -> Watches:
    return Watches(np.zeros(count, WATCH), np.zeros((count, 2), RUN), np.zeros(count, EPISODE))
