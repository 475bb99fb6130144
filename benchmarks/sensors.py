"""Simulated sensors, and faults planted in them."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter

MODES = ["site", "sensor"]
FAULT_HOURS = {"spike": 1, "shift": 120, "stuck": 48}


def sensors(
    days: int = 28, sites: int = 3, seed: int = 0, weekly: float = 0.0, noise: float = 0.3, step: str = "1h"
) -> pd.DataFrame:
    """Two at each site: a daily wave, weather that the sites share, their own drift, and noise."""
    random, start = np.random.default_rng(seed), pd.Timestamp("2024-01-01")
    time = pd.date_range(start, start + pd.Timedelta(days=days), freq=step)[:-1]
    day, parts = ((time - start) / pd.Timedelta("1D")).to_numpy(), []

    def wander(size: float) -> np.ndarray:
        return lfilter([size * np.sqrt(1 - 0.95**2)], [1, -0.95], random.normal(size=len(time)))

    for sensor, level in (("heat", 20), ("flow", 50)):
        shared = wander(0.6) + weekly * (time.day_of_week >= 5)
        for site in range(sites):
            wave = random.uniform(1.5, 3) * np.sin(2 * np.pi * day + random.uniform(0, 1))
            value = level + 2 * site + wave + shared + wander(0.2) + random.normal(0, noise, len(time))
            parts.append(pd.DataFrame({"site": f"site{site}", "sensor": sensor, "time": time, "value": value}))
    return pd.concat(parts, ignore_index=True)


def with_faults(frame: pd.DataFrame, kind: str, size: float, since: pd.Timestamp) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One in each series, `size` times its usual change in a step. Returns the table, and the faults."""
    random, values, faults = np.random.default_rng(0), frame.value.astype(float), []
    length = pd.Timedelta(hours=FAULT_HOURS[kind])
    for (site, sensor), own in frame.groupby(MODES):
        start = own.time[own.time.between(since, own.time.max() - length - pd.Timedelta("1D"))].sample(
            random_state=random
        )
        rows, sign = own.index[own.time.between(start.item(), start.item() + length, "left")], random.choice([-1, 1])
        values[rows] = values[rows[0]] if kind == "stuck" else values[rows] + sign * size * own.value.diff().std()
        faults.append((site, sensor, kind, "high" if sign > 0 else "low", *own.time[rows].agg(["min", "max"])))
    return frame.assign(value=values), pd.DataFrame(faults, columns=[*MODES, "kind", "sign", "start", "end"])


def found(faults: pd.DataFrame, alarms: pd.DataFrame) -> pd.DataFrame:
    """For each fault, whether an episode of its kind and sign starts within six hours of it, and also ends so."""
    pairs = faults.merge(alarms, how="left", on=[*MODES, "kind"], suffixes=("", "_found"))
    near = {end: (pairs[end] - pairs[f"{end}_found"]).abs() <= pd.Timedelta("6h") for end in ("start", "end")}
    starts = near["start"] & ((pairs.sign == pairs.sign_found) | (pairs.kind == "stuck"))
    return pairs.assign(start=starts, end=starts & near["end"]).groupby(MODES)[["start", "end"]].any()
