"""Objects by name."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import repeat

import numpy as np
from scipy.special import ndtri

from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.records import Objects, check_range
from streamkit.arrays import Floats, Indices


def prior_draws(seed: int, modes: Iterable[int], names: Iterable[str], rank: int) -> Floats:
    """Standard normal draws that depend on an object's name and not on when it first appears."""
    keys = (f"{seed}:{mode}:{name}".encode(errors="replace") for mode, name in zip(modes, names, strict=False))
    bits = np.frombuffer(b"".join(hashlib.shake_128(key).digest(4 * rank) for key in keys), "<u4")
    return ndtri((bits.reshape(-1, rank) + 0.5) / 2**32)


class NamedObjects:
    """The posterior's number for each name, mode by mode."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior = posterior
        self.numbers: list[dict[str, int]] = [{} for _ in range(posterior.modes)]

    def load(self, numbers: list[dict[str, int]]) -> None:
        for own, stored in zip(self.numbers, numbers, strict=True):
            check_range(np.fromiter(stored.values(), np.int64), self._posterior.object_count)
            own.update(stored)

    def find(self, mode: int, names: Sequence[str]) -> Indices:
        """-1 for a name that is new."""
        numbers = self.numbers[mode]
        return np.array([numbers.get(name, -1) for name in names], np.int64)

    def find_or_add(self, mode: int, names: np.ndarray) -> Indices:
        numbers = self.find(mode, names.tolist())
        if (new := numbers < 0).any():
            numbers[new] = self._posterior.object_count + np.arange(new.sum())
            self._posterior.add_objects(self._at_prior(mode, names[new].tolist()))
            self.numbers[mode].update(zip(names[new], numbers[new].tolist(), strict=True))
        return numbers

    def factor_moments(self, mode: int, names: np.ndarray, places: Indices, times: Floats) -> Floats:
        """A packed row for `names[places]` at each time. A new name answers from its prior, and is not added."""
        posterior, numbers = self._posterior, self.find(mode, names.tolist())
        if not (new := numbers < 0).any():
            return posterior.factor_moments(posterior.objects, numbers[places], times)
        numbers[new] = np.arange(new.sum())
        moments = np.empty((len(times), len(posterior.form.diagonal)))
        for rows, of in ((~new[places], posterior.objects), (new[places], self._at_prior(mode, names[new].tolist()))):
            moments[rows] = posterior.factor_moments(of, numbers[places[rows]], times[rows])
        return moments

    def _at_prior(self, mode: int, names: list[str]) -> Objects:
        draws = prior_draws(self._posterior.settings.prior_seed, repeat(mode), names, self._posterior.rank)
        return self._posterior.newcomers(np.full(len(names), mode), draws)
