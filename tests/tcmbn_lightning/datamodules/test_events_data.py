from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning import DefiData, MimicData, SyntheaData
from tcmbn_lightning.sources.simulator import simulate
from tests.helpers import as_rows, loaded, quiet_trainer, small_table

REST_OF_A_TRAINER = {name: getattr(quiet_trainer(), name) for name in ("state", "strategy", "precision")}


def frame_of(*rows):
    return pd.DataFrame(rows, columns=["entity", "time", "label", "split"][: len(rows[0])])


def entities_in(data, split):
    return set(data.events.entities[data.events.splits[data.events.starts[1:] - 1] == split])


@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(-2, 3), st.sampled_from("xyz")), max_size=30))
def test_events_hold_exactly_the_rows_of_entities_with_two_events(rows):
    frame = frame_of(("e", 0, "x"), ("e", 1, "x"), *rows)
    kept = frame[frame.groupby("entity").time.transform("nunique") > 1]
    data = loaded(frame)
    assert as_rows(data) == set(kept.itertuples(index=False, name=None))
    assert data.counts() == {
        "data/sequences": kept.entity.nunique(),
        "data/events": len(kept.groupby(["entity", "time"])),
        "data/labels": frame.label.nunique(),
    }


def test_a_batch_pairs_each_event_with_the_next():
    rows = [("a", 10, "x"), ("a", 10, "y"), ("a", 12, "z"), ("a", 17, "x")]
    (batch,) = loaded(frame_of(*rows).assign(split="test")).test_dataloader()
    assert batch.sequences.times.tolist() == [0, 2]
    assert batch.sequences.labels.dense().tolist() == [[1, 1, 0], [0, 0, 1]]
    assert batch.targets.tolist() == [[0, 0, 1], [1, 0, 0]]
    assert batch.events == 3


def test_rows_left_out_are_counted_and_never_pooled():
    rows = [
        ("a", 1, "x"),
        ("a", 2, "x"),
        (None, 1, "x"),
        ("NA", 2, "x"),
        ("a", None, "x"),
        ("a", 3, " "),
        ("b", 1, "y"),
    ]
    data = loaded(frame_of(*rows))
    assert as_rows(data) == {("a", 1, "x"), ("a", 2, "x")}
    for line in (
        "2 rows without an entity",
        "1 rows without a time",
        "1 rows without a label",
        "1 sequences of one event",
    ):
        assert line in "\n".join(data.describe())


def test_the_split_is_60_20_20_by_entity_and_follows_only_its_seed():
    frame = small_table(100)
    data, shuffled, reseeded = loaded(frame), loaded(frame.sample(frac=1, random_state=0)), loaded(frame, split_seed=1)
    assert [len(entities_in(data, split)) for split in Split] == [60, 20, 20]
    assert (data.events.splits == data.events.splits[data.events.starts[:-1]].repeat(data.events.lengths)).all()
    assert shuffled.events.fingerprint() == data.events.fingerprint()
    assert loaded(frame.astype({"entity": float})).events.fingerprint() == data.events.fingerprint()
    assert entities_in(reseeded, Split.TEST) != entities_in(data, Split.TEST)


def test_a_split_column_is_honoured():
    frame = small_table(30)
    data = loaded(frame.assign(split=np.array(["Train", "dev", "TEST"])[frame.entity % 3]))
    assert [{int(name) % 3 for name in entities_in(data, split)} for split in Split] == [{0}, {1}, {2}]


def test_validation_comes_from_train_where_the_column_has_none():
    frame = small_table(50)
    data = loaded(frame.assign(split=np.where(frame.entity < 40, "train", "test")))
    assert len(entities_in(data, Split.VAL)) == 10
    assert entities_in(data, Split.TEST) == set(map(str, range(40, 50)))


def test_a_split_in_time_scores_each_event_once_with_its_whole_past():
    splits = ["train", "train", "train", "val", "test", "test"]
    data = loaded(frame_of(*(("a", time, f"x{time}", split) for time, split in enumerate(splits))))
    (train,), (val,), (test,) = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert [batch.targets.argmax(1).tolist() for batch in (train, val, test)] == [[1, 2], [3], [4, 5]]
    assert [len(batch.sequences.times) for batch in (train, val, test)] == [2, 3, 5]
    assert test.sequences.of_examples(test.sequences.labels.dense()).argmax(1).tolist() == [3, 4]
    assert data.events.training_rates(6).tolist() == [1 / 3] * 3 + [0] * 3


@pytest.mark.parametrize("processes", [1, 3, 11])
@pytest.mark.parametrize("loader", ["train_dataloader", "test_dataloader"])
def test_processes_take_equal_steps_and_share_every_event_once(loader, processes):
    data = loaded(small_table())
    expected = torch.cat([batch.sequences.times for batch in getattr(data, loader)()])
    shares = []
    for rank in range(processes):
        data.trainer = SimpleNamespace(**REST_OF_A_TRAINER, global_rank=rank, world_size=processes, current_epoch=3)
        shares.append(list(getattr(data, loader)()))
    assert {len(share) for share in shares} == {len(getattr(data, loader)())}
    assert sorted(torch.cat([batch.sequences.times for share in shares for batch in share])) == sorted(expected)


def test_batches_are_drawn_anew_each_epoch():
    data = loaded(small_table())
    data.trainer = SimpleNamespace(**REST_OF_A_TRAINER, global_rank=0, world_size=1, current_epoch=0)
    loader = data.train_dataloader()
    first = [batch.sequences.offsets.tolist() for batch in loader]
    data.trainer.current_epoch = 1
    assert [len(offsets) - 1 for offsets in first] == [8, 8, 8, 8, 4]
    assert [batch.sequences.offsets.tolist() for batch in loader] != first


def test_a_group_constrains_only_where_declared_or_agreed():
    frame = small_table()
    loose = frame[frame.group == "action"].iloc[::2].assign(label="extra", group="coin")
    assert loaded(frame).schema.q == {"action": 1, "coin": 1}
    assert loaded(pd.concat([frame, loose])).schema.q == {"action": 1}
    assert loaded(pd.concat([frame, loose]), q={"coin": 2}).schema.q == {"action": 1, "coin": 2}
    assert loaded(frame.drop(columns="group"), q=1).schema.q == {}
    with pytest.raises(UserError, match="'token', but the data's groups are"):
        loaded(frame, q={"token": 1})


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (frame_of(("a", 1, "x"), ("b", 1, "x")), "no entity has events at two different times"),
        (frame_of(("a", 1, "x"), ("a", 2, "x")), "no val events"),
        (frame_of(("a", 1, "x", "train"), ("a", 2, "x", "holdout")), "holds 'holdout'"),
        (frame_of(("a", 1, "x", "train"), ("a", 2, "x", None)), "holds an empty cell"),
        (frame_of(("a", 1, "x", "train"), ("a", 1, "y", "test")), "rows in both 'test' and 'train'"),
        (frame_of(("a", 1, "x"), ("a", 2, "x")).assign(group=["g", "h"]), "label 'x' is in groups 'g' and 'h'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_that_cannot_be_used_is_refused(frame, message):
    with pytest.raises(UserError, match=message):
        loaded(frame, stage="fit")


@pytest.mark.parametrize(
    ("source", "sequences", "labels", "length"),
    [(DefiData, 5000, 39, 27), (SyntheaData, 2500, 232, 43), (MimicData, 6644, 169, 3)],
)
@pytest.mark.slow
def test_the_simulator_has_the_shape_of_table_1(source, sequences, labels, length):
    data = source()
    data.setup("fit")
    assert data.edition == f"{source.source.name}-simulated"
    assert (len(data.events.entities), len(data.schema.labels)) == (sequences, labels)
    assert data.events.lengths.mean() == pytest.approx(length, rel=0.05)


def test_the_simulator_is_seeded():
    assert simulate(DefiData.source.stand_in).equals(simulate(DefiData.source.stand_in))
