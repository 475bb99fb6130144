from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from streamkit.tables.splits import Split
from tcmbn_lightning.features.amounts import AMOUNT_FEATURES
from tcmbn_lightning.features.described import DECAY, MOMENTS
from tcmbn_lightning.nn.effects import fitted_effects
from tests.helpers import loaded_file, whole_batch


def test_slots_and_amounts_equal_a_plain_count_of_the_past():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"entity": np.arange(240) // 20, "time": np.arange(240) % 20, "label": rng.choice(["a", "b"], 240)}
    )
    rows = rows.assign(store=rng.choice(["x", "y"], 240), price=rng.normal(size=240), units=rng.integers(1, 9, 240))
    data = loaded_file(rows, amount="units", features=["store", "price"], screen_features=False)
    examples, inputs = data.dataset.examples(Split.TEST), data.schema.inputs
    batch = whole_batch(data.events, examples, replace(data.schema, features=("counts", "habits")))
    knots, means = inputs.of_events.knots[-1], dict(zip("ab", inputs.amounts, strict=True))
    for n, (entity, now) in enumerate(zip(data.events.entities[examples.entities], examples.as_of, strict=True)):
        past = rows[(rows.entity == int(entity)) & (rows.time <= now)]
        late = past[::-1][:MOMENTS]
        stores = np.array([late.store == own for own in "xy"]).T
        prices = np.array([np.interp(late.price, knots, own) for own in np.eye(len(knots))]).T
        usual = np.average(prices, 0, DECAY ** np.arange(len(late)))
        expected = [[*stores[0], *prices[0]], [*stores.any(0), *prices[0]], [*stores.mean(0), *usual]]
        np.testing.assert_allclose(batch.described.of_events[n], expected, atol=1e-5)
        for pair in (batch.counts.labels.rows == n).nonzero()[:, 0]:
            ratios = past.units[past.label == (label := "ab"[batch.counts.labels.labels[pair]])] / means[label]
            found = batch.habits.of_pairs[pair, -len(AMOUNT_FEATURES) :][:2].tolist()
            assert found == pytest.approx(
                np.log([ratios.iloc[-1] ** 0.5, (ratios.sum() + 1) / (len(ratios) + 1)]), abs=1e-5
            )


def test_effects_recover_a_planted_ratio_and_ignore_noise():
    sex, noise = (torch.eye(2)[torch.randint(2, [4000])] for _ in range(2))
    chances = torch.tensor([[0.3, 0.3, 0.1, 0.2], [0.0, 0.1, 0.1, 0.2]])
    came = torch.bernoulli(sex @ chances)
    effects = fitted_effects(
        torch.cat([sex, noise], 1), torch.tensor([0, 0, 1, 1]), came, torch.ones_like(came), torch.ones(4)
    )
    ratios = (effects[1] - effects[0]).exp()
    assert ratios.tolist() == pytest.approx([0, 1 / 3, 1, 1], abs=0.1)
    assert (ratios[0] < 0.005, effects[2:].abs().max() < 0.03) == (True, True)
