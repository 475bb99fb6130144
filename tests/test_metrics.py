import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, hamming_loss, precision_recall_fscore_support, roc_auc_score

from tcmbn_lightning.data.batches import Batch
from tcmbn_lightning.metrics import NextEventScores, label_scores
from tcmbn_lightning.nn.frequency import PersonalFrequency


@given(seed=st.integers(0, 999), digits=st.sampled_from([0, 1, 2, 7]), step=st.integers(0, 99))
def test_scores_equal_scikit_learns_with_ties_and_one_class_labels(seed, digits, step):
    rng, threshold = np.random.default_rng(seed), step / 100
    p = rng.random((60, 6)).round(digits).astype(np.float32)
    y = rng.random(p.shape) < 0.1 + p / 2
    y[:, 0], y[:, 1] = False, True
    scores, decided = label_scores(p, y, nll=0.0), p.astype(float) > threshold

    assert scores.summary(threshold) == pytest.approx(
        {
            "auc": roc_auc_score(y[:, 2:], p[:, 2:], average="weighted"),
            "f1": f1_score(y, decided, average="weighted", zero_division=0),
            "hamming": hamming_loss(y, decided),
            "nll": 0,
        }
    )
    by_label = scores.by_label(threshold)
    expected = precision_recall_fscore_support(y, decided, zero_division=0)
    np.testing.assert_allclose([by_label["precision"], by_label["recall"], by_label["f1"], scores.support], expected)
    np.testing.assert_allclose(by_label["auc"], [np.nan, np.nan, *roc_auc_score(y[:, 2:], p[:, 2:], average=None)])


def test_no_label_with_two_classes_has_no_auc():
    assert math.isnan(label_scores(np.full((3, 2), 0.5), np.ones((3, 2), bool), 0.0).summary(0.3)["auc"])


def test_batches_pool_to_the_whole():
    p, y, log_prob = torch.rand(50, 4), torch.rand(50, 4).round(), -torch.rand(50)
    metric = NextEventScores()
    for rows in (slice(0, 7), slice(7, 7), slice(7, 50)):
        metric.update(p[rows], y[rows], log_prob[rows])
    whole = label_scores(p.numpy(), y.bool().numpy(), -log_prob.mean().item())
    assert metric.compute().summary(0.4) == pytest.approx(whole.summary(0.4))


def test_personal_frequency_counts_each_entitys_own_past():
    labels = torch.tensor([[1.0, 0], [1, 1], [0, 1]])
    batch = Batch(torch.zeros(3), labels, np.array([0, 2, 3]), labels, None, np.zeros(2, int), np.zeros((2, 2), "f"))
    found = PersonalFrequency(torch.tensor([0.5, 0.1]))(batch)
    torch.testing.assert_close(found, torch.tensor([[2.5 / 4, 0.3 / 4], [3.5 / 5, 1.3 / 5], [1.5 / 4, 1.3 / 4]]))
