"""The files that point-process researchers have: the TCMBN authors' and EasyTPP's, and neuralTPPs' JSON."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from streamkit.arrays import offsets_of
from streamkit.errors import UserError
from streamkit.storage.pickles import read_pickle
from streamkit.tables.find import (
    JSON,
    PICKLE,
    columns_in_names,
    common_path,
    files_called,
    kind_of,
    split_in_name,
    stem_of,
)
from streamkit.tables.formats import read_text
from streamkit.tables.splits import SPLIT_NAMES
from streamkit.tables.times import AS_GIVEN
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance

SEQUENCES_IN_JSON = re.compile(
    r'"(time_since_start|time_since_last_event|type_event)"\s*:\s*\[|("events"\s*:|^\s*\[[][\s,]*?)\s*\[\s*\{'
)
LAYOUTS = (
    "a dictionary of train, dev or test sequences, each a list of events with time_since_start and type_event; "
    "EasyTPP's JSON; or neuralTPPs' JSON"
)


def sequence_files(files: Sequence[Path]) -> list[Path]:
    """Those in one of these formats. Where a set is there both as pickles and as JSON, the pickles."""
    pickles = [file for file in files if kind_of(file) in PICKLE]
    texts = [file for file in files if kind_of(file) in JSON and file.stat().st_size]
    found = files_called(pickles, "|".join(SPLIT_NAMES))
    found = found or [file for file in texts if SEQUENCES_IN_JSON.search(read_text(file, 2**16, "latin1"))]
    # Beside tables, a pickle of another name is more likely a model.
    return found or (pickles if len(pickles) == len(files) else [])


def read_sequences(db: DuckDBPyConnection, files: Sequence[Path], provenance: Provenance) -> PlainTable:
    if len({(file.parent if not split_in_name(file.parent.name) else file.parent.parent) for file in files}) > 1:
        raise UserError(f"{provenance.origin} holds several sets of sequences. Give one, such as {files[0].parent}.")
    parts = []
    for file, cells in zip(files, columns_in_names(files), strict=True):
        try:
            names = _label_names(file.parent)
            parts += [_rows(sequences, split, file, names) for split, sequences in _by_split(file, cells.get("split"))]
        except UserError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file} cannot be read as sequences: {cause}.\nIt should be {LAYOUTS}.") from error
    if not parts:
        raise UserError(f"{common_path(files)} holds no sequences. It should be {LAYOUTS}.")
    db.register("sequences", pa.concat_tables(parts))
    (tied,) = db.sql("SELECT count(*) - count(DISTINCT (entity, time)) FROM sequences").fetchall()[0]
    provenance.notes += [f"{tied:,} events have the time of another in their sequence, and join it"] * bool(tied)
    return PlainTable("FROM sequences", AS_GIVEN, provenance)


def _by_split(file: Path, named: str | None) -> Iterator[tuple[str | None, Any]]:
    """`named` is what the file's path tells. A lone file is split anew, unless it holds several splits."""
    content = read_pickle(file) if kind_of(file) in PICKLE else _json(file)
    if not isinstance(content, Mapping):
        yield named, content
        return
    filled = {key: part for key, part in content.items() if key in SPLIT_NAMES and part is not None and len(part)}
    if own := [key for key in filled if SPLIT_NAMES[key] == SPLIT_NAMES.get(named or "")]:
        yield named, filled[own[0]]
    else:
        yield from ((key if len(filled) > 1 else named, part) for key, part in filled.items())


def _rows(sequences: Any, split: str | None, file: Path, names: Mapping[int, str]) -> pa.Table:
    """One row an event."""
    entities, times, labels = [], [], []
    prefix = "-".join(dict.fromkeys(filter(None, [stem_of(file), split])))
    for number, sequence in enumerate(sequences):
        own_times, own_labels = _times_and_labels(sequence)
        if len(own_times) != len(own_labels) or not np.isfinite(np.array(own_times, float)).all():
            raise ValueError(f"sequence {number + 1} needs a finite time for each of its events")
        entities += [f"{prefix}-{number}"] * len(own_times)
        times += own_times
        labels += own_labels
    flat = [names.get(label, str(label)) for event in labels for label in event]
    lists = pa.ListArray.from_arrays(offsets_of(np.array(list(map(len, labels)), int)), pa.array(flat, pa.string()))
    cells = {"entity": pa.array(entities, pa.string()), "time": np.array(times, float), "label": lists}
    return pa.table(cells | {"split": pa.repeat(pa.scalar(split, pa.string()), len(times))})


def _times_and_labels(sequence: Any) -> tuple[list[float], list[list[int]]]:
    if isinstance(sequence, Mapping) and "events" not in sequence:
        return list(sequence["time_since_start"]), list(map(_types, sequence["type_event"]))
    events = sequence["events"] if isinstance(sequence, Mapping) else sequence
    if len(events) and "labels" in events[0]:
        return [event["time"] for event in events], [list(map(int, event["labels"])) for event in events]
    return [event["time_since_start"] for event in events], [_types(event["type_event"]) for event in events]


def _types(type_event: Any) -> list[int]:
    """EasyTPP has a type's number here, and the TCMBN authors a vector with a 1 for each label."""
    if not (vector := np.asarray(type_event)).ndim:
        return [int(type_event)]
    if (vector.flat[(held := np.flatnonzero(vector))] != 1).any():
        raise ValueError("a type_event is neither a number nor a vector of 0 and 1")
    return held.tolist()


def _label_names(folder: Path) -> dict[int, str]:
    """neuralTPPs keeps each number's code and each code's name beside the sequences."""
    paths = folder / "int_to_codes.json", folder / "codes_to_names.json"
    codes, names = (json.loads(read_text(path) if path.is_file() else "{}") for path in paths)
    uses = Counter(names.values())
    return {
        int(number): f"{names[code]} [{code}]" if uses[names.get(code)] > 1 else str(names.get(code, code))
        for number, code in codes.items()
    }


def _json(file: Path) -> Any:
    text = read_text(file).strip()
    return json.loads(text) if text.startswith("[") else [json.loads(line) for line in text.splitlines() if line]
