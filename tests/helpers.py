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


def shop(customers=120, seed=0):
    """Simulated sales, with their customers and items. A customer in the north buys teas, and one in the south jams.

    Adults take twice the units, a visit to the mall is followed by a gift, and one in ten closes their account.
    """
    rng, start = np.random.default_rng(seed), pd.Timestamp("2024-01-01")
    people = pd.DataFrame(
        {"customer": np.arange(customers) + 7000, "region": rng.choice(["north", "south"], customers)}
    )
    people["born"] = start - pd.to_timedelta(rng.integers(2000, 12000, customers), unit="D")
    people["closed"] = pd.Series(start + pd.Timedelta(days=150), people.index).where(people.index % 10 == 0)
    visits = people.loc[people.index.repeat(10)].reset_index(drop=True)
    visits["date"] = start + pd.to_timedelta(rng.integers(200, size=len(visits)), unit="D")
    visits = (
        visits[~(visits.date >= visits.closed)].drop_duplicates(["customer", "date"]).sort_values(["customer", "date"])
    )
    size, kind = len(visits), visits.region.map({"north": "tea", "south": "jam"})
    visits["store"] = rng.choice(["mall", "high street", "web"], size)
    visits["units"] = (1 + (visits.born < "2006")) * rng.integers(1, 4, size)
    gifts = visits[visits.groupby("customer").store.shift() == "mall"].assign(item="gift")
    sales = pd.concat([visits.assign(item=kind + rng.integers(12, size=size).astype(str)), gifts], ignore_index=True)
    items = pd.DataFrame({"item": [f"{own}{n}" for own in ("tea", "jam") for n in range(12)]})
    items = items.assign(aisle=items.item.str[:3], title="Fine " + items.item.str[:3] + " no. " + items.item.str[3:])
    return sales[["customer", "date", "item", "units", "store"]], people, items
