"""Simulated events in the shape of the paper's Table 1, so that a config runs where there is no data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from streamkit.tables.times import DAYS
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance

OCCASIONS = 6


@dataclass(frozen=True)
class Shape:
    sequences: int
    mean_length: int
    mean_gap_days: float
    labels: dict[str, int]
    """The number of labels in each group."""
    one_of_each_group: bool
    """Otherwise an event holds a few labels, from any group."""


def simulate(shape: Shape, seed: int = 0) -> pd.DataFrame:
    """A plain events table with something for each part of a model to find.

    A label's odds follow its popularity, the entity's own taste, the labels of the event before (less after a long
    gap), and a hidden occasion that ties the labels of one event together.
    """
    rng = np.random.default_rng(seed)
    groups = np.repeat(list(shape.labels), list(shape.labels.values()))
    names = np.array([f"{group}-{number:03}" for group, size in shape.labels.items() for number in range(size)])
    lengths = 1 + rng.geometric(1 / (shape.mean_length - 1), shape.sequences)
    tastes = rng.normal(size=len(names)) + rng.normal(size=(shape.sequences, len(names)))
    occasions, follows = rng.normal(size=(OCCASIONS, len(names))), rng.normal(size=(len(names), len(names)))

    clock, previous, frames = np.zeros(shape.sequences), np.zeros_like(tastes), []
    for position in range(lengths.max()):
        entities = np.flatnonzero(lengths > position)
        gaps = rng.exponential(size=len(entities))
        clock[entities] += gaps * shape.mean_gap_days
        scores = tastes[entities] + occasions[rng.integers(OCCASIONS, size=len(entities))]
        scores += np.exp(-gaps / 2)[:, None] * (previous[entities] @ follows) + rng.gumbel(size=scores.shape)
        previous[entities] = chosen = _choose(scores, groups, shape, rng)
        rows, labels = np.nonzero(chosen)
        columns = {"entity": entities[rows], "time": clock[entities[rows]], "label": names[labels]}
        frames.append(pd.DataFrame(columns).assign(group=groups[labels]))
    return pd.concat(frames, ignore_index=True)


def simulated_table(db: DuckDBPyConnection, shape: Shape, name: str) -> PlainTable:
    db.register("simulated", simulate(shape))
    note = f"These events are simulated. For real ones, run `lightning download {name}` or add --data.path."
    provenance = Provenance(f"{name}-simulated", "the simulator", notes=[note], defaults={"shared_clock": False})
    return PlainTable("SELECT * REPLACE (entity::VARCHAR AS entity) FROM simulated", DAYS, provenance)


def _choose(scores: np.ndarray, groups: np.ndarray, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    if not shape.one_of_each_group:
        sizes = np.minimum(rng.geometric(0.5, (len(scores), 1)), len(groups))
        return scores >= np.take_along_axis(np.sort(scores), len(groups) - sizes, axis=1)
    best = np.empty_like(scores)
    for group in shape.labels:
        best[:, groups == group] = scores[:, groups == group].max(axis=1, keepdims=True)
    return scores == best
