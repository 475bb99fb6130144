"""The search for settings: a coarse grid, then CMA-ES on the logarithms of the continuous ones."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from cmaes import SepCMA

from sftl_lightning.inference.core import one_blas_thread
from sftl_lightning.inference.settings import DEFAULT_GAPS, DEFAULTS, PER_MODE, Settings
from sftl_lightning.stream.limits import state_bytes
from sftl_lightning.tuning.losses import HeldOutLosses
from sftl_lightning.tuning.sample import Sample
from streamkit.console import progress_bar

Choice = dict[str, Any]

RANKS = (1, 2, 3, 5, 8, 12)
LARGEST_CHOSEN_CORE, LARGEST_CHOSEN_STATES = 256, 400 * 2**20
# A larger rank is slower for ever, so it must lower the loss by this much.
RANK_TOLERANCE = 0.02
CORE_VARIANCES, CORE_TOLERANCE = (1e-9, 1e-4, 1e-3, 1e-2, 5e-2), 0.05
# A rougher kernel needs a longer lengthscale to move as little in one step.
KERNEL_LENGTHS = {"matern12": 3.0, "matern32": 1.0, "matern52": 0.8}
# The first spread of the search in each setting's logarithm, and in the level itself.
SPREADS = {
    "lengthscale": 0.4,
    "variance": 0.8,
    "offset_variance": 0.8,
    "prior_mean": 0.35,
    "prior_spread": 0.6,
    "noise_rate": 0.9,
    "noise_memory": 0.9,
    "level": 0.3,
    "core_variance": 1.0,
}
# The modes' values of one setting start out correlated, since they are often wrong together.
SHARED = 0.5
AVERAGED = 3
PRIOR_SEEDS = 16
# Enough to rank settings by.
ROUGH_SWEEPS = 3
TUCKER_REFINING, TUCKER_PASSES = 0.15, 1.25


def defaults(given: Settings, modes: int, gap: float, seed: int) -> Choice:
    rank = max(rank for rank in range(1, 6) if given.form == "cp" or rank**modes <= LARGEST_CHOSEN_CORE)
    return DEFAULTS | {"rank": rank if modes > 1 else 1, "lengthscale": DEFAULT_GAPS * gap, "prior_seed": seed}


def search(
    given: Settings, sample: Sample, objects: int, seed: int, shared: bool, is_promising: Callable[[Settings], bool]
) -> Settings:
    """`given`, with all that it leaves open filled in, for a stream of this many objects.

    It ends after the grid unless `is_promising` holds for the best so far.
    The result does not depend on the number of threads or, where torch's processes have `shared` the work, of those.
    """
    first = not shared or torch.distributed.get_rank() == 0
    passes = round(given.tuning_passes * (TUCKER_PASSES if given.form == "tucker" else 1))
    bar, random = progress_bar("Tuning", passes, enabled=first), np.random.default_rng(seed)
    with bar, one_blas_thread(), ThreadPoolExecutor(torch.get_num_threads()) as pool:
        held_out = HeldOutLosses(sample, random, pool, lambda: bar.update(bar.n < bar.total), shared)
        return _Search(given, sample, held_out, seed).run(objects, is_promising)


class _Search:
    def __init__(self, given: Settings, sample: Sample, held_out: HeldOutLosses, seed: int) -> None:
        self._given, self._sample, self._held_out, self._seed = given, sample, held_out, seed
        self._modes = sample.objects.shape[1]
        self._choice: Choice = defaults(given, self._modes, sample.gap, seed) | {"kernel": "matern32"}
        # Tucker starts as CP, which is several times quicker to try.
        self._as_cp = given.form == "tucker"

    def run(self, objects: int, is_promising: Callable[[Settings], bool]) -> Settings:
        passes = self._given.tuning_passes
        times = self._sample.times
        lengths = np.geomspace(self._sample.gap, max((times[-1] - times[0]) / 5, self._sample.gap), 4)
        self._pick(shape | {"lengthscale": length} for shape in self._shapes() for length in lengths)
        length = self._choice["lengthscale"]
        self._pick(
            {"kernel": kernel, "lengthscale": length * relative * factor}
            for kernel, relative in KERNEL_LENGTHS.items()
            for factor in (0.5, 1, 2)
        )
        if not is_promising(self._settings({})):
            return self._settings({})
        if self._given.rank is None and self._modes > 1:
            self._refine(0.7 * passes)
            self._pick(({"rank": rank} for rank in self._affordable_ranks(objects)), rounds=2, tolerance=RANK_TOLERANCE)
        self._refine(passes - PRIOR_SEEDS)
        self._pick(self._prior_seeds(), online=True)
        if self._as_cp:
            self._free_the_core()
        return self._settings({})

    def _free_the_core(self) -> None:
        """Leave CP's solution only for a gain beyond the luck of one pass."""
        self._as_cp = False
        self._pick(({"core_variance": variance} for variance in CORE_VARIANCES), rounds=3, tolerance=CORE_TOLERANCE)
        if self._settings({}).core_variance != CORE_VARIANCES[0]:
            self._refine(self._held_out.passes + TUCKER_REFINING * self._given.tuning_passes)
            self._pick(self._prior_seeds()[::2], online=True)

    def _affordable_ranks(self, objects: int) -> list[int]:
        kernel = self._given.kernel or self._choice["kernel"]
        ranks = [rank for rank in RANKS if rank <= 5 or objects * state_bytes(rank, kernel) <= LARGEST_CHOSEN_STATES]
        return [rank for rank in ranks if not self._as_cp or rank**self._modes <= LARGEST_CHOSEN_CORE]

    def _prior_seeds(self) -> list[Choice]:
        """The draw of the prior means decides which of many factorisations the one pass settles in."""
        return [{"prior_seed": self._seed + n} for n in range(PRIOR_SEEDS)]

    def _shapes(self) -> Iterable[Choice]:
        """Each mode as the lead, with all modes alike or with the others nearly still."""
        for lead in range(self._modes):
            leads = np.arange(self._modes) == lead
            yield {"lead_mode": lead}
            yield {
                "lead_mode": lead,
                "variance": np.where(leads, 0.5, 0.002),
                "offset_variance": np.where(leads, 0.3, 0.05),
                "prior_mean": np.where(leads, 0.1, 0.8),
                "prior_spread": np.where(leads, 0.2, 0.1),
            }

    def _pick(self, changes: Iterable[Choice], rounds: int = 1, tolerance: float = 0.0, online: bool = False) -> None:
        """Adopt the first change whose loss is within `tolerance` of the best."""
        distinct: dict[str, Choice] = {}
        for change in changes:
            distinct.setdefault(repr(self._settings(change)), change)
        changes = list(distinct.values())
        losses = np.mean([self._losses(changes, online) if changes[1:] else np.zeros(1) for _ in range(rounds)], 0)
        self._choice |= changes[np.argmax(losses <= losses.min() + tolerance)]

    def _refine(self, until_pass: float) -> None:
        frozen = "core_variance" if self._as_cp or self._given.form == "cp" else ""
        names = [name for name in SPREADS if getattr(self._given, name) is None and name != frozen]
        sizes = [self._modes if name in PER_MODE else 1 for name in names]
        if sum(sizes) < 2:
            return
        start = np.concatenate([np.full(size, self._choice[name]) for name, size in zip(names, sizes, strict=True)])
        owners = np.repeat(names, sizes)
        spreads = np.array([SPREADS[name] for name in owners])
        mixing = np.linalg.cholesky((1 - SHARED) * np.eye(len(start)) + SHARED * (owners[:, None] == owners))

        def change(point: np.ndarray) -> Choice:
            step = spreads * (mixing @ point)
            values = np.where(owners == "level", start + step, start * np.exp(step))
            return {name: values[owners == name].squeeze() for name in names}

        # A full covariance cannot be learned in so few steps, and its eigenvectors would depend on the processor.
        strategy = SepCMA(np.zeros(len(start)), 0.8, seed=(self._seed + self._held_out.passes) % 2**32)
        centres = [np.zeros(len(start))]
        while self._held_out.passes + strategy.population_size / 2 <= until_pass:
            # In mirrored pairs, chance moves along the directions that do not matter cancel.
            drawn = [strategy.ask() for _ in range(strategy.population_size)]
            points = [point for one in drawn for point in (one, 2 * strategy.mean - one)][: len(drawn)]
            strategy.tell(list(zip(points, self._losses([change(point) for point in points]), strict=True)))
            centres.append(strategy.mean.copy())
        self._choice |= change(np.mean(centres[-AVERAGED:], axis=0))

    def _losses(self, changes: list[Choice], online: bool = False) -> np.ndarray:
        candidates = [self._settings(change) for change in changes]
        if self._as_cp:
            ranks = (int(own.by_mode("rank", self._modes).min()) for own in candidates)
            candidates = [replace(own, form="cp", rank=rank) for own, rank in zip(candidates, ranks, strict=True)]
        if online:
            return self._held_out.online_losses(candidates)
        return self._held_out.losses([replace(found, sweeps=min(found.sweeps, ROUGH_SWEEPS)) for found in candidates])

    def _settings(self, change: Choice) -> Settings:
        return self._given.filled(**(self._choice | change))
