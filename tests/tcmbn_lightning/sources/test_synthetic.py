import itertools
import pickle
import sys
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare, ks_2samp

from streamkit.tables.splits import Split
from tcmbn_lightning import SyntheticData
from tcmbn_lightning.sources.synthetic import generate
from tests.helpers import loaded_file
from tests.tcmbn_lightning.sources.helpers import assert_holds

loaded_synthetic = partial(loaded_file, source=SyntheticData)
PROCESSES = ["poisson", "hawkes"]


def authors_rows(folder):
    rows = [
        (f"{split}-{number}", event["time_since_start"], str(label))
        for split in ("train", "dev", "test")
        for number, sequence in enumerate(pickle.loads((folder / f"{split}.pkl").read_bytes())[split])
        for event in sequence
        for label in np.flatnonzero(event["type_event"])
    ]
    return pd.DataFrame(rows, columns=["entity", "time", "label"])


def by_sequence(rows):
    """Figures that are independent from one sequence to the next."""
    sequences, gaps = rows.groupby("entity"), rows.drop_duplicates(["entity", "time"]).groupby("entity").time.diff()
    lengths = sequences.time.nunique()
    shares = pd.crosstab(rows.entity, rows.label).div(lengths, axis=0)
    return shares.assign(length=lengths, size=sequences.size() / lengths, short=(gaps < 1).groupby(rows.entity).mean())


@pytest.mark.slow
def test_the_second_event_follows_algorithm_1_by_enumeration():
    rows = generate("poisson", seed=0, sequences=40_000)
    rows = rows.assign(position=rows.groupby("entity").time.rank("dense"), bit=2 ** rows.label.astype(int))
    sets = rows[rows.position <= 2].pivot_table("bit", "entity", "position", "sum")
    seen, expected = Counter(zip(sets[1], sets[2], strict=True)), {}
    for first, second in itertools.product(range(1, 32), repeat=2):
        held, wanted = ((bits >> np.arange(5)) & 1 for bits in (first, second))
        chances = np.where(held, 1 / np.maximum(np.repeat([held[:2].sum(), held[2:].sum()], [2, 3]), 1), 0.5)
        expected[first, second] = np.where(wanted, chances, 1 - chances).prod() / (1 - (1 - chances).prod()) / 31
    possible = [pair for pair, chance in expected.items() if chance]
    assert chisquare([seen[pair] for pair in possible], [len(sets) * expected[pair] for pair in possible]).pvalue > 0.01


@pytest.mark.parametrize(("process", "length"), [("poisson", 20), ("hawkes", 20 / 0.9)])
def test_a_generated_set_is_seeded_and_has_its_rate_groups_and_split(process, length):
    data = loaded_synthetic(None, process=process, q=1)
    assert data.events.lengths.mean() == pytest.approx(length, abs=0.5)
    assert (data.edition, data.schema.q) == (f"{process[0]}m-generated-1", {"first": 1, "second": 1})
    assert np.bincount(data.events.splits[data.events.starts[:-1]]).tolist() == [600, 200, 200]
    assert generate(process, 1, 20).equals(generate(process, 1, 20))
    assert not generate(process, 1, 20).equals(generate(process, 2, 20))


@pytest.mark.parametrize("process", PROCESSES)
def test_the_authors_sets_load_whole_and_the_generator_has_their_statistics(real_data, process):
    theirs = []
    for replicate in range(1, 6):
        rows = authors_rows(real_data(f"pm_hm/{process}_mbn/split_{replicate}"))
        data = loaded_synthetic(real_data("pm_hm"), process=process, replicate=replicate)
        assert_holds(data, rows)
        assert data.schema.groups == ["first"] * 2 + ["second"] * 3
        tested = data.events.entities[data.events.splits[data.events.starts[:-1]] == Split.TEST]
        assert sorted(tested) == sorted(f"test-{number}" for number in range(200))
        theirs.append(by_sequence(rows))
    ours, theirs = by_sequence(generate(process, seed=0, sequences=5000)), pd.concat(theirs)
    assert min(ks_2samp(ours[figure], theirs[figure], method="asymp").pvalue for figure in ours) > 0.001


def test_without_tick_only_generating_hm_is_refused(lightning, monkeypatch):
    monkeypatch.setitem(sys.modules, "tick.hawkes", None)
    assert "lightning download pm_hm" in lightning("fit", "--config=tcmbn_hm").err
    assert lightning("fit", "--config=tcmbn_pm", "--trainer.max_steps=1").status == 0
