"""The simulation on SFTL's slides: a 2 × 2 tensor of rank 1, whose factors are known."""

from itertools import product

import numpy as np
import pandas as pd
from numpy import cos, pi, sin

EDITION = "slides-simulated"
TIMES, ENTRIES_A_TIME, NOISE, TEST_TIMES = 500, 2, 0.05, 200
FACTORS = {
    "mode1": {"1": lambda t: -(sin(2 * pi * t) ** 3), "2": lambda t: (1 - sin(pi * t / 2) ** 3) * sin(4 * pi * t)},
    "mode2": {"1": lambda t: sin(2 * pi * t), "2": lambda t: -cos(3 * pi * t) * sin(3 * pi * t) * sin(2 * pi * t)},
}


def simulate(seed: int) -> pd.DataFrame:
    """Noisy training entries, and as the test split all four entries on a grid, without noise."""
    random = np.random.default_rng(seed)
    train, test = _every_entry(random.random(TIMES)), _every_entry(np.linspace(0, 1, TEST_TIMES))
    train = train.groupby("time").sample(ENTRIES_A_TIME, random_state=random)
    train["value"] += random.normal(0, NOISE, len(train))
    return pd.concat([train.assign(split="train"), test.assign(split="test")], ignore_index=True)


def true_factors(mode: int, names: np.ndarray, times: np.ndarray) -> np.ndarray:
    objects = list(FACTORS.values())[mode]
    return np.array([objects[name](times) for name in names])


def _every_entry(times: np.ndarray) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame({"mode1": first, "mode2": second, "time": times, "value": u(times) * v(times)})
        for (first, u), (second, v) in product(*(objects.items() for objects in FACTORS.values()))
    ).reset_index(drop=True)
