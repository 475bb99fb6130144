"""A stream's whole state, in the user's names and units. The Python API and the LightningModule both drive this."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning_utilities import apply_to_collection

from sftl_lightning.inference.intervals import Intervals, Widening
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.settings import Settings
from sftl_lightning.inference.warm_up import compile_loops
from sftl_lightning.stream.entries import Entries, Names, TensorColumns
from sftl_lightning.stream.last_values import LastValues, Readings
from sftl_lightning.stream.limits import HistorySize, check_objects, most_steps
from sftl_lightning.stream.objects import NamedObjects
from sftl_lightning.stream.repeats import LatestRows
from sftl_lightning.stream.scaling import Scaling, Units
from sftl_lightning.stream.scores import Answers, ErrorSums
from streamkit.arrays import Floats
from streamkit.errors import UserError
from streamkit.tables.splits import Split
from streamkit.tables.times import shown_times

QUERIES_AT_ONCE = 2**18
ARRAYS = "posterior", "intervals", "latest", "last_values"
# Its square, summed over any stream, is finite.
LARGEST_VALUE = 1e140
HISTORY_FULL = (
    "The history is full, so the stream goes on without it: it forecasts, and no longer answers for the past."
)


class Start(NamedTuple):
    settings: Settings
    scaling: Scaling
    widening: Widening
    tuned_on: int
    """How many entries were re-read."""


class Decomposition:
    def __init__(self, columns: TensorColumns, time_unit: str, start: Start) -> None:
        compile_loops()
        self.columns, self.time_unit = columns, time_unit
        self.scaling, self.tuned_on = start.scaling, start.tuned_on
        self.posterior = Posterior(start.settings, len(columns.modes), most_steps(start.settings))
        self.intervals = Intervals(self.settings, start.widening)
        self.objects = NamedObjects(self.posterior)
        self.online, self.last_values = ErrorSums(), LastValues()
        self.latest = LatestRows(-np.inf, np.empty(0, np.int64))

    @property
    def settings(self) -> Settings:
        return self.posterior.settings

    def check(self, entries: Entries, to_learn: bool) -> None:
        """Refuse entries that do not fit this stream. Nothing has changed by then."""
        if set(entries.names) != set(self.columns.modes):
            raise UserError(
                f"{entries.origin} is read with the modes {list(entries.names)}, but the stream has "
                f"{self.columns.modes}.\nKeep the stream's modes, or start a new one."
            )
        if len(entries) and entries.time_unit != self.time_unit:
            raise UserError(
                f"{entries.name_row(0)}: the times are in {entries.time_unit}, but the stream's are in "
                f"{self.time_unit}. Write them as the stream's first table did."
            )
        if self.settings.keep_history and not to_learn:
            return
        older = entries.times < self.latest.time
        if to_learn:
            check_sizes(entries, self.columns)
            older &= entries.records["split"] == Split.TRAIN
        if older.any():
            entry = np.flatnonzero(older)[entries.records["row"][older].argmin()]
            time, latest = shown_times([entries.times[entry], self.latest.time], self.time_unit)
            why = "a stream only moves forward" if to_learn else "without a history it keeps no past"
            raise UserError(
                f"{entries.name_row(entry)}: its time, {time}, is before the stream's latest, {latest}, and {why}.\n"
                "Give only rows from that time on, or fit all the rows afresh."
            )

    def has_room(self, head: Entries, entries: int, chunks: Iterable[Entries]) -> bool:
        """Whether any history can take so many more entries, with `head`'s names. Too many objects are refused."""
        posterior, names = self.posterior, head.names
        new = sum((self.objects.find(self._mode(mode), own.tolist()) < 0).sum() for mode, own in names.items())
        check_objects(self.settings, objects := posterior.object_count + int(new), head.origin)
        longest = int(posterior.objects.steps[: posterior.object_count].max(initial=0))
        size = HistorySize(posterior.step_count, longest, self.intervals.timestamps + self.last_values.size)
        return size.bytes_if_too_large(self.settings, objects, names, entries, chunks) is None

    def forget_history(self) -> None:
        self.posterior.forget_history()
        self.intervals.forget_history()
        self.last_values = LastValues()

    @np.errstate(over="ignore", invalid="ignore")
    def learn(self, entries: Entries) -> Answers:
        """Forecast whole timestamps one by one, and learn each one's training entries."""
        self.check(entries, to_learn=True)
        units, learned = self.scaling.follow(entries), entries.records["split"] == Split.TRAIN
        modelled = entries[units.settled]
        objects = np.empty((len(modelled), len(self.columns.modes)), np.int64)
        for number, mode in enumerate(self.columns.modes):
            names, places = modelled.objects(mode)
            objects[:, number] = self.objects.find_or_add(number, names)[places]
        values = units.standardised(entries.values)[units.settled]
        chunk = self.posterior.learn(modelled.times, objects, values, learned[units.settled])
        answers = _in_user_units(units, chunk.means, self.intervals.follow(chunk))
        terms = answers.terms(entries.values)
        finite = np.isfinite(answers).all() and np.isfinite(terms).all()
        if not (finite and self.posterior.is_sound(np.unique(objects))):
            furthest = int(np.abs(units.standardised(entries.values)).argmax())
            raise UserError(
                f"{entries.name_row(furthest)}: the filter broke down, and {entries.values[furthest]:g} is the "
                "furthest value near it.\nCorrect that, or give milder model settings."
            )
        self.online.add(terms[:, learned])
        self.latest = self.latest.after(entries := entries[learned])
        if self.settings.keep_history:
            self.last_values.add(Readings.of(entries))
        return answers

    def predict(self, entries: Entries) -> Answers:
        """Given everything learned, at any times. Changes nothing."""
        self.check(entries, to_learn=False)
        units = self.scaling.of(entries)
        entries = entries[units.settled]
        means, variances = np.empty((2, len(entries)))
        for start in range(0, len(entries), QUERIES_AT_ONCE):
            part = entries[rows := slice(start, start + QUERIES_AT_ONCE)]
            modes = enumerate(self.columns.modes)
            moments = np.stack([self.objects.factor_moments(n, *part.objects(own), part.times) for n, own in modes], 1)
            means[rows], variances[rows] = self.posterior.entry_moments(moments.reshape(-1, moments.shape[2]))
        return _in_user_units(units, means, self.intervals.stds(entries.times, variances))

    def factors(self, mode: str, names: Names, times: Floats) -> tuple[Floats, Floats]:
        """Means and standard deviations, [names, times, rank]."""
        if not self.settings.keep_history and (times < self.intervals.time).any():
            raise UserError("Without a history, factors are known only from the stream's latest time on.")
        number, places = self._mode(mode), np.arange(len(names)).repeat(len(times))
        moments = self.objects.factor_moments(number, names, places, np.tile(times, len(names)))
        means, stds = self.posterior.factor_marginals(moments, number)
        shape = len(names), len(times), means.shape[1]
        return means.reshape(shape), stds.reshape(shape)

    def names(self, mode: str) -> Names:
        return np.array(sorted(self.objects.numbers[self._mode(mode)]), object)

    def count_unseen(self, entries: Entries) -> int:
        """How many entries have an object that the stream has never met."""
        unseen = np.zeros(len(entries), bool)
        for mode in self.columns.modes:
            names, places = entries.objects(mode)
            unseen |= self.objects.find(self._mode(mode), names.tolist())[places] < 0
        return int(unseen.sum())

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values only, so that it loads with `weights_only`."""
        arrays = {"posterior": self.posterior.state_dict(), "intervals": self.intervals.state_dict()}
        arrays |= {"latest": self.latest._asdict(), "last_values": self.last_values.latest()._asdict()}
        return {
            **{name: asdict(getattr(self, name)) for name in ("columns", "settings", "scaling", "online")},
            **{name: getattr(self, name) for name in ("time_unit", "tuned_on")},
            **apply_to_collection(arrays, np.ndarray, torch.from_numpy),
            "numbers": self.objects.numbers,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Decomposition":
        """It empties `state` of the history as it takes that in."""
        try:
            start = Start(Settings(**state["settings"]), Scaling(**state["scaling"]), Widening(), state["tuned_on"])
            start.settings.check_for(state["columns"]["modes"])
            loaded = cls(TensorColumns(**state["columns"]), state["time_unit"], start)
            for name in state.keys() & ARRAYS:
                state[name] = apply_to_collection(state[name], torch.Tensor, torch.Tensor.numpy)
            for name in ("posterior", "intervals"):
                getattr(loaded, name).load_state_dict(state[name])
            loaded.latest = loaded.latest._replace(time=loaded.intervals.time)
            # Format 1 has neither.
            if "latest" in state:
                loaded.latest = LatestRows(**state["latest"])
            if "last_values" in state:
                loaded.last_values = LastValues(Readings(**state["last_values"]))
            loaded.objects.load(state["numbers"])
            loaded.online = ErrorSums(**state["online"])
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"The checkpoint's stream is damaged ({error}). Try another checkpoint.") from error
        return loaded

    def _mode(self, name: str) -> int:
        if name not in self.columns.modes:
            raise UserError(f"There is no mode {name!r}. The modes are {self.columns.modes}.")
        return self.columns.modes.index(name)


def check_sizes(entries: Entries, columns: TensorColumns) -> None:
    if len(found := np.flatnonzero(np.abs(entries.values) > LARGEST_VALUE)):
        raise UserError(
            f"{entries.name_row(found[0])}: column {columns.value!r} holds {entries.values[found[0]]:g}, and the limit "
            f"is ±{LARGEST_VALUE:g}.\nCorrect it, or leave the cell empty to skip the row."
        )


def _in_user_units(units: Units, means: Floats, stds: Floats) -> Answers:
    """From the model's answers for the entries whose units are settled."""
    answers = Answers(units.centers.copy(), units.scales.copy())
    answers.means[units.settled] += units.scales[units.settled] * means
    answers.stds[units.settled] *= stds
    return answers
