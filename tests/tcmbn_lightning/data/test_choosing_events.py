"""Which labels are kept, which events are held out, and what a model reads at once."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning.data import log
from tcmbn_lightning.nn.frequency import PersonalFrequency
from tests.helpers import as_rows, loaded_file, said, small_table

COUNTED = pd.DataFrame({"entity": "a", "time": [0, 1, 2, 0, 1, 3, 3, 3, 3], "label": list("xxxyyzzzz")})


@pytest.mark.parametrize(("setting", "value"), [("min_label_count", 2), ("max_labels", 2)])
def test_rare_labels_are_counted_by_events_and_reported_and_their_events_stay(setting, value):
    data = loaded_file(COUNTED, **{setting: value})
    assert (data.schema.labels, data.counts()["data/events"]) == (["x", "y"], 4)
    assert f"1 rows of the 1 rarest labels (--data.{setting})" in said(data)


def test_a_model_keeps_its_labels_where_they_are_rare_in_other_data():
    trained = loaded_file(COUNTED, max_labels=2).schema
    other = loaded_file(COUNTED.assign(label=list("xxxzzyzyy")), max_labels=2)
    other.use_labels_of(trained)
    assert as_rows(other) == {("a", 0, "x"), ("a", 1, "x"), ("a", 2, "x"), ("a", 3, "y")}


def test_a_split_by_time_cuts_all_entities_at_the_same_moments():
    frame = small_table(200).assign(split="train")
    data = loaded_file(frame, split_by="time")
    train, val, test = (data.events.times[data.events.splits == split] for split in Split)
    assert train.max() < val.min() <= val.max() < test.min()
    predicted = np.delete(data.events.splits, data.events.starts[:-1])
    assert np.bincount(predicted) / len(predicted) == pytest.approx([0.6, 0.2, 0.2], abs=0.002)
    assert f"split by time: val from {val.min():.10g}" in said(data)


def test_a_named_column_splits():
    frame = small_table(30).assign(fold=lambda rows: np.array(["train", "val", "test"])[rows.entity % 3], split="x")
    events = loaded_file(frame, split_by="Fold").events
    assert (events.splits[events.starts[:-1]] == events.entities.astype(int) % 3).all()


@given(st.lists(st.integers(2, 40), min_size=1, max_size=5), st.integers(2, 13), st.sampled_from([None, "time"]))
@pytest.mark.slow
def test_windows_predict_each_event_once_from_enough_past_and_the_baseline_counts_it_all(lengths, window, split_by):
    rows = [(entity, time, f"{entity}-{time:02}") for entity, length in enumerate(lengths) for time in range(length)]
    frame = pd.DataFrame(rows, columns=["entity", "time", "label"])
    data, predicted = loaded_file(frame, window=window, split_by=split_by), []
    baseline = PersonalFrequency(torch.zeros(len(rows)))
    data.serve(replace(data.dataset, schema=replace(data.schema, features=("sequences", "counts"))))
    for batch in (*data.train_dataloader(), *data.val_dataloader(), *data.test_dataloader()):
        read = batch.sequences.of_examples(
            torch.cat(
                [torch.arange(1, size + 1) for size in np.diff(batch.sequences.offsets)] or [batch.sequences.times]
            )
        )
        for target, seen, shares in zip(batch.targets.argmax(1), read, baseline(batch.counts), strict=True):
            time = rows[target][1]
            assert min(time, window // 2) <= seen < window
            assert shares.nonzero().ravel().tolist() == list(range(target - time, target))
            assert shares.max() == pytest.approx(1 / (time + 3))
            predicted.append(int(target))
    assert sorted(predicted) == [number for number, row in enumerate(rows) if row[1]]


@pytest.mark.slow
def test_one_long_sequence_is_split_in_time_and_learned(lightning):
    pd.DataFrame({"entity": "only", "time": range(3000), "label": np.arange(3000) % 3}).to_csv("long.csv")
    run = lightning(
        "fit", "--config", "events", "--data.path", "long.csv", "--data.window", 32, "--trainer.max_epochs", 6
    )
    assert "split by time, since the entities are too few" in run.out
    assert "read in overlapping windows" in run.out
    assert pd.read_csv(run.folder / "test_labels.csv").support.sum() == 600
    assert run.metrics["test/auc"] > 0.99


def test_a_sequence_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(log, "MAX_SEQUENCE_EVENTS", 3)
    with pytest.raises(UserError, match="entity 'a' has 4 events, and the limit is 3"):
        loaded_file(COUNTED)
