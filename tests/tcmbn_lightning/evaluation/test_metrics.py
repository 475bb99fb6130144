import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import f1_score, hamming_loss, ndcg_score, precision_recall_fscore_support, roc_auc_score

from streamkit.tables.splits import Split
from tcmbn_lightning.evaluation.metrics import NextEventScores, label_scores
from tcmbn_lightning.nn.frequency import PersonalFrequency
from tests.helpers import loaded_file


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


@given(seed=st.integers(0, 999), digits=st.sampled_from([1, 2, 9]), labels=st.sampled_from([4, 600]))
@settings(max_examples=6)
def test_bins_change_only_the_auc_and_that_by_little(seed, digits, labels):
    generator = torch.Generator().manual_seed(seed)
    p = (torch.rand(1000, labels, generator=generator) ** 3).round(decimals=digits)
    y, metrics = p.bernoulli(generator=generator), (NextEventScores(), NextEventScores(labels))
    y[:, 0] = 0
    for metric in metrics:
        for part in torch.arange(1000).split(300):
            metric.update(p[part], y[part], -p[part, 0])
    exact, binned = (metric.compute() for metric in metrics)
    np.testing.assert_array_equal([binned.predicted, binned.correct], [exact.predicted, exact.correct])
    np.testing.assert_allclose(binned.auc, exact.auc, atol=5e-4)
    assert binned.summary(0.3) == pytest.approx(exact.summary(0.3), abs=1e-4)


def test_no_label_with_two_classes_has_no_auc():
    assert math.isnan(label_scores(np.full((3, 2), 0.5), np.ones((3, 2), bool), 0.0).summary(0.3)["auc"])


def test_batches_pool_to_the_whole():
    p, y, log_prob = torch.rand(50, 4), torch.rand(50, 4).round(), -torch.rand(50)
    metric = NextEventScores()
    for rows in (slice(0, 7), slice(7, 7), slice(7, 50)):
        metric.update(p[rows], y[rows], log_prob[rows])
    whole = label_scores(p.numpy(), y.bool().numpy(), -log_prob.mean().item())
    assert replace(metric.compute(), pooled={}).summary(0.4) == pytest.approx(whole.summary(0.4))


def test_ranking_and_calibration_equal_scikit_learns():
    p = torch.rand(300, 12) * torch.tensor([1.0] * 11 + [0.1])
    y, metric = (p**2).bernoulli(), NextEventScores()
    for part in torch.arange(300).split(70):
        metric.update(p[part], y[part], torch.zeros(len(part)))
    scores, p, y = metric.compute(), p.double().numpy(), y.numpy()
    came, expected = calibration_curve(y.ravel(), p.ravel(), n_bins=20)
    figures, held = {"calibration_error": np.abs(came - expected) @ np.histogram(p, 20, (0, 1))[0] / p.size}, y.any(1)
    for k in (5, 10):
        recalls = [row[np.argsort(-own)[:k]].sum() / row.sum() for row, own in zip(y[held], p[held], strict=True)]
        figures |= {f"ndcg_at_{k}": ndcg_score(y[held], p[held], k=k), f"recall_at_{k}": np.mean(recalls)}
    assert scores.pooled == pytest.approx(figures, abs=1e-5)


def test_personal_frequency_counts_each_entitys_own_past():
    rows = [("a", 0, "x"), ("a", 1, "x"), ("a", 1, "y"), ("a", 2, "x"), ("b", 0, "y"), ("b", 1, "x")]
    data = loaded_file(pd.DataFrame(rows, columns=["entity", "time", "label"]), split_by="test")
    _, batch = next(data.batches(Split.TEST).in_order())
    found = PersonalFrequency(torch.tensor([0.5, 0.1]))(batch.counts)
    torch.testing.assert_close(found, torch.tensor([[2.5 / 4, 0.3 / 4], [3.5 / 5, 1.3 / 5], [1.5 / 4, 1.3 / 4]]))
