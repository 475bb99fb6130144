from dataclasses import replace

import numpy as np
import pytest

from streamkit.tables.splits import Split
from tcmbn_lightning import TCMBNPlus
from tcmbn_lightning.features.habits import ENTITY_FEATURES, PAIR_FEATURES
from tcmbn_lightning.features.spans import ENTITY_SPANS, PAIR_SPANS
from tests.helpers import leavers, loaded_file


def test_the_counts_over_spans_equal_plain_ones():
    frame = leavers(80)
    data = loaded_file(frame, horizon=12, as_of="2024-06-20")
    data.use_labels_of(replace(data.schema, features=TCMBNPlus.features))
    ((examples, batch),) = data.batches(Split.TEST).in_order()
    ids, (rows, labels, *_) = data.events.entities[examples.entities].astype(int), batch.counts.labels
    pairs = list(zip(ids[rows], np.array(data.schema.labels)[labels], strict=True))
    of_entities = dict(zip(ENTITY_FEATURES + ENTITY_SPANS, batch.habits.of_entities.numpy().T, strict=True))
    of_pairs = dict(zip(PAIR_FEATURES + PAIR_SPANS, batch.habits.of_pairs.numpy().T, strict=True))
    past = frame.assign(ago=(np.datetime64("2024-06-20") - frame.time).dt.days).query("ago > 0")
    for name, days in {"quarter": 3, "one": 12, "three": 36}.items():
        late = past[past.ago <= days]
        held = late.groupby(["entity", "label"]).size().reindex(pairs, fill_value=0)
        visits = late.groupby("entity").time.nunique().reindex(ids, fill_value=0)
        assert np.expm1(of_pairs[f"in_{name}"]) == pytest.approx(held.to_numpy(), abs=1e-4)
        assert np.expm1(of_entities[f"events_in_{name}"] + (name == "three")) == pytest.approx(visits.values, abs=1e-4)
    silences = past.groupby("entity").ago.min()[ids].to_numpy() / 12
    assert np.exp(2 * of_entities["silence"]) - 0.01 == pytest.approx(silences, rel=1e-4)
