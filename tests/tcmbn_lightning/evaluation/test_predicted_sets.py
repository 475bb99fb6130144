"""The `predicted` column, and its scores."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, precision_score, recall_score

from tcmbn_lightning import fit
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.evaluation.predicted_sets import predicted_sets
from tests.helpers import all_sets


def schema_of(groups, **q):
    return Schema(list(map(str, range(len(groups)))), groups, q, "days", 1.0)


@given(
    seed=st.integers(0, 999), labels=st.integers(1, 200), power=st.sampled_from([1, 8, 100]), digits=st.integers(1, 6)
)
def test_a_set_follows_the_probabilities_and_is_never_far_above_the_expected_size(seed, labels, power, digits):
    p = (torch.rand(20, labels, generator=torch.Generator().manual_seed(seed)) ** power).round(decimals=digits)
    chosen = predicted_sets(p, schema_of([None] * labels))
    in_order = chosen.gather(1, p.argsort(dim=1, descending=True, stable=True))
    assert torch.equal(in_order, torch.arange(labels) < chosen.sum(1, keepdim=True))
    assert ((chosen.sum(1) >= 1) & (chosen.sum(1) <= (1.5 * p.sum(1)).clamp(min=1))).all()


def test_its_expected_f1_is_near_the_best_of_all_sets():
    p, sets = torch.rand(100, 7) ** 2, all_sets(7)
    chances = torch.distributions.Bernoulli(p).log_prob(sets[:, None]).sum(2).exp()
    expected_f1 = (2 * sets @ sets.T / (sets.sum(1) + sets.sum(1)[:, None]).clamp(min=1)) @ chances
    chosen = (predicted_sets(p, schema_of([None] * 7)) * 2 ** torch.arange(6, -1, -1)).sum(1)
    assert expected_f1[chosen, torch.arange(100)].mean() > 0.98 * expected_f1.max(0).values.mean()


def test_a_group_gets_its_q_and_the_other_labels_may_get_none():
    p = torch.tensor([[0.1, 0.7, 0.05, 0.1, 0.2], [0.1, 0.2, 0.1, 0.1, 0.1]])
    chosen = predicted_sets(p, schema_of(["g", None, "g", None, "g"], g=2))
    assert chosen.int().tolist() == [[1, 1, 0, 0, 1], [1, 0, 1, 0, 0]]


def test_on_sparse_baskets_the_column_is_small_and_is_what_is_scored():
    rng, (entity, time) = np.random.default_rng(0), np.divmod(np.arange(800).repeat(3), 8)
    label = np.where(rng.random(2400) < 0.2, entity, rng.integers(150, size=2400))
    frame = pd.DataFrame({"entity": entity, "time": time, "label": label, "split": np.where(time < 7, "train", "test")})
    predictor = fit(frame, max_epochs=2, verbose=False)
    predicted = predictor.predict(frame[time < 7]).pivot(index="entity", columns="label", values="predicted")
    came = pd.crosstab(entity[time == 7], label[time == 7]).reindex(columns=predicted.columns, fill_value=0) > 0
    expected = {
        "test/predicted_f1": f1_score(came, predicted, average="samples"),
        "test/predicted_precision": precision_score(came, predicted, average="micro"),
        "test/predicted_recall": recall_score(came, predicted, average="micro"),
        "test/predicted_size": predicted.sum(axis=1).mean(),
        "test/actual_size": came.sum(axis=1).mean(),
    }
    assert {name: predictor.scores[name] for name in expected} == pytest.approx(expected)
    assert 1 <= expected["test/predicted_size"] < 1.6 * expected["test/actual_size"]
