"""What is TCMBNPlus's own, beyond the shared harness: its counts, its head's kernels, its averaging and its times."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.nn.functional import softplus

from streamkit.tables.splits import Split
from tcmbn_lightning import TCMBNPlus, fit
from tcmbn_lightning.callbacks.gap_scoring import baseline_errors
from tcmbn_lightning.data.windows import windows_of
from tcmbn_lightning.nn.averaging import AveragedAdamW
from tcmbn_lightning.nn.gaps import LogNormalMixture
from tcmbn_lightning.nn.kernels import counts
from tcmbn_lightning.nn.kernels.tilted import LogPartitions
from tests.helpers import label_events, loaded_file, quiet_trainer, small_table


def one_sequence(held, times):
    events, labels = np.nonzero(held)
    return loaded_file(pd.DataFrame({"entity": 0, "time": times[events], "label": labels}), split_by="test").events


def described(events, labels, window=10**5):
    windows = windows_of(events, Split.TEST, window)
    wanted = np.concatenate([np.arange(start + 1, stop) >= first for _, start, first, stop in windows])
    arrays = events.times, events.label_starts, events.label_ids
    return counts.describe(windows, wanted, *arrays, np.full(labels, 0.25, "f"), np.arange(labels) % 2, 2.0)


def random_sequence(length, seed):
    rng = np.random.default_rng(seed)
    held = rng.random((length, 4)) < [0.6, 0.3, 0.1, 0.01]
    held[~held.any(1), 0] = held[-1] = True
    return held, rng.exponential(2, length).cumsum()


def test_counts_equal_a_plain_count_of_the_past():
    held, times = random_sequence(90, 0)
    of_events, of_pairs, rows, labels = described(one_sequence(held, times), 4)
    assert sorted(zip(rows, labels, strict=True)) == list(zip(*np.nonzero(held[:-1].cumsum(0)), strict=True))
    for row, label, found in zip(rows, labels, of_pairs, strict=True):
        past, when = held[: row + 1], np.flatnonzero(held[: row + 1, label])
        for column, decay in enumerate([1, *counts.DECAYS]):
            share = (past[::-1, label] @ decay ** np.arange(row + 1.0) + 0.25) / (
                sum(decay ** np.arange(row + 1.0)) + 1
            )
            assert found[column] == pytest.approx(np.log(3 * share / (1 - share)) / 2, abs=1e-5)
        ages = np.arange(row)[::-1]
        weights = ((past[:-1] & past[-1]).sum(1) / (past[:-1] | past[-1]).sum(1)) ** 3 * 0.95**ages * (ages < 64)
        expected = {
            counts.NOW: past[-1, label],
            counts.RECENCY: 1 / (1 + row - when[-1]),
            counts.GROUP_SHARE: 2 * len(when) / past[:, label % 2 :: 2].sum(),
            7: row - 1 in when,
            8: row - 2 in when,
            11: np.log((times[row] - times[when[-1]]) / 2 + 0.01) / 4,
            17: np.log(np.diff(times[when]).mean() / 2 + 0.01) / 3 if len(when) > 1 else 0,
            19: 2 * weights @ (past[1:, label] - past[:, label].mean()) / (weights.sum() + 0.5),
        }
        assert found[list(expected)] == pytest.approx(np.array(list(expected.values()), float), abs=1e-5)
    assert of_events[1:, 3] == pytest.approx(np.log(np.diff(times[:-1]) / 2 + 1e-4) / 2, abs=1e-5)


@pytest.mark.parametrize("window", [2, 7, 256])
def test_counts_do_not_depend_on_the_window(window):
    events = one_sequence(*random_sequence(1500, 1))
    for whole, windowed in zip(described(events, 4), described(events, 4, window), strict=True):
        np.testing.assert_allclose(windowed, whole, atol=1e-6)


@given(st.integers(0, 99), st.integers(1, 38))
def test_counts_use_only_the_past(seed, seen):
    (held, times), (other, later) = random_sequence(40, seed), random_sequence(40, seed + 100)
    altered = np.vstack([held[:seen], other[seen:]]), np.r_[times[:seen], times[seen - 1] + later[seen:]]
    before, after = (described(one_sequence(*sequence), 4) for sequence in ((held, times), altered))
    assert np.array_equal(before[0][:seen], after[0][:seen])
    assert np.array_equal(before[1][before[2] < seen], after[1][after[2] < seen])


def test_under_a_split_in_time_later_events_change_no_weight():
    data, states = loaded_file(small_table(), split_by="time"), []
    events = data.events
    later = events.splits != Split.TRAIN
    label_ids = np.where(later[label_events(events)], (events.label_ids + 1) % 7, events.label_ids)
    for data.events in (events, replace(events, times=events.times * (1 + later), label_ids=label_ids)):
        torch.manual_seed(0)
        quiet_trainer(max_epochs=2).fit(model := TCMBNPlus(), data)
        states.append(model.state_dict())
    torch.testing.assert_close(*states, atol=0, rtol=0)


@pytest.mark.parametrize(("labels", "scale"), [(1, 1), (9, 3), (700, 40)])
def test_the_partition_kernel_equals_torch(labels, scale):
    tilts, logits = ((scale * torch.randn(rows, labels)).clamp(-20, 20).requires_grad_() for rows in (5, 3))
    ours, exact = LogPartitions.apply(tilts, logits), softplus(tilts.double()[:, None] + logits.double()).sum(-1)
    weights = torch.randn(5, 3)
    torch.testing.assert_close(ours, exact.float())
    gradients = (torch.autograd.grad((sums * weights).sum(), (tilts, logits)) for sums in (ours, exact))
    torch.testing.assert_close(*gradients)


def test_the_optimizer_steps_as_adamw_does_and_averages_those_steps():
    ours, plain = (torch.nn.Parameter(torch.ones(3)) for _ in range(2))
    optimizers, average = (AveragedAdamW([ours], 0.1), torch.optim.AdamW([plain], 0.1)), 0
    for step in range(1, 8):
        ours.grad = plain.grad = torch.randn(3)
        for optimizer in optimizers:
            optimizer.step()
        assert torch.equal(ours, plain)
        average += (plain.detach() - average) * 5 / (step + 4)
        optimizers[0].hold(average=True)
        torch.testing.assert_close(ours.detach(), average)


def test_a_resumed_run_ends_as_an_unbroken_one(lightning, table):
    command = "fit", "--config", "events", "--data.path", table, "--trainer.max_epochs"
    whole, first = lightning(*command, 4), lightning(*command, 2)
    assert lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--trainer.max_epochs", 4).scores == whole.scores


def test_the_gap_mixture_equals_scipys():
    mixture = LogNormalMixture(torch.randn(1, 3).log_softmax(1), 4 * torch.randn(1, 3), torch.rand(1, 3) + 0.1)
    weights, centres, widths = (part[0].double().numpy() for part in mixture)
    exact = stats.lognorm(widths, scale=np.exp(centres))

    def cdf(gaps):
        return exact.cdf(np.asarray(gaps, float)[:, None]) @ np.exp(weights)

    assert cdf(mixture.quantiles()[0]) == pytest.approx([0.1, 0.5, 0.9], abs=1e-4)
    median = mixture.quantiles([0.5])[0]
    assert mixture.log_prob(median).exp().item() == pytest.approx(exact.pdf(median.item()) @ np.exp(weights), rel=1e-4)
    assert stats.kstest(LogNormalMixture(*(part.expand(5000, 3) for part in mixture)).sample(), cdf).pvalue > 0.01


def test_the_time_baselines_use_only_earlier_gaps():
    events = loaded_file(pd.DataFrame({"entity": 0, "time": [0, 1, 4, 14], "label": "x"}), split_by="test").events
    errors = baseline_errors(events, Split.TEST, 2.0)
    assert (errors["time_mae"], errors["global_time_mae"]) == pytest.approx(((1 + 2 + 8) / 3, (1 + 1 + 8) / 3))


def test_a_gap_that_follows_from_the_label_is_learned_in_the_tables_unit():
    rng = np.random.default_rng(0)
    slow = rng.random((200, 12)) < 0.5
    times = np.cumsum(np.where(np.roll(slow, 1, 1), 300, 20) * rng.lognormal(0, 0.2, slow.shape), 1)
    frame = pd.DataFrame({"entity": np.arange(200).repeat(12), "time": times.ravel(), "label": slow.ravel()})
    predictor = fit(frame, max_epochs=8, verbose=False, model=TCMBNPlus(patience=8))
    assert predictor.scores["test/time_log_error"] < predictor.scores["baseline/time_log_error"] / 3
    assert predictor.scores["test/time_coverage80"] > 0.75
    expected = predictor.predict(frame, top_k=1).astype({"entity": int}).sort_values("entity").expected_time
    assert np.median((expected - times[:, -1]) / np.where(slow[:, -1], 300, 20)) == pytest.approx(1, abs=0.15)


def test_thousands_of_labels_train_and_beat_chance():
    rng = np.random.default_rng(0)
    entity, time = np.divmod(np.arange(1500), 5)
    labels = [(entity * 17 + rng.integers(17, size=1500)) % 5000 for _ in range(6)]
    predictor = fit(
        pd.DataFrame({"entity": entity, "time": time, "label": np.transpose(labels).tolist()}),
        max_epochs=1,
        verbose=False,
    )
    assert len(predictor.labels) > 4000
    assert predictor.scores["test/recall_at_10"] > 0.3
