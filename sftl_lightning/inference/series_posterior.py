"""The running posterior over the series' own parts: the loops' arrays, and the calls that drive them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sftl_lightning.inference.kernels import Kernel, Step, Term, in_order, owners
from sftl_lightning.inference.records import appended, check_range, largest_timestamp, like, with_room
from sftl_lightning.inference.series_filter import Chains, Readings, Room, Steps, filter_series
from sftl_lightning.inference.series_smoother import Questions, Replay, smooth_series, weigh_evidence
from streamkit.arrays import Flags, Floats, Indices


class Priors(NamedTuple):
    """Of some chains."""

    variances: Floats
    """Of each term, and lastly of the noise."""
    courses: Indices
    loadings: Floats
    patiences: Floats | float = 1.0


class Structure(NamedTuple):
    """What all chains have in common."""

    terms: Sequence[Term]
    origin: float
    span: float
    courses: int
    rank: int = 1
    """How many of them each group has."""


class SeriesPosterior:
    def __init__(self, structure: Structure, outlier_limit: float, keep_history: bool = True) -> None:
        self.structure, self._limit, self._keep_history = structure, float(outlier_limit), keep_history
        self.kernel, self._owners = Kernel.of(*structure[:3]), owners(structure.terms)
        self.size, self.count, self.step_count = len(self._owners), 0, 0
        self.chains = self._newcomers(
            Priors(np.empty((0, len(structure.terms) + 1)), np.empty(0, int), np.empty((0, structure.rank)))
        )
        self.history = Steps._make([*np.empty((5, 0)), np.empty(0, np.int64)])

    def add(self, priors: Priors) -> None:
        self.chains = appended(self.chains, self.count, self._newcomers(priors))
        self.count += len(priors.courses)

    def learn(self, times: Floats, chains: Indices, values: Floats, learned: Flags) -> Readings:
        """Filter whole timestamps. What comes back has each reading's forecast."""
        return self._filter(Readings(times, chains, values, learned, *np.empty((3, len(times)))), None)

    def evidence(self, times: Floats, chains: Indices, values: Floats) -> tuple[Floats, Floats]:
        """Learn a first batch. The log likelihood's slope in `Priors.variances` is half the difference of these two."""
        crosses = np.empty((self._most_steps(times) + 1, self.size))
        self._filter(Readings(times, chains, values, np.ones(len(times), bool), *np.empty((3, len(times)))), crosses)
        sums, replay = np.zeros((2, self.count, self.size + 1)), Replay.of(0, 0, self.kernel)._replace(crosses=crosses)
        weigh_evidence(self.kernel, self.chains, self.history, replay, Step.of(self.kernel), *sums)
        firsts = np.append(np.flatnonzero(np.diff(self._owners, prepend=-1)), self.size)
        squares, traces = np.add.reduceat(sums, firsts, axis=2)
        return squares, traces

    def predict(self, times: Floats, chains: Indices) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of series' values, given all that was learned."""
        joined, rank = self.chains.courses[chains] >= 0, self.structure.rank
        courses, loadings = (
            self.chains.courses[chains[joined], None] + np.arange(rank),
            self.chains.loadings[chains[joined]],
        )
        answers = self.smoothed(np.concatenate([times, times[joined].repeat(rank)]), np.append(chains, courses))
        (means, variances, widths), shared = answers[:, : len(times)], answers[:, len(times) :].reshape(3, -1, rank)
        means[joined] += (loadings * shared[0]).sum(axis=1)
        variances[joined] += (loadings**2 * shared[1]).sum(axis=1)
        return means, np.sqrt(np.maximum(variances, 0) + self.chains.noises[chains]) * widths

    def smoothed(self, times: Floats, chains: Indices) -> Floats:
        """Each chain's mean, variance and width at its time."""
        asked, places = np.unique(chains + 1j * times, return_inverse=True)
        answers = np.empty((3, len(asked)))
        questions = Questions(asked.real.astype(np.int64), asked.imag.copy(), *answers)
        past, counts = np.unique(questions.chains[asked.imag < self.chains.times[questions.chains]], return_counts=True)
        if len(past) and not self._keep_history:
            raise ValueError("Without a history, no time may precede its chain's last.")
        replay = Replay.of(int(self.chains.steps[past].max(initial=0)), int(counts.max(initial=0)), self.kernel)
        smooth_series(self.kernel, self.chains, self.history, questions, replay, Step.of(self.kernel))
        return answers[:, places]

    def forget_history(self) -> None:
        self._keep_history, self.step_count = False, 0
        self.history = Steps._make(column[:0].copy() for column in self.history)
        self.chains = self.chains._replace(latest=np.zeros_like(self.chains.latest))

    def state_dict(self) -> dict[str, Any]:
        return {
            "structure": self.structure._asdict() | {"terms": [list(term) for term in self.structure.terms]},
            "chains": {name: column[: self.count] for name, column in self.chains._asdict().items()},
            "history": {name: column[: self.step_count] for name, column in self.history._asdict().items()},
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], outlier_limit: float, keep_history: bool) -> SeriesPosterior:
        """The loops check no bounds, so whatever would send them out of their arrays raises `ValueError` here."""
        terms = in_order([Term(*term) for term in state["structure"]["terms"]])
        loaded = cls(Structure(**state["structure"] | {"terms": terms}), outlier_limit, keep_history)
        chains = loaded.chains = like(loaded.chains, Chains(**state["chains"]))
        loaded.history = like(loaded.history, Steps(**state["history"]))
        loaded.count, loaded.step_count = len(chains.times), len(loaded.history.times)
        courses, rank = loaded.structure[3:]
        check_range(np.array([courses]), loaded.count + 1)
        firsts = range(0, courses, rank)
        if not np.isin(chains.courses, [-1, *firsts]).all() or courses % rank:
            raise ValueError("A series' courses are none of the chains.")
        check_range(chains.courses[:courses] + 1, 1)
        for links in (chains.latest, loaded.history.previous):
            check_range(links, max(loaded.step_count, 1))
        if keep_history:
            check_range(chains.steps, loaded.step_count + 1)
        return loaded

    def _filter(self, readings: Readings, crosses: Floats | None) -> Readings:
        if self._keep_history:
            self.history = with_room(self.history, self.step_count, self._most_steps(readings.times))
        slots, (courses, rank) = largest_timestamp(readings.times), self.structure[3:]
        slots = min(slots, self.count) + min(slots * rank, courses)
        room = Room.of(slots, courses, rank, np.empty((slots + 1, self.size)) if crosses is None else crosses)
        state = self.kernel, self.chains, self.history, self.step_count
        self.step_count = filter_series(*state, readings, self._limit, room, Step.of(self.kernel), crosses is not None)
        return readings

    def _most_steps(self, times: Floats) -> int:
        timestamps = int(np.count_nonzero(np.diff(times))) + 1
        return len(times) + min(len(times) * self.structure.rank, timestamps * self.structure.courses)

    def _newcomers(self, priors: Priors) -> Chains:
        variances, count = priors.variances, len(priors.courses)
        own = (
            np.ascontiguousarray(variances[:, self._owners]),
            variances[:, -1].copy(),
            *priors[1:3],
            np.full(count, priors.patiences),
        )
        steps, latest, ages = np.zeros((3, count), np.int64)
        states = np.zeros((count, self.kernel.state_size))
        return Chains(*own, states, np.full(count, -np.inf), steps, latest, np.ones(count), ages, np.zeros((count, 2)))
