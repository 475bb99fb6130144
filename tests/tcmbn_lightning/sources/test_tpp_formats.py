import json
import os
import pickle
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

from streamkit.errors import UserError
from streamkit.storage.pickles import read_pickle
from tcmbn_lightning import DefiData, DunnhumbyData, EventsData, MimicData, SyntheaData, SyntheticData
from tests.helpers import as_rows, loaded_file, said, write_files

SEQUENCES = {"train": [(0.0, 2), (1.5, 0)], "dev": [(0.0, 1), (2.0, 1)], "test": [(1.0, 0), (4.0, 2)]}


def as_events(events, type_of=int):
    return [{"time_since_start": np.float64(time), "type_event": type_of(label)} for time, label in events]


def as_columns(events):
    times, labels = zip(*events, strict=True)
    return {"dim_process": 3, "seq_idx": 0, "time_since_start": times, "type_event": labels}


def as_records(events):
    return [{"time": time, "labels": [label]} for time, label in events]


def pickled(split, sequence, protocol=4):
    empty = {"dim_process": 3, "args": None, "train": [], "dev": [], "devtest": [], "test": []}
    return pickle.dumps(empty | {split: [sequence]}, protocol)


FORMATS = {
    "authors.pkl": lambda split, events: pickled(split, as_events(events, np.eye(3).__getitem__)),
    "authors in protocol 2.pkl": lambda split, events: pickled(split, as_events(events, np.eye(3).__getitem__), 2),
    "authors in protocol 5.pkl": lambda split, events: pickled(split, as_events(events, np.eye(3).__getitem__), 5),
    "easytpp.pkl": lambda split, events: pickled(split, as_events(events)),
    "easytpp.json": lambda _, events: json.dumps([as_columns(events)], indent=2).encode(),
    "easytpp lines.json": lambda _, events: json.dumps(as_columns(events)).encode() + b"\n",
    "neuraltpps.json": lambda _, events: json.dumps([[], as_records(events)]).encode(),
    "neuraltpps patients.json": lambda _, events: json.dumps([{"id": 1, "events": as_records(events)}]).encode(),
}


def write_set(name):
    Path("set").mkdir()
    for split, events in SEQUENCES.items():
        Path("set", split + Path(name).suffix).write_bytes(FORMATS[name](split, events))


def by_split(data):
    return {(entity.split("-")[-2], time, label) for entity, time, label in as_rows(data)}


EXPECTED = {(split, time, str(label)) for split, events in SEQUENCES.items() for time, label in events}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_events_and_splits(name):
    write_set(name)
    write_files({"set/args.json": '{"marks": 3}'})
    data = loaded_file("set", "fit")
    assert by_split(data) == EXPECTED
    assert data.events.splits.tolist() == [1, 1, 2, 2, 0, 0]


@pytest.mark.parametrize("source", [EventsData, DefiData, DunnhumbyData, MimicData, SyntheaData, SyntheticData])
def test_every_data_module_reads_them(source):
    write_set("authors.pkl")
    assert by_split(loaded_file("set", source=source)) == EXPECTED


def test_one_pickle_may_hold_all_splits():
    Path("all.pkl").write_bytes(pickle.dumps({split: [as_events(events)] for split, events in SEQUENCES.items()}))
    assert by_split(loaded_file("all.pkl")) == EXPECTED


def test_neuraltpps_names_its_labels():
    write_set("neuraltpps.json")
    names = {"int_to_codes": {"0": "a", "1": "b", "2": "c"}, "codes_to_names": {"a": "Flu", "b": "Visit", "c": "Visit"}}
    write_files({f"set/{name}.json": json.dumps(content) for name, content in names.items()})
    assert loaded_file("set").schema.labels == ["Flu", "Visit [b]", "Visit [c]"]


def test_events_at_one_time_join_and_are_counted():
    Path("tied.pkl").write_bytes(pickled("train", as_events([(0, 0), (0, 1), (1, 1)])))
    assert "1 events have the time of another" in said(data := loaded_file("tied.pkl"))
    assert data.counts()["data/events"] == 2


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


class ReadsRawMemory:
    def __reduce__(self):
        return np.ndarray, ((1,), "O", b"AAAAAAAA")


@pytest.mark.parametrize("content", [MakesAFolder(), Namespace(), eval, np.load, np.poly1d([1]), ReadsRawMemory()])
def test_a_pickle_that_names_anything_else_is_refused_and_runs_nothing(lightning, content):
    Path("train.pkl").write_bytes(pickle.dumps({"train": [as_events(SEQUENCES["train"])], "args": content}))
    run = lightning("fit", "--config", "tcmbn_pm", "--data.path", ".")
    assert (run.status, "train.pkl cannot be read" in run.err, Path("made").exists()) == (2, True, False)


def test_a_python_2_pickle_is_read():
    Path("old.pkl").write_bytes(b"(dp0\nS'caf\\xe9'\np1\nI1\ns.")
    assert read_pickle(Path("old.pkl")) == {"café": 1}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"train": [[{"time": 1}]]}), "lacks 'time_since_start'"),
        (pickled("train", as_events([(np.nan, 0), (1, 0)])), "sequence 1 needs a finite time"),
        (pickled("train", as_events([(0, [3, 1])], list)), "neither a number nor a vector of 0 and 1"),
        (pickle.dumps({"other": 1}), "holds no sequences"),
        (pickled("train", as_events(SEQUENCES["train"]))[:-20], "cannot be read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_in_another_layout_is_refused(content, message):
    Path("train.pkl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        loaded_file("train.pkl")
