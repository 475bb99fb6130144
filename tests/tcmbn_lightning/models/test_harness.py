"""What every event model must do. A new model joins by a line in MODELS."""

import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import seed_everything
from lightning_utilities import apply_to_collection
from sklearn.metrics import f1_score, hamming_loss, roc_auc_score

from streamkit.tables.splits import Split
from tcmbn_lightning import (
    GRUATTN,
    GRUCP,
    GRULNM,
    GRURMTPP,
    RNNCMBN,
    TCMBN,
    GlobalFrequencyModel,
    PersonalFrequencyModel,
    TCMBNPlus,
    TransformerLG,
)
from tcmbn_lightning.data.examples import predicting
from tcmbn_lightning.features.batch import Batch
from tests.helpers import all_sets, label_events, loaded, quiet_trainer, small_table, whole_batch

MODELS = {
    "tcmbn": partial(TCMBN, components=4, knowledge_weight=0.01),
    "tcmbn-deep": partial(TCMBN, components=3, layers=2, heads=3, d_k=8, d_v=5),
    "tcmbn-plus": TCMBNPlus,
    "rnn-cmbn": partial(RNNCMBN, width=16, components=4, knowledge_weight=0.01, learning_rate=0.01),
    "transformer-lg": partial(TransformerLG, knowledge_weight=0.01),
}
# These see the next event's time, and give no distribution.
POINT_PROCESSES = {
    model.__name__.lower(): partial(model, width=16, learning_rate=rate)
    for model, rate in {GRUCP: 0.05, GRURMTPP: 0.05, GRULNM: 0.05, GRUATTN: 0.02}.items()
}
# These have nothing to learn.
COUNTING = {"personal": PersonalFrequencyModel, "global": GlobalFrequencyModel}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def over(models):
    return pytest.mark.parametrize("make_model", models.values(), ids=models)


every_model = over(MODELS | POINT_PROCESSES | COUNTING)
learning_models, distributions = over(MODELS | POINT_PROCESSES), over(MODELS | COUNTING)


def trained(make_model, frame, epochs=2, seed=0, **settings):
    seed_everything(seed, verbose=False)
    model, data, trainer = make_model(), loaded(frame, shared_clock=False), quiet_trainer(max_epochs=epochs, **settings)
    trainer.fit(model, data)
    return model.eval(), data, trainer


def scores_on_test(model, data, trainer):
    return {name: score for name, score in trainer.test(model, data, verbose=False)[0].items() if not np.isnan(score)}


def batch_of(data, examples=None, events=None):
    return whole_batch(events or data.events, examples or data.dataset.examples(Split.TEST), data.schema)


def by_entity(data):
    examples = data.dataset.examples(Split.TEST)
    return [examples.take(examples.entities == entity) for entity in np.unique(examples.entities)]


@torch.no_grad()
def predictions(model, batch):
    return model.validation_step(batch, 0)["probabilities"]


@torch.no_grad()
@distributions
def test_distribution_equals_enumeration(make_model):
    with torch.enable_grad():
        model, data, _ = trained(make_model, small_table())
    batch = batch_of(data)
    distribution, sets = model(batch), all_sets(len(data.schema.labels))
    chances = distribution.log_prob(sets[:, None]).exp().T
    mean = chances @ sets
    second_moment = torch.einsum("es,si,sj->eij", chances, sets, sets)

    torch.testing.assert_close(chances.sum(1), torch.ones(len(chances)))
    torch.testing.assert_close(distribution.mean, mean)
    torch.testing.assert_close(distribution.covariance, second_moment - mean[:, :, None] * mean[:, None])
    scored = model.validation_step(batch, 0)
    torch.testing.assert_close(scored["probabilities"], mean)
    torch.testing.assert_close(scored["log_prob"], distribution.log_prob(batch.targets), atol=1e-4, rtol=1e-5)


@every_model
def test_reported_scores_equal_scikit_learns(make_model):
    frame = small_table()
    always = frame[["entity", "time"]].drop_duplicates().assign(label="always")
    model, data, trainer = trained(make_model, pd.concat([frame, always]))
    (validation,), (test,) = data.val_dataloader(), data.test_dataloader()
    p_val, p = (predictions(model, batch).numpy().astype(float) for batch in (validation, test))
    y = test.targets.numpy()
    threshold = np.argmax([f1_score(validation.targets, p_val > t / 100, average="weighted") for t in range(100)]) / 100
    ranked = y.min(0) < y.max(0)

    expected = {
        "test/auc": roc_auc_score(y[:, ranked], p[:, ranked], average="weighted"),
        "test/f1": f1_score(y, p > threshold, average="weighted"),
        "test/hamming": hamming_loss(y, p > threshold),
        "test/nll": np.nan if model.sees_next_time else -model(test).log_prob(test.targets).mean().item(),
        "test/threshold": threshold,
        "test/labels_without_auc": 1,
    }
    reported = scores_on_test(model, data, trainer)
    assert {name: reported.get(name, np.nan) for name in expected} == pytest.approx(expected, abs=1e-5, nan_ok=True)


@every_model
def test_prediction_ignores_later_events(make_model):
    model, data, _ = trained(make_model, small_table())
    events, examples = data.events, max(by_entity(data), key=lambda own: own.size)
    whole = predictions(model, batch_of(data, examples))
    for seen in range(1, len(whole)):
        later = np.arange(len(events.times)) >= examples.latest[seen]
        label_ids = np.where(later[label_events(events)], (events.label_ids + 1) % 7, events.label_ids)
        altered = replace(events, times=events.times + 50 * later * (not model.sees_next_time), label_ids=label_ids)
        after_change = predictions(model, batch_of(data, predicting(altered, examples.until), altered))
        after_cut = predictions(model, batch_of(data, examples.take(np.arange(seen))))

        torch.testing.assert_close(after_change[:seen], whole[:seen])
        torch.testing.assert_close(after_cut, whole[:seen])
        assert torch.allclose(after_change[seen:], whole[seen:]) == (make_model is GlobalFrequencyModel)


@every_model
def test_prediction_ignores_batch_neighbours(make_model):
    model, data, _ = trained(make_model, small_table())
    alone = [predictions(model, batch_of(data, own)) for own in by_entity(data)]
    torch.testing.assert_close(predictions(model, batch_of(data)), torch.cat(alone))


@every_model
def test_training_never_sees_the_test_split(make_model):
    frame = small_table().assign(split=lambda rows: np.where(rows.entity < 45, "train", "test"))
    altered = frame.assign(time=np.where(frame.split == "test", frame.time**2, frame.time))
    altered = altered[(altered.split == "train") | (altered.group == "action")]
    first, second = (trained(make_model, rows)[0] for rows in (frame, altered))
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert first.threshold == second.threshold


@every_model
def test_pure_noise_scores_one_half(make_model):
    entity, time, label = np.nonzero(np.random.default_rng(0).random((400, 30, 6)) < 0.45)
    scores = scores_on_test(*trained(make_model, pd.DataFrame({"entity": entity, "time": time, "label": label}), 3))
    assert scores["test/auc"] == pytest.approx(0.5, abs=0.02)


@learning_models
def test_learns_a_rule_that_counting_cannot(make_model):
    entity, time = np.divmod(np.arange(1500), 10)
    scores = scores_on_test(
        *trained(make_model, pd.DataFrame({"entity": entity, "time": time, "label": (entity + time) % 5}), 8)
    )
    assert scores["test/auc"] > 0.99 > 0.6 > scores["baseline/auc"]


@learning_models
def test_one_seed_gives_one_result(make_model):
    first, again, other = (scores_on_test(*trained(make_model, small_table(), seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "respell",
    [lambda days: days - days.groupby(small_table().entity).transform("min"), lambda days: 1.7e9 + 86_400 * days],
    ids=["from time 0", "Unix seconds"],
)
@every_model
def test_the_origin_and_unit_of_time_change_nothing(make_model, respell):
    frame = small_table()
    expected = scores_on_test(*trained(make_model, frame))
    assert scores_on_test(*trained(make_model, frame.assign(time=respell(frame.time)))) == pytest.approx(
        expected, abs=1e-3
    )


@pytest.mark.parametrize("device", DEVICES)
@learning_models
def test_extreme_logits_give_a_finite_loss_and_gradient(make_model, device):
    model, data, _ = trained(make_model, small_table(), epochs=1)
    model.zero_grad()
    for parameter in model.to(device).head.parameters():
        parameter.data *= 1000
    loss = model.training_step(batch_of(data).to(torch.device(device)), 0)
    loss.backward()
    assert 1e3 < loss < torch.inf
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("device", DEVICES)
@learning_models
def test_loss_and_gradient_equal_those_in_float64(make_model, device):
    model, data, _ = trained(make_model, small_table())
    model.zero_grad()
    exact, batch = copy.deepcopy(model).double(), batch_of(data)
    loss = model.to(device).training_step(batch.to(torch.device(device)), 0)
    doubled = Batch(
        **apply_to_collection(vars(batch_of(data)), torch.Tensor, lambda t: t.double() if t.is_floating_point() else t)
    )
    exact_loss = exact.training_step(doubled, 0)
    loss.backward()
    exact_loss.backward()
    assert loss.item() == pytest.approx(exact_loss.item(), rel=1e-5)
    for (name, ours), theirs in zip(model.named_parameters(), exact.parameters(), strict=True):
        torch.testing.assert_close(ours.grad.cpu().double(), theirs.grad, atol=2e-4, rtol=1e-3, msg=name)


@every_model
def test_trains_in_mixed_precision(make_model):
    full, mixed = (scores_on_test(*trained(make_model, small_table(), precision=p)) for p in ("32-true", "bf16-mixed"))
    score = "test/nll" if "test/nll" in full else "test/auc"
    assert mixed[score] == pytest.approx(full[score], rel=0.05)


@every_model
def test_a_reloaded_model_predicts_the_same(make_model):
    model, data, trainer = trained(make_model, small_table())
    trainer.save_checkpoint("model.ckpt")
    reloaded = type(model).load_from_checkpoint("model.ckpt", weights_only=True).eval()
    assert (reloaded.schema, reloaded.threshold) == (model.schema, model.threshold)
    assert torch.equal(predictions(reloaded, batch_of(data)), predictions(model, batch_of(data)))
