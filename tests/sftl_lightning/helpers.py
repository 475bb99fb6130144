import numpy as np
import pandas as pd
from scipy.signal import lfilter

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


def sensors(days=28, sites=3, seed=0, weekly=0.0, noise=0.3, step="1h"):
    """Simulated readings of two sensors: a daily wave, weather that the sites share, a wander of their own, and noise."""
    random = np.random.default_rng(seed)
    time = pd.date_range("2024-01-01", pd.Timestamp("2024-01-01") + pd.Timedelta(days=days), freq=step)[:-1]
    day, parts = ((time - time[0]) / pd.Timedelta("1D")).to_numpy(), []

    def wander(size):
        return lfilter([size * np.sqrt(1 - 0.95**2)], [1, -0.95], random.normal(size=len(time)))

    for sensor, level in (("heat", 20), ("flow", 50)):
        shared = wander(0.6) + weekly * (time.dayofweek >= 5)
        for site in range(sites):
            wave = random.uniform(1.5, 3) * np.sin(2 * np.pi * day + random.uniform(0, 1))
            value = level + 2 * site + wave + shared + wander(0.2) + random.normal(0, noise, len(time))
            parts.append(pd.DataFrame({"site": f"site{site}", "sensor": sensor, "time": time, "value": value}))
    return pd.concat(parts, ignore_index=True)
