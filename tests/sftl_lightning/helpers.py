import numpy as np
import pandas as pd

MODES = ["site", "sensor"]
# Nothing is left to the data, so streams that begin with different frames can be compared.
FIXED = {"rank": 3, "kernel": "matern32", "lengthscale": 20, "center": 0, "scale": 1, "tuning_passes": 0}
FIXED_FLAGS = [f"--model.{name}={value}" for name, value in FIXED.items()]


def waves(shape=(4, 3), times=60, entries=6, noise=0.1, rank=2, seed=0):
    """A simulated CP tensor whose factors are slow waves, with `entries` at each whole time."""
    random = np.random.default_rng(seed)
    time = np.arange(times, dtype=float).repeat(entries)
    frame, product = {}, 1
    for mode, size in zip([*MODES, "depth", "side"], shape, strict=False):
        level, phase, period = random.normal(0.5, 0.7, (size, rank)), *random.uniform(40, 120, (2, size, rank))
        index = random.integers(size, size=len(time))
        product = product * (level[index] + 0.4 * np.sin(2 * np.pi * time[:, None] / period[index] + phase[index]))
        frame[mode] = [f"{mode}{n}" for n in index]
    return pd.DataFrame({**frame, "time": time, "value": product.sum(axis=1) + random.normal(0, noise, len(time))})


def with_splits(frame, seed=1, **shares):
    splits = np.random.default_rng(seed).choice(
        [*shares, "train"], len(frame), p=[*shares.values(), 1 - sum(shares.values())]
    )
    return frame.assign(split=splits)
