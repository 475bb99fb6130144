"""The model beside the simple rivals, on the same examples: a whole split, or a sample of a large one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn.functional import pad

from streamkit.arrays import Floats, Floats32, Indices
from streamkit.report.resampling import FEWEST_UNITS
from streamkit.tables.splits import Split
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.evaluation.metrics import label_scores, log_losses
from tcmbn_lightning.evaluation.rivals import RIVALS, Forecast, came_and_before, rival_forecasts
from tcmbn_lightning.evaluation.totals import amount_scales
from tcmbn_lightning.features.batches import windows_of
from tcmbn_lightning.models.base import EventModel, expected_amounts

MOST_CELLS, FEWEST_EXAMPLES, RANK, MOST_FEATURES = 2**21, 1000, 10, 50
MODEL, CAME, AS_BEFORE = "model", "came", "as_before"


@dataclass(frozen=True)
class Comparison:
    forecasts: dict[str, Forecast]
    """The model's and the rivals'."""
    targets: Tensor
    new: Tensor
    """Both [examples, labels]: what came, and what the entity had never had."""
    came: Tensor
    entities: Indices
    share: float
    """Of the split's examples."""
    amounts: dict[str, Floats32] = field(default_factory=dict)
    """[examples, labels]: what came, what the model expected, and what came the time before."""
    without: dict[tuple[str, str], Forecast] = field(default_factory=dict)
    """The model's, where each feature is a gap."""
    weights: Tensor | float = 1.0
    """How many labels each cell stands for."""
    scored: int | None = None
    """So many of the first columns are one label each, and get the scores that are by label."""

    @property
    def suggestions(self) -> int:
        """How many labels a person would look at: ten, or a quarter of few."""
        return min(RANK, math.ceil(self.targets.shape[1] / 4))

    @cached_property
    def terms(self) -> dict[str, dict[str, Floats]]:
        """For each forecast and score, what each example adds to the mean, or NaN where it has no part in it."""
        return {name: self._terms(own) for name, own in self.forecasts.items()}

    @cached_property
    def scores(self) -> dict[str, dict[str, float]]:
        scores = {}
        for name, own in self.forecasts.items():
            scores[name] = {score: _mean(terms) for score, terms in self.terms[name].items()}
            scores[name] |= {"auc": _auc(own.labels[:, : self.scored], self.targets[:, : self.scored])}
            scores[name] |= {} if own.active is None else {"active_auc": _auc(own.active[:, None], self.came[:, None])}
        return scores

    @cached_property
    def amount_errors(self) -> dict[str, dict[str, float]]:
        """The RMSE of the sums for each label, and for each example."""
        errors = {
            name: np.nan_to_num(own - self.amounts[CAME]).astype(float)
            for name, own in self.amounts.items()
            if name != CAME
        }
        return {
            name: {
                f"amount_rmse_by_{by}": math.sqrt(np.square(sums).mean())
                for by, sums in {"label": own[:, : self.scored].sum(0), "entity": own.sum(1)}.items()
            }
            for name, own in errors.items()
        }

    def losses_without(self, feature: tuple[str, str]) -> dict[str, Floats]:
        """How much each example's log losses rise."""
        own, whole = self.without[feature], self.terms[MODEL]
        losses = {"log_loss": (log_losses(own.labels, self.targets) * self.weights).sum(1)}
        losses |= {} if own.active is None else {"active_log_loss": log_losses(own.active, self.came)}
        return {name: found.double().numpy() - whole[name] for name, found in losses.items()}

    def best_rival(self, score: str) -> str:
        sign = -1 if "loss" in score else 1
        return max(RIVALS, key=lambda name: sign * self.scores[name][score])

    def figures(self) -> dict[str, float]:
        figures = {f"{name}/{score}": own for name, scores in self.scores.items() for score, own in scores.items()}
        figures |= {
            f"{name}/{score}": own for name, scores in self.amount_errors.items() for score, own in scores.items()
        }
        for feature in self.without:
            figures[f"gain_from/{'.'.join(feature)}"] = float(self.losses_without(feature)["log_loss"].mean())
        figures |= {"examples": len(self.entities), "suggestions": self.suggestions}
        return {f"compared/{name}": own for name, own in figures.items()}

    def hits(self, chances: Tensor, deepest: int, among: Tensor | None = None) -> Tensor:
        """[examples, ranks]: whether the label at each came."""
        ranked = (chances if among is None else chances.where(among, -1)).topk(min(deepest, chances.shape[1])).indices
        return (self.targets if among is None else self.targets & among).gather(1, ranked)

    def _terms(self, forecast: Forecast) -> dict[str, Floats]:
        chances, terms = forecast.labels, {}
        losses = log_losses(chances, self.targets) * self.weights
        for prefix, among in {"": None, "new_": self.new, "repeat_": ~self.new}.items():
            hits, wanted = self.hits(chances, RANK, among), self.targets if among is None else self.targets & among
            terms[f"{prefix}recall_at_{RANK}"] = hits.sum(1) / wanted.sum(1)
            terms[f"{prefix}log_loss"] = (losses if among is None else losses * among).sum(1)
            terms[f"{prefix}hits"] = hits[:, : self.suggestions].sum(1)
        terms["labels_expected"] = (chances * self.weights).sum(1)
        if forecast.active is not None:
            terms |= {"active_log_loss": log_losses(forecast.active, self.came), "active_expected": forecast.active}
        return {name: own.double().numpy() for name, own in terms.items()}


@torch.no_grad()
def compare(model: EventModel, data: EventsData, split: Split, with_features: bool = True) -> Comparison:
    whole, inputs = data.batches(split).examples, model.eval().schema.inputs
    examples, parts, amounts = _sample(data, whole), [], []
    # The rivals have the trends, whether or not the model reads them.
    batches = data.batches_of(examples, split, "counts", "trends")
    with threadpool_limits(1):
        scales = amount_scales(model, data.events, whole.as_of[0])
        for own, batch in batches.in_order():
            outputs = model.validation_step(batch.to(model.device), 0)
            weights = batch.columns.weights if batch.columns else torch.ones(own.size, 1)
            if (expected := expected_amounts(outputs)) is not None:
                scaled = scales.applied(expected.cpu(), data.events.entities[own.entities], batch.columns)
                amounts.append((*came_and_before(batches, own, batch), scaled * weights))
            rivals = {
                name: one._replace(labels=one.labels * (weights > 0))
                for name, one in rival_forecasts(batches, own, batch).items()
            }
            facts = (
                batch.targets > 0,
                batch.counts.labels.dense() == 0,
                weights,
                torch.from_numpy(own.until > own.latest),
            )
            parts.append(({MODEL: _forecast(outputs), **rivals}, *facts))
        found, *facts_by_chunk, came = zip(*parts, strict=True)
        forecasts = {name: _joined([own[name] for own in found]) for name in found[0]}
        targets, new, weights = map(_stacked, facts_by_chunk)
        sums = {
            name: _stacked(own).numpy()
            for name, own in zip((CAME, AS_BEFORE, MODEL), zip(*amounts, strict=True), strict=False)
        }
        features = (inputs.named() if inputs and with_features else [])[:MOST_FEATURES]
        without = {own: _without(model, data, examples, split, own) for own in features}
    share = examples.size / data.dataset.examples(split).size
    return Comparison(
        forecasts, targets, new, torch.cat(came), examples.entities, share, sums, without, weights, model.schema.scored
    )


def _forecast(outputs: dict[str, Any]) -> Forecast:
    return Forecast(outputs["probabilities"].float().cpu(), outputs["activity"] and outputs["activity"].active.cpu())


def _without(model: Any, data: EventsData, examples: Examples, split: Split, feature: tuple[str, str]) -> Forecast:
    schema = replace(model.schema, inputs=replace(model.schema.inputs, hidden=feature))
    model = model.rebuilt_for(schema) if feature[0] == "label" else model
    batches = data.batches_of(examples, split, schema=schema)
    return _joined([_forecast(model.validation_step(batch.to(model.device), 0)) for _, batch in batches.in_order()])


def _stacked(parts: Sequence[Tensor]) -> Tensor:
    """A large catalogue's batches differ in width."""
    width = max(own.shape[1] for own in parts)
    return torch.cat([pad(own, (0, width - own.shape[1])) for own in parts])


def _sample(data: EventsData, examples: Examples) -> Examples:
    """Some entities; or some windows, where the entities are few."""
    total, most = examples.size, max(MOST_CELLS // len(data.schema.labels), FEWEST_EXAMPLES)
    if total <= most:
        return examples
    owners = np.unique(examples.entities, return_inverse=True)[1]
    if owners.max() * most / total < FEWEST_UNITS:
        owners = windows_of(data.events, examples, data.window).bounds.searchsorted(np.arange(total), "right") - 1
    places = np.random.default_rng(0).permutation(owners.max() + 1)
    return examples.take(places[owners] <= len(places) * most / total)


def _joined(parts: list[Forecast]) -> Forecast:
    labels, active = zip(*parts, strict=True)
    return Forecast(_stacked(labels), None if active[0] is None else torch.cat(active))


def _mean(terms: Floats) -> float:
    counted = terms[~np.isnan(terms)]
    return float(counted.mean()) if len(counted) else math.nan


def _auc(chances: Tensor, targets: Tensor) -> float:
    return label_scores(chances.numpy(), targets.numpy(), math.nan).summary(math.nan)["auc"]
