"""The simple rivals and their scores, against pandas."""

import numpy as np
import pandas as pd
import pytest

from streamkit.tables.splits import Split
from tcmbn_lightning import TCMBNPlus
from tcmbn_lightning.evaluation.comparison import compare
from tests.helpers import leavers, loaded_file, quiet_trainer


def test_a_horizons_rivals_and_recalls_equal_plain_counts():
    frame, model = leavers(), TCMBNPlus()
    quiet_trainer(max_epochs=1).fit(model, data := loaded_file(frame, horizon=14, as_of="2024-06-20", batch_size=None))
    found, ago = compare(model, data, Split.TEST), (pd.Timestamp("2024-06-20") - frame.time).dt.days
    ids = data.events.entities[found.entities].astype(int)

    def counts(fewest, most):
        rows = frame[ago.between(fewest, most)]
        return pd.crosstab(rows.entity, rows.label).reindex(index=ids, columns=data.schema.labels).fillna(0).to_numpy()

    common = found.forecasts["bestsellers"].labels[0].numpy()
    assert common == pytest.approx((counts(1, 14) > 0).mean(0), abs=0.02)
    age, prior = ago.groupby(frame.entity).max()[ids].to_numpy()[:, None] / 14, -np.log1p(-common)
    weighted = counts(1, 14) + counts(15, 42) / 2 + counts(43, 999) / 8
    exposure = age.clip(max=1) + (age - 1).clip(0, 2) / 2 + (age - 3).clip(0) / 8
    for name, (held, among) in {"own_rate": (counts(1, 999), age), "recent": (weighted, exposure)}.items():
        np.testing.assert_allclose(found.forecasts[name].labels, 1 - np.exp(-(held + prior) / (among + 1)), atol=1e-5)

    chances, came, new = found.forecasts["model"].labels.numpy(), counts(-13, 0) > 0, counts(1, 999) == 0
    for kind, among in {"new": new, "repeat": ~new}.items():
        best = np.argsort(np.where(among, -chances, 1), axis=1)[:, : found.suggestions]
        hits = np.take_along_axis(came & among, best, 1).sum(1).mean()
        assert found.scores["model"][f"{kind}_hits"] == pytest.approx(hits)
