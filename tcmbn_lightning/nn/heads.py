"""Heads: from a history's embedding to a distribution over the next event's labels."""

from typing import Any

import torch
from torch import Tensor, nn

from streamkit.errors import UserError
from tcmbn_lightning.nn.em import EM_STEPS, PRIOR_EVENTS, fit_mixture
from tcmbn_lightning.nn.kernels.compiled import is_unchanged, kernels_apply, needs_gradient
from tcmbn_lightning.nn.kernels.head import CompiledLoss, log_prob_and_mean
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.nn.mixture import BernoulliMixture

MOST_WEIGHTS, RAREST = 2**28, 1e-6


def check_head_size(weights: int) -> None:
    if weights > MOST_WEIGHTS:
        raise UserError(
            f"The head would have {weights:,} weights, and the limit is {MOST_WEIGHTS:,}. "
            "Lower --model.components, or --data.max_labels."
        )


class Head(nn.Module):
    """`forward` maps the encoder's output to a distribution with `log_prob` and `mean`; the rest follows from it."""

    def score(self, history: Any, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' log-likelihood [events], and each label's probability [events, labels]."""
        distribution = self(history)
        return distribution.log_prob(targets), distribution.mean

    def loss(self, history: Any, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        """Eq. 11, summed over events."""
        distribution = self(history)
        loss = -distribution.log_prob(targets).sum()
        return loss + knowledge(distribution.mean).sum() if len(knowledge.q) else loss


class MixtureHead(Head):
    """The conditional mixture of Bernoulli network: one two-layer network for π and one for μ (Eq. 5-7)."""

    def __init__(self, d_model: int, labels: int, components: int) -> None:
        super().__init__()
        check_head_size(d_model * components * labels)
        self.both_first_layers = nn.Linear(d_model, 2 * d_model)
        self.to_weights = nn.Linear(d_model, components)
        self.to_means = nn.Linear(d_model, components * labels)

    @torch.no_grad()
    def start_from(self, sets: Tensor, rates: Tensor) -> None:
        """From a plain mixture of these [events, labels]. From random biases, nearly all components fall idle."""
        weights, means = fit_mixture(
            sets, rates.clamp(RAREST, 1 - RAREST), self.to_weights.out_features, EM_STEPS, PRIOR_EVENTS
        )
        self.to_weights.bias[:], self.to_means.bias[:] = weights.log(), means.logit(RAREST).flatten()

    def forward(self, history: Tensor) -> BernoulliMixture:
        for_weights, for_means = nn.functional.elu(self.both_first_layers(history)).chunk(2, -1)
        logits = self.to_means(for_means).unflatten(-1, (self.to_weights.out_features, -1))
        # Under mixed precision the likelihood stays in float32.
        dtype = torch.promote_types(logits.dtype, torch.float32)
        return BernoulliMixture(self.to_weights(for_weights).to(dtype), logits.to(dtype), validate_args=False)

    def score(self, history: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self._is_compiled(history) and not needs_gradient(history, targets, self.to_means.weight):
            return log_prob_and_mean(history, targets, *self.parameters())
        return super().score(history, targets)

    def loss(self, history: Tensor, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        if self._is_compiled(history) and is_unchanged(knowledge, GroupKnowledge) and not needs_gradient(targets):
            return CompiledLoss.apply(knowledge, targets, history, *self.parameters())
        return super().loss(history, targets, knowledge)

    def _is_compiled(self, history: Tensor) -> bool:
        return kernels_apply(history) and is_unchanged(self, MixtureHead, nn.Linear)


class LogisticHead(Head):
    """One logistic output a label: a mixture of one component."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.to_logits = nn.Linear(width, labels)

    def forward(self, history: Tensor) -> BernoulliMixture:
        return independent(self.to_logits(history).to(self.to_logits.bias.dtype))


def independent(logits: Tensor) -> BernoulliMixture:
    return BernoulliMixture(logits.new_zeros(len(logits), 1), logits[:, None], validate_args=False)
