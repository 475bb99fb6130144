"""The tally and TCMBNPlus's features, against plain counts of the past."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamkit.tables.splits import Split
from tcmbn_lightning.data.examples import after, predicting
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features import tally
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.features.habits import ENTITY_FEATURES, PAIR_FEATURES
from tests.helpers import loaded_file, whole_batch


def one_sequence(held, times):
    events, labels = np.nonzero(held)
    return loaded_file(pd.DataFrame({"entity": 0, "time": times[events], "label": labels}), split_by="test").events


def schema_of(labels):
    groups = [str(label % 2) for label in range(labels)]
    return Schema(list(map(str, range(labels))), groups, {}, "days", 1, [0.25] * labels, 2, ("counts", "habits"))


def described(events, labels):
    batch = whole_batch(events, predicting(events, events.predicted(Split.TEST)), schema_of(labels))
    return [part.numpy() for part in (*batch.habits, *batch.counts.labels[:2])]


def random_sequence(length, seed):
    rng = np.random.default_rng(seed)
    held = rng.random((length, 4)) < [0.6, 0.3, 0.1, 0.01]
    held[~held.any(1), 0] = held[-1] = True
    return held, rng.exponential(2, length).cumsum()


def test_counts_equal_a_plain_count_of_the_past():
    held, times = random_sequence(90, 0)
    of_events, of_pairs, rows, labels = described(one_sequence(held, times), 4)
    assert sorted(zip(rows, labels, strict=True)) == list(zip(*np.nonzero(held[:-1].cumsum(0)), strict=True))
    for row, label, found in zip(rows, labels, of_pairs, strict=True):
        past, when = held[: row + 1], np.flatnonzero(held[: row + 1, label])
        found = dict(zip(PAIR_FEATURES, found, strict=True))
        for name, decay in {"share": 1, "slow_share": 0.97, "quick_share": 0.8}.items():
            share = (past[::-1, label] @ decay ** np.arange(row + 1.0) + 0.25) / (
                sum(decay ** np.arange(row + 1.0)) + 1
            )
            assert found[name] == pytest.approx(np.log(3 * share / (1 - share)) / 2, abs=1e-5)
        ages = np.arange(row)[::-1]
        weights = ((past[:-1] & past[-1]).sum(1) / (past[:-1] | past[-1]).sum(1)) ** 3 * 0.95**ages * (ages < 64)
        expected = {
            "in_last": past[-1, label],
            "recency": 1 / (1 + row - when[-1]),
            "group_share": 2 * len(when) / past[:, label % 2 :: 2].sum(),
            "in_second_last": row - 1 in when,
            "in_third_last": row - 2 in when,
            "time_ago": np.log((times[row] - times[when[-1]]) / 2 + 0.01) / 4,
            "mean_interval": np.log(np.diff(times[when]).mean() / 2 + 0.01) / 3 if len(when) > 1 else 0,
            "followed": 2 * weights @ (past[1:, label] - past[:, label].mean()) / (weights.sum() + 0.5),
        }
        assert {name: found[name] for name in expected} == pytest.approx(
            {name: float(own) for name, own in expected.items()}, abs=1e-5
        )
    assert of_events[1:, ENTITY_FEATURES.index("last_gap")] == pytest.approx(
        np.log(np.diff(times[:-1]) / 2 + 1e-4) / 2, abs=1e-5
    )


@pytest.mark.parametrize(("window", "between_saves"), [(2, 8), (7, 100), (256, 1024)])
def test_windows_in_any_order_give_the_features_of_one_pass(window, between_saves, monkeypatch):
    frames = [
        pd.DataFrame({"entity": seed, "time": times[held.nonzero()[0]], "label": held.nonzero()[1]})
        for seed, length in enumerate([1500, 8, 100, 30])
        for held, times in [random_sequence(length, seed)]
    ]
    events = loaded_file(pd.concat(frames), split_by="test").events
    examples = predicting(events, events.predicted(Split.TEST))
    monkeypatch.setattr(tally, "EVENTS_BETWEEN_SAVES", 10**6)
    whole = whole_batch(events, examples, schema_of(4))
    monkeypatch.setattr(tally, "EVENTS_BETWEEN_SAVES", between_saves)
    batches = Batches(events, examples, schema_of(4), window)
    order, bounds = np.random.default_rng(0).permutation(len(batches.sizes)), batches.windows.bounds
    shuffled, rows = batches.of(order), np.concatenate([np.arange(bounds[w], bounds[w + 1]) for w in order])
    pairs = np.argsort(rows[shuffled.counts.labels.rows], kind="stable")
    assert torch.equal(shuffled.counts.labels.dense(), whole.counts.labels.dense()[rows])
    assert torch.equal(shuffled.habits.of_pairs[pairs], whole.habits.of_pairs)
    torch.testing.assert_close(shuffled.habits.of_entities, whole.habits.of_entities[rows])


def test_a_late_window_does_not_read_the_start_of_its_sequence():
    events = one_sequence(*random_sequence(5000, 0))
    batches = Batches(events, predicting(events, events.predicted(Split.TEST)), schema_of(4), 64)
    before = batches.of(last := np.array([len(batches.sizes) - 1])).counts.labels.dense()
    assert before[-1].tolist() == random_sequence(5000, 0)[0][:-1].sum(0).tolist()
    events.label_ids[: events.label_starts[5000 - 64 - tally.EVENTS_BETWEEN_SAVES]] = 3
    assert torch.equal(batches.of(last).counts.labels.dense(), before)


def test_a_later_moment_moves_only_the_times_since():
    events = one_sequence(*random_sequence(30, 0))
    now = after(events, np.array([29]))
    then, later = (whole_batch(events, own, schema_of(4)).habits for own in (now, now._replace(as_of=now.as_of + 5)))
    moved = {
        name for name, column in zip(PAIR_FEATURES, (then.of_pairs != later.of_pairs).T, strict=True) if column.any()
    }
    assert moved - {"overdue"} == {"time_ago", "age"}


@given(st.integers(0, 99), st.integers(1, 38))
def test_counts_use_only_the_past(seed, seen):
    (held, times), (other, later) = random_sequence(40, seed), random_sequence(40, seed + 100)
    altered = np.vstack([held[:seen], other[seen:]]), np.r_[times[:seen], times[seen - 1] + later[seen:]]
    before, after = (described(one_sequence(*sequence), 4) for sequence in ((held, times), altered))
    assert np.array_equal(before[0][:seen], after[0][:seen])
    assert np.array_equal(before[1][before[2] < seen], after[1][after[2] < seen])
