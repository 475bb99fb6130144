import gzip
import itertools
from pathlib import Path

import numpy as np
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
