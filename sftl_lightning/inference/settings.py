"""Everything that a user can set about SFTL."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from streamkit.errors import UserError, require

Bounds = list[float | None] | dict[str, list[float | None]] | None

MAX_MODES, MAX_RANK, MAX_CORE = 10, 50, 2500
PER_MODE = ("lengthscale", "variance", "offset_variance", "prior_mean", "prior_spread")
POSITIVE = (
    "lengthscale",
    "cycles",
    "core_variance",
    "noise_shape",
    "noise_rate",
    "noise_memory",
    "outlier_limit",
    "scale",
)
# For standardised values. The default lengthscale is in steps of the stream.
DEFAULT_GAPS = 30
DEFAULTS: dict[str, Any] = {
    "rank": 5,
    "kernel": "matern12",
    "variance": 0.1,
    "offset_variance": 0.2,
    "prior_mean": 0.6,
    "prior_spread": 0.2,
    "lead_mode": 0,
    "level": 0.0,
    "core_variance": 0.003,
    "noise_rate": 0.01,
    "noise_memory": 3000.0,
}


@dataclass(frozen=True)
class Settings:
    """A setting left as None is chosen from the start of the stream. Where a list is allowed, it is by mode.

    Args:
        own_part: Whether each series has a level, a trend and cycles of its own. False gives the slides' model.
        cycles: Their periods, in days, or in the table's unit where times are plain numbers. [] for none.
        counts: Whether the values are counts, whose noise grows with their level.
        bounds: [lowest, highest] of every answer, with null for none, or such a pair by object: {humidity: [0, 100]}.
        form: cp, or tucker for a learned core that mixes the components.
        rank: Components in a factor. Tucker takes a list too.
        kernel: How smooth the trajectories are: Matérn 1/2, 3/2 or 5/2.
        lengthscale: How long a trajectory remembers, in days, or in the table's unit where times are plain numbers.
        variance: The prior variance of a factor's moving part. 0 makes the mode static.
        offset_variance: The prior variance of its constant part.
        prior_mean: The mean of all factors. With prior_spread it must not be all zeros, or nothing is learned.
        prior_spread: The standard deviation of each object's own prior mean around that.
        prior_seed: Seeds those own means.
        lead_mode: The mode that is fitted first at each timestamp, counted from 0.
        core_variance: The prior variance of Tucker's core around CP's.
        noise_shape: a0 of the noise precision's Gamma prior.
        noise_rate: b0 of that prior.
        noise_memory: About how many recent entries the noise estimate rests on. .inf forgets none.
        outlier_limit: A value further than this many standard deviations from its forecast is learned as if there.
        sweeps: Passes over the modes at each timestamp.
        center: Subtracted from the values.
        scale: The values are then divided by this.
        level: And this is added, since it matters to a product where zero lies. 0 where center is given.
        scale_by: The mode, or list of modes, whose objects each get their own center and scale.
        keep_history: False uses constant memory and keeps no single observation, but can only forecast.
        tuning_passes: About how often the factors' search re-reads its part. With 0, None means a fixed default.
        tuning_entries: The size of that part. Own parts are tuned on a few times as many.
    """

    form: Literal["cp", "tucker"] = "cp"
    rank: int | list[int] | None = None
    kernel: Literal["matern12", "matern32", "matern52"] | None = None
    lengthscale: float | list[float] | None = None
    variance: float | list[float] | None = None
    offset_variance: float | list[float] | None = None
    prior_mean: float | list[float] | None = None
    prior_spread: float | list[float] | None = None
    prior_seed: int | None = None
    lead_mode: int | None = None
    core_variance: float | None = None
    noise_shape: float = 10.0
    noise_rate: float | None = None
    noise_memory: float | None = None
    outlier_limit: float = 10.0
    sweeps: int = 5
    center: float | None = None
    scale: float | None = None
    level: float | None = None
    scale_by: str | list[str] | None = None
    keep_history: bool = True
    tuning_passes: int = 240
    tuning_entries: int = 20_000
    own_part: bool | None = None
    cycles: float | list[float] | None = None
    counts: bool | None = None
    bounds: Bounds = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            # Plain values keep a saved stream loadable with `weights_only`.
            object.__setattr__(self, name, _plain(value))
        for pair in self.bounds.values() if isinstance(self.bounds, dict) else [self.bounds or [None, None]]:
            self._check(
                "bounds", _is_range(pair), "[lowest, highest], or such pairs by name, as in {humidity: [0, 100]}"
            )
        self._check("cycles", not (self.cycles and self.own_part is False), "left out, since own_part is false")
        self._check("form", self.form in ("cp", "tucker"), "cp or tucker")
        self._check("kernel", self.kernel in ("matern12", "matern32", "matern52"), "matern12, matern32 or matern52")
        for name in (*PER_MODE, *POSITIVE, "center", "level"):
            self._check_numbers(name)
        ranks = self.rank if isinstance(self.rank, list) else [self.rank]
        self._check("rank", all(rank in range(1, MAX_RANK + 1) for rank in ranks), f"from 1 to {MAX_RANK}")
        self._check("rank", self.form == "tucker" or len(set(ranks)) == 1, "one number for CP")
        self._check("sweeps", self.sweeps >= 1, "at least 1")
        self._check("tuning_passes", self.tuning_passes >= 0, "0 or more")
        self._check("tuning_entries", self.tuning_entries >= 100, "at least 100")
        if self.scale_by and (self.center is not None or self.scale is not None):
            raise UserError("model.scale_by gives each object its own center and scale. Leave out it or them.")

    def check_for(self, modes: list[str]) -> None:
        """Refuse what does not suit a tensor with these modes."""
        require(1 <= len(modes) <= MAX_MODES, "The modes", modes, f"1 to {MAX_MODES} columns, as in [site, sensor]")
        self._check("form", self.form == "cp" or len(modes) > 1, "cp, since there is one mode")
        for name in ("rank", *PER_MODE):
            value = getattr(self, name)
            self._check(name, not np.ndim(value) or len(value) == len(modes), f"one number, or one for each of {modes}")
        self._check("lead_mode", self.lead_mode in range(len(modes)), f"from 0 to {len(modes) - 1}")
        self._check("scale_by", set(np.ravel(self.scale_by or [])) <= set(modes), f"one of {modes}, or a list of them")
        fits = self.form == "cp" or not self.rank or math.prod(self.by_mode("rank", len(modes)).tolist()) <= MAX_CORE
        self._check("rank", fits, f"small enough for a core of {MAX_CORE:,} entries")
        if self.variance is not None and self.offset_variance is not None:
            total = np.add(self.variance, self.offset_variance)
            self._check("variance", bool((total > 0).all()), "above 0 wherever offset_variance is 0")

    def by_mode(self, name: str, modes: int) -> np.ndarray:
        return np.full(modes, getattr(self, name), int if name == "rank" else float)

    def filled(self, **values: Any) -> Settings:
        """With these values for the settings that are None."""
        return replace(self, **{name: value for name, value in values.items() if getattr(self, name) is None})

    def _check_numbers(self, name: str) -> None:
        if (value := getattr(self, name)) is None:
            return
        self._check(name, np.asarray(value).dtype.kind in "iuf", "a number")
        self._check(name, name in ("noise_memory", "outlier_limit") or bool(np.isfinite(value).all()), "finite")
        if name in POSITIVE:
            self._check(name, bool(np.greater(value, 0).all()), "above 0")
        elif name not in ("prior_mean", "center", "level"):
            self._check(name, bool(np.greater_equal(value, 0).all()), "0 or more")

    def _check(self, name: str, condition: bool, expected: str) -> None:
        value = getattr(self, name)
        require(value is None or condition, f"model.{name}", value, expected)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _plain(own) for name, own in value.items()}
    return [*map(_plain, value)] if isinstance(value, list | tuple) else np.asarray(value).tolist()


def _is_range(pair: Any) -> bool:
    is_pair = isinstance(pair, list) and len(pair) == 2 and all(isinstance(end, float | int | None) for end in pair)
    return is_pair and (None in pair or pair[0] < pair[1])
