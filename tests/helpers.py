import gzip
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning import Trainer

from tcmbn_lightning import EventsData
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.sources.simulator import Shape, simulate

ROOT = Path(__file__).parents[1]


def small_table(sequences=60, seed=0):
    return simulate(Shape(sequences, 8, 2.0, {"action": 3, "coin": 4}, one_of_each_group=True), seed)


def loaded(frame, stage="any", **settings):
    """The frame as a DataModule that has been set up, by way of a file in the test's own folder."""
    frame.to_parquet("frame.parquet")
    return loaded_file("frame.parquet", stage, **settings)


def loaded_file(path, stage="any", source=EventsData, **settings):
    data = source(path, **settings)
    data.setup(stage)
    return data


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())


def said(data):
    return "\n".join(data.describe())


def label_events(events):
    """The event that each of `label_ids` belongs to."""
    return np.arange(len(events.times)).repeat(np.diff(events.label_starts))


def as_rows(data):
    """The set of (entity, time, label) that a DataModule holds."""
    events = data.events
    entities = events.entities.repeat(events.lengths)
    return {
        (entities[event], events.times[event], data.schema.labels[label])
        for event, label in zip(label_events(events), events.label_ids, strict=True)
    }


def whole_batch(events, examples, schema, window=10**5):
    batches = Batches(events, examples, schema, window)
    return batches.of(np.arange(len(batches.sizes)))


def all_sets(labels):
    return torch.tensor(list(itertools.product([0.0, 1.0], repeat=labels)))


def quiet_trainer(**settings):
    off = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(**{"accelerator": "cpu", **off, **settings})


def leavers(customers=300, days=200, seed=0):
    """Simulated customers who join in the first 200 days, and after each visit leave for good with a chance of 0.15.

    Each has a pace of their own, and a favourite among six labels. Half of those who take tea also take milk.
    """
    rng, visits = np.random.default_rng(seed), 60
    gaps = rng.exponential(size=(customers, visits)) / rng.gamma(6, 1 / 60, (customers, 1))
    times = rng.uniform(0, 200, (customers, 1)) + gaps.cumsum(1) - gaps[:, :1]
    entity, visit = np.nonzero((np.arange(visits) < rng.geometric(0.15, (customers, 1))) & (times < days))
    label = np.where(rng.random(len(entity)) < 0.5, entity % 6, rng.integers(6, size=len(entity)))
    time = pd.to_datetime(times[entity, visit].astype(int), unit="D", origin="2024-01-01")
    names = np.array(["tea", "jam", "oil", "egg", "rye", "nut"])
    rows = pd.DataFrame({"entity": entity, "time": time, "label": names[label]})
    milk = rows[(label == 0) & (rng.random(len(rows)) < 0.5)].assign(label="milk")
    return pd.concat([rows, milk]).drop_duplicates(ignore_index=True)
