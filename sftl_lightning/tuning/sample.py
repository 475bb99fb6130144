"""The part of the stream that tuning re-reads."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sftl_lightning.inference.filtering import Chunk
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.entries import Names, stream_step
from sftl_lightning.stream.objects import prior_draws
from streamkit.arrays import Flags, Floats, Indices

FEWEST_OBJECTS = 200
FEWEST_VALIDATION_ENTRIES = 50


@dataclass(frozen=True)
class Sample:
    """Standardised entries in time order, over objects numbered through all the modes."""

    times: Floats
    objects: Indices
    values: Floats
    validation: Flags
    """The entries that the table itself holds out."""
    modes: Indices
    """This and the next have a row for each object."""
    names: Names
    _draws: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Flags | Indices | slice) -> Sample:
        by_entry = ("times", "objects", "values", "validation")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_entry})

    def posterior(self, settings: Settings) -> Posterior:
        posterior = Posterior(settings, self.objects.shape[1])
        if (key := (posterior.settings.prior_seed, posterior.rank)) not in self._draws:
            self._draws[key] = prior_draws(key[0], self.modes.tolist(), self.names, key[1])
        posterior.add_objects(posterior.newcomers(self.modes, self._draws[key]))
        return posterior

    def teach(self, posterior: Posterior) -> Chunk:
        return posterior.learn(self.times, self.objects, self.values, np.ones(len(self), bool))

    def held_out(self, share: float, random: np.random.Generator) -> Flags:
        """The table's own validation entries or, where it has too few, a fresh draw."""
        return self.validation if self.has_validation else random.random(len(self)) < share

    @property
    def has_validation(self) -> bool:
        return int(min(self.validation.sum(), (~self.validation).sum())) >= FEWEST_VALIDATION_ENTRIES

    @cached_property
    def gap(self) -> float:
        return stream_step(self.times, np.unique(self.objects, return_inverse=True, axis=0)[1])

    def bounded(self, size: int, random: np.random.Generator) -> Sample:
        """At most `size` entries. Where objects are many, it follows some of the largest mode's for longer."""
        if len(self) <= size:
            return self
        _, objects, counts = np.unique(self.objects[:, np.bincount(self.modes).argmax()], False, True, True)
        order = random.permutation(len(counts))
        kept = order[: max(FEWEST_OBJECTS, np.searchsorted(np.cumsum(counts[order]), size) + 1)]
        part = self[np.flatnonzero(np.isin(objects, kept))[:size]]
        used, numbers = np.unique(part.objects, return_inverse=True)
        return replace(part, objects=numbers, modes=self.modes[used], names=self.names[used], _draws={})
