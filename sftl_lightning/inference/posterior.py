"""The running posterior: the arrays that the loops work on, and the calls that drive them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sftl_lightning.inference.core import refresh_core, tucker_form
from sftl_lightning.inference.filtering import Chunk, Rules, Slots, filter_chunk
from sftl_lightning.inference.forms import cp_form, entry_moments
from sftl_lightning.inference.kalman import Scratch
from sftl_lightning.inference.matern import dynamics
from sftl_lightning.inference.records import (
    COPIED,
    History,
    Objects,
    appended,
    check_range,
    largest_timestamp,
    like,
    with_room,
)
from sftl_lightning.inference.smoothing import Chain, Queries, smooth
from streamkit.arrays import Flags, Floats, Indices

# Inverting the core's precision costs as much as several timestamps, and a static core soon settles. So its evidence
# is added at every timestamp, but its moments are refreshed only once the entries have grown by this share.
CORE_GROWTH = 1 / 16
# A history is stored in blocks, so that loading can free each as it goes.
BLOCK_BYTES = 2**26
# Of a standardised factor. Past it, a product of the modes' squares could overflow.
LARGEST_FACTOR = 1e15


class Posterior:
    """Over the factors, the noise and Tucker's core. `settings` is a `Settings` that leaves nothing open."""

    def __init__(self, settings: Any, modes: int, most_steps: int | None = None) -> None:
        self.settings, self._most_steps = settings, most_steps
        self.modes, self.ranks = modes, settings.by_mode("rank", modes)
        self.rank, tucker = int(self.ranks.max()), settings.form == "tucker"
        self.form = tucker_form(self.ranks.tolist(), self.settings.core_variance) if tucker else cp_form(self.rank)
        kernel = (settings.by_mode(name, modes) for name in ("offset_variance", "variance", "lengthscale"))
        self.prior = dynamics(self.settings.kernel, *kernel)
        self._order, self._width = len(self.prior.series), len(self.form.diagonal)
        self._size = self.rank * (self._order + 1)
        sweep_order = np.argsort(np.arange(modes) != settings.lead_mode, kind="stable")
        limits = (float(getattr(settings, name)) for name in Rules._fields[2:])
        self._rules = Rules(settings.sweeps, sweep_order, *limits)

        self.objects = self.newcomers(np.empty(0, np.int64), np.empty((0, self.rank)))
        self.history = History(np.empty(0), np.empty((0, self._width)), np.empty(0, np.int64))
        self.noise = np.zeros(2)
        self.object_count = self.step_count = self.entry_count = self._core_due = 0

    def newcomers(self, modes: Indices, draws: Floats) -> Objects:
        """Objects at their priors, given a standard normal draw for each coordinate."""
        mean, spread = (self.settings.by_mode(name, self.modes)[modes, None] for name in ("prior_mean", "prior_spread"))
        states = np.zeros((len(modes), self._size + 1, self._size))
        counters = np.zeros((3, len(modes)), np.int64)
        return Objects(modes, mean + spread * draws, states, np.full(len(modes), -np.inf), *counters)

    def add_objects(self, newcomers: Objects) -> None:
        self.objects = appended(self.objects, self.object_count, newcomers)
        self.object_count += len(newcomers.modes)

    def learn(self, times: Floats, objects: Indices, values: Floats, learned: Flags) -> Chunk:
        """Filter whole timestamps. The chunk that comes back has each entry's forecast."""
        chunk = Chunk(times, objects, values + self.settings.level, learned, *np.empty((3, len(times))))
        if self.settings.keep_history:
            steps = objects.size
            # Near the limit, room for steps that will not come could cost a copy.
            if self._most_steps and self.step_count + steps > max(len(self.history.times), COPIED * self._most_steps):
                steps = len(np.unique(times[:, None] + 1j * objects))
            self.history = with_room(self.history, self.step_count, steps, self._most_steps)
        most = largest_timestamp(times)
        slot_count = min(most * self.modes, self.object_count)
        slots = Slots.of(slot_count, most, self.modes, self.rank, self._size, self._width)
        state, scratch = (self.prior, self.form, self._rules, self.objects, self.noise), self._scratch()
        for part in self._parts(chunk):
            self.step_count = filter_chunk(*state, self.history, self.step_count, part, slots, scratch)
        return chunk._replace(values=values, means=chunk.means - self.settings.level)

    def is_sound(self, numbers: Indices) -> bool:
        """Whether these objects, the noise and the core can still give finite answers."""
        parts = self.objects.states[numbers, -1], self.form.first.unfolded, np.sqrt(self.noise)
        return all((np.abs(part) < LARGEST_FACTOR).all() for part in parts)

    def forget_history(self) -> None:
        self.settings = replace(self.settings, keep_history=False)
        self.history, self.step_count = History._make(column[:0].copy() for column in self.history), 0
        self.objects = self.objects._replace(latest=np.zeros_like(self.objects.latest))

    def factor_moments(self, of: Objects, numbers: Indices, times: Floats, spread: bool = True) -> Floats:
        """A packed row for each number and time."""
        order = np.lexsort((times, numbers))
        numbers, times = numbers[order], times[order]
        distinct = np.ones(len(order), bool)
        distinct[1:] = (numbers[1:] != numbers[:-1]) | (times[1:] != times[:-1])
        numbers, times = numbers[distinct], times[distinct]
        queries = Queries(numbers, times, np.empty((len(times), self._width)))
        replayed = of.steps[numbers][times < of.times[numbers]]
        if len(replayed) and not self.settings.keep_history:
            raise ValueError("Without a history, no time may precede its object's last.")
        chain = Chain.of(int(replayed.max(initial=0)) + len(times), self.rank, self._size)
        smooth(self.prior, of, self.history, queries, chain, self._scratch(), spread)
        rows = np.empty_like(order)
        rows[order] = np.cumsum(distinct) - 1
        return queries.moments[rows]

    def factor_marginals(self, moments: Floats, mode: int) -> tuple[Floats, Floats]:
        """Each coordinate's mean and standard deviation, from packed rows."""
        used = np.arange(self.ranks[mode])
        means, squares = moments[:, used], moments[:, self.rank + used * (used + 3) // 2]
        return means, np.sqrt(np.maximum(squares - means**2, 0))

    def entry_moments(self, moments: Floats) -> tuple[Floats, Floats]:
        """E f and Var f, from the packed rows of each entry's M factors in turn."""
        rows = np.arange(len(moments)).reshape(-1, self.modes)
        means, variances = np.empty((2, len(rows)))
        entry_moments(self.form, moments, rows, np.empty(self._width), means, variances)
        return means - self.settings.level, variances

    def smoothed(self, objects: Indices, times: Floats, spread: bool = True) -> tuple[Floats, Floats]:
        return self.entry_moments(self.factor_moments(self.objects, objects.ravel(), times.repeat(self.modes), spread))

    def state_dict(self) -> dict[str, Any]:
        cores = {"first": self.form.first, "second": self.form.second}
        size = BLOCK_BYTES // (8 * self._width)
        blocks = [
            {name: rows[: self.step_count][start : start + size] for name, rows in self.history._asdict().items()}
            for start in range(0, max(self.step_count, 1), size)
        ]
        objects = {name: rows[: self.object_count] for name, rows in self.objects._asdict().items() if name != "slots"}
        return {
            "objects": objects,
            "history": blocks[0],
            "later_history": blocks[1:],
            "core": {name: {"unfolded": core.unfolded, "evidence": core.evidence} for name, core in cores.items()},
            "noise": self.noise,
            "entry_count": self.entry_count,
            "core_due": self._core_due,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The loops check no bounds, so whatever would send them out of their arrays raises `ValueError` here.

        The history's blocks are taken out of `state`.
        """
        objects = Objects(**state["objects"], slots=np.zeros_like(state["objects"]["modes"]))
        self.objects, self.object_count = like(self.objects, objects), len(objects.modes)
        blocks = [state.pop("history"), *state.pop("later_history", [])]
        self.history = with_room(self.history, 0, sum(len(block["times"]) for block in blocks), self._most_steps)
        while blocks:
            block = like(self.history, History(**blocks.pop(0)))
            self.history = appended(self.history, self.step_count, block)
            self.step_count += len(block.times)
        check_range(self.objects.modes, self.modes)
        for links in (self.objects.latest, self.history.previous[: self.step_count]):
            check_range(links, max(self.step_count, 1))
        if self.settings.keep_history:
            check_range(self.objects.steps, self.step_count + 1)
        self.noise[:], self.entry_count, self._core_due = state["noise"], state["entry_count"], state["core_due"]
        for name, arrays in state["core"].items():
            core = getattr(self.form, name)
            core.unfolded[:], core.evidence[:] = arrays["unfolded"], arrays["evidence"]

    def _parts(self, chunk: Chunk) -> Iterator[Chunk]:
        """The chunk, cut where the core is due a refresh, which follows once the caller has filtered that part."""
        totals, start = self.entry_count + np.cumsum(chunk.learned), 0
        while start < len(totals):
            due = np.searchsorted(totals, self._core_due, "right") if self.form.tucker else len(totals)
            stop = int(np.searchsorted(chunk.times, chunk.times[min(due, len(totals) - 1)], "right"))
            yield Chunk._make(column[start:stop] for column in chunk)
            self.entry_count, start = int(totals[stop - 1]), stop
            if due < len(totals):
                refresh_core(self.form, self.settings.core_variance)
                self._core_due = int(self.entry_count * (1 + CORE_GROWTH))

    def _scratch(self) -> Scratch:
        return Scratch.of(self.rank, self._order)
