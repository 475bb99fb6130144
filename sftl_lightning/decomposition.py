"""A stream's whole state, in the user's names and units. The Python API and the LightningModule both drive this."""

from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning_utilities import apply_to_collection

from sftl_lightning.data.entries import Columns, Entries, Names
from sftl_lightning.inference.compiled import Floats
from sftl_lightning.inference.intervals import Intervals, Stretch
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.warm_up import compile_loops
from sftl_lightning.limits import check_memory
from sftl_lightning.objects import NamedObjects
from sftl_lightning.scaling import Scaling, Units
from sftl_lightning.scores import Answers, Tally
from sftl_lightning.settings import Settings
from sftl_lightning.tuning.start import Start, start_from
from streamkit.errors import UserError
from streamkit.splits import Split
from streamkit.times import shown_times

QUERIES_AT_ONCE = 2**18


class Decomposition:
    def __init__(self, columns: Columns, time_unit: str, start: Start) -> None:
        compile_loops()
        self.columns, self.time_unit = columns, time_unit
        self.settings, self.scaling, self.tuned_on = start.settings, start.scaling, start.tuned_on
        self.posterior = Posterior(self.settings, len(columns.modes))
        self.intervals = Intervals(self.settings, start.stretch)
        self.objects = NamedObjects(self.posterior)
        self.online = Tally()

    @classmethod
    def begin(
        cls, given: Settings, columns: Columns, head: Entries, seed: int, shared: bool = False
    ) -> "Decomposition":
        """Choose what `given` leaves open from the stream's first entries, and learn none of them yet."""
        compile_loops()
        return cls(columns, head.time_unit, start_from(given, head, seed, shared))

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
        older = entries.times < self.intervals.time
        if self.settings.keep_history:
            older &= to_learn & (entries.records["split"] == Split.TRAIN)
        if older.any():
            entry = np.flatnonzero(older)[entries.records["row"][older].argmin()]
            time, latest = shown_times([entries.times[entry], self.intervals.time], self.time_unit)
            why = "a stream only moves forward" if to_learn else "with keep_history false it keeps no past"
            raise UserError(
                f"{entries.name_row(entry)}: its time, {time}, is before the stream's latest, {latest}, and {why}.\n"
                "Give only rows from that time on, or fit all the rows afresh."
            )

    def check_room(self, head: Entries, entries: int) -> None:
        """For this many more entries, which begin with `head` and have its names."""
        new = sum((self.objects.find(self._mode(mode), names.tolist()) < 0).sum() for mode, names in head.names.items())
        check_memory(self.settings, head, entries, self.posterior.object_count + new, self.posterior.step_count)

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
        if not np.isfinite(answers).all():
            raise UserError(f"{entries.origin}: the filter broke down. Give milder model settings, or leave them open.")
        self.online.add(answers.terms(entries.values)[:, learned])
        return answers

    def predict(self, entries: Entries) -> Answers:
        """Given everything learned, at any times. Changes nothing."""
        self.check(entries, to_learn=False)
        units = self.scaling.of(entries)
        entries = entries[units.settled]
        means, variances = np.empty((2, len(entries)))
        for start in range(0, len(entries), QUERIES_AT_ONCE):
            part = entries[rows := slice(start, start + QUERIES_AT_ONCE)]
            moments = [
                self.objects.factor_moments(n, *part.objects(mode), part.times)
                for n, mode in enumerate(self.columns.modes)
            ]
            means[rows], variances[rows] = self.posterior.entry_moments(
                np.stack(moments, axis=1).reshape(-1, moments[0].shape[1])
            )
        return _in_user_units(units, means, self.intervals.stds(entries.times, variances))

    def factors(self, mode: str, names: Names, times: Floats) -> tuple[Floats, Floats]:
        """Means and standard deviations, [names, times, rank]."""
        if not self.settings.keep_history and (times < self.intervals.time).any():
            raise UserError("With keep_history false, factors are known only from the stream's latest time on.")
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
        return {
            **{name: asdict(getattr(self, name)) for name in ("columns", "settings", "scaling", "online")},
            **{name: getattr(self, name) for name in ("time_unit", "tuned_on")},
            **apply_to_collection(arrays, np.ndarray, torch.from_numpy),
            "numbers": self.objects.numbers,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> "Decomposition":
        try:
            start = Start(Settings(**state["settings"]), Scaling(**state["scaling"]), Stretch(), state["tuned_on"])
            start.settings.check_for(state["columns"]["modes"])
            loaded = cls(Columns(**state["columns"]), state["time_unit"], start)
            for name in ("posterior", "intervals"):
                arrays = apply_to_collection(state[name], torch.Tensor, torch.Tensor.numpy)
                getattr(loaded, name).load_state_dict(arrays)
            loaded.objects.load(state["numbers"])
            loaded.online = Tally(**state["online"])
        except (LookupError, TypeError, ValueError) as error:
            raise UserError(f"The checkpoint's stream is damaged ({error}). Try another checkpoint.") from error
        return loaded

    def _mode(self, name: str) -> int:
        if name not in self.columns.modes:
            raise UserError(f"There is no mode {name!r}. The modes are {self.columns.modes}.")
        return self.columns.modes.index(name)


def _in_user_units(units: Units, means: Floats, stds: Floats) -> Answers:
    """From the model's answers for the entries whose units are settled."""
    answers = Answers(units.centers.copy(), units.scales.copy())
    answers.means[units.settled] += units.scales[units.settled] * means
    answers.stds[units.settled] *= stds
    return answers
