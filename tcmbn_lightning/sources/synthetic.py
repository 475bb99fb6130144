"""The paper's synthetic sets PM and HM: Poisson or Hawkes times, with labels that reinforce themselves."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from duckdb import DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.find import common_path
from streamkit.tables.times import AS_GIVEN
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance
from tcmbn_lightning.sources.source import Reading, Source
from tcmbn_lightning.sources.tpp_formats import read_sequences

SEQUENCES, HORIZON, RATE = 1000, 100, 0.2
HAWKES_BRANCHING, HAWKES_DECAY = 0.1, 0.5
GROUPS = np.array(["first", "first", "second", "second", "second"])
SHORT_NAMES = {"poisson": "pm", "hawkes": "hm"}


def source(process: str, replicate: int) -> Source:
    files = "{poisson,hawkes}_mbn/split_N/{train,dev,test}.pkl"
    read, generated = partial(_read, process, str(replicate)), partial(_generated, process, replicate)
    return Source("pm_hm", files, read, generated, variant=f"{process} {replicate}")


def _read(
    process: str, replicate: str, db: DuckDBPyConnection, files: list[Path], reading: Reading
) -> PlainTable | None:
    sets = {
        (file.parent.parent.name.removesuffix("_mbn"), file.parent.name.removeprefix("split_")): file.parent
        for file in files
        if file.match("*_mbn/split_*/*.pkl")
    }
    if not sets:
        return None
    if len(sets) == 1 and reading.is_given:
        ((process, replicate),) = sets
    if (process, replicate) not in sets:
        raise UserError(f"{common_path(files)} has no {process}_mbn/split_{replicate}. Give another --data.replicate.")
    folder = sets[process, replicate]
    provenance = Provenance(f"{SHORT_NAMES.get(process, process)}-paper-{replicate}", str(folder))
    provenance.notes.append("These events were simulated by the paper's authors.")
    table = read_sequences(db, [file for file in files if file.parent == folder and file.suffix == ".pkl"], provenance)
    rows = f"SELECT * REPLACE (unnest(label) AS label) FROM ({table.query})"
    return replace(table, query=f"""SELECT *, {GROUPS.tolist()}[label::INT + 1] AS "group" FROM ({rows})""")


def _generated(process: str, replicate: int, db: DuckDBPyConnection) -> PlainTable:
    db.register("generated", generate(process, seed=replicate))
    note = "These events are simulated by the paper's Algorithm 1. For its own draws, run `lightning download pm_hm`."
    provenance = Provenance(f"{SHORT_NAMES[process]}-generated-{replicate}", "the generator", notes=[note])
    return PlainTable("FROM generated", AS_GIVEN, provenance)


def generate(process: str, seed: int, sequences: int = SEQUENCES) -> pd.DataFrame:
    """A plain events table."""
    rng = np.random.default_rng(seed)
    times = (_hawkes_times if process == "hawkes" else _poisson_times)(sequences, rng)
    lengths = np.array([len(own) for own in times])
    held = _labels(sequences, lengths.max(), rng)[np.arange(lengths.max()) < lengths[:, None]]
    events, labels = np.nonzero(held)
    entities = np.arange(sequences).repeat(lengths)[events].astype(str)
    cells = {"entity": entities, "time": np.concatenate(times)[events], "label": labels.astype(str)}
    return pd.DataFrame(cells | {"group": GROUPS[labels]})


def _poisson_times(sequences: int, rng: np.random.Generator) -> list[np.ndarray]:
    return [np.sort(rng.uniform(0, HORIZON, count)) for count in rng.poisson(RATE * HORIZON, sequences)]


def _hawkes_times(sequences: int, rng: np.random.Generator) -> list[np.ndarray]:
    try:
        from tick.hawkes import SimuHawkesExpKernels  # It takes seconds to import.
    except ImportError as error:
        raise UserError(
            "Generating HM needs the package tick, which has no build for this machine or is not installed.\n"
            "Run `lightning download pm_hm` for the paper's own sets."
        ) from error

    times = []
    for seed in rng.integers(1, 2**31 - 1, sequences).tolist():
        hawkes = SimuHawkesExpKernels([[HAWKES_BRANCHING]], HAWKES_DECAY, [RATE], HORIZON, seed=seed, verbose=False)
        hawkes.simulate()
        times.append(hawkes.timestamps[0].copy())
    return times


def chances_after(counts: np.ndarray) -> np.ndarray:
    """A label's chance is its share of its group so far, or ½ until it occurs."""
    return np.where(counts > 0, counts / np.maximum(counts @ (GROUPS[:, None] == GROUPS), 1), 0.5)


def _labels(sequences: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """[sequences, length, labels]"""
    held, counts = np.zeros((sequences, length, len(GROUPS)), bool), np.zeros((sequences, len(GROUPS)))
    for event in held.swapaxes(0, 1):
        chances = chances_after(counts)
        while (empty := ~event.any(axis=1)).any():
            event[empty] = rng.random(chances[empty].shape) < chances[empty]
        counts += event
    return held
