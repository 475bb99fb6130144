"""Heads: from a history's embedding to a distribution over the next event's labels."""

import torch
from torch import Tensor, nn

from tcmbn_lightning.nn.kernels.compiled import kernels_apply
from tcmbn_lightning.nn.kernels.mixture import MixtureLoss, log_prob_and_mean
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.nn.mixture import BernoulliMixture


class Head(nn.Module):
    """`forward` maps [events, d] to a distribution with `log_prob` and `mean`; the rest follows from it."""

    def score(self, history: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The targets' log-likelihood [events], and each label's probability [events, labels]."""
        distribution = self(history)
        return distribution.log_prob(targets), distribution.mean

    def loss(self, history: Tensor, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        """Eq. 11, summed over events."""
        distribution = self(history)
        loss = -distribution.log_prob(targets).sum()
        return loss + knowledge(distribution.mean).sum() if len(knowledge.q) else loss


class MixtureHead(Head):
    """The conditional mixture of Bernoulli network: one two-layer network for π and one for μ (Eq. 5-7)."""

    def __init__(self, d_model: int, labels: int, components: int) -> None:
        super().__init__()
        self.both_first_layers = nn.Linear(d_model, 2 * d_model)
        self.to_weights = nn.Linear(d_model, components)
        self.to_means = nn.Linear(d_model, components * labels)

    def forward(self, history: Tensor) -> BernoulliMixture:
        weight_logits, hidden = self._up_to_means(history)
        logits = self.to_means(hidden).unflatten(-1, (self.to_weights.out_features, -1))
        return BernoulliMixture(weight_logits, logits, validate_args=False)

    def score(self, history: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if kernels_apply(history):
            return log_prob_and_mean(*self._up_to_means(history), self.to_means.weight, self.to_means.bias, targets)
        return super().score(history, targets)

    def loss(self, history: Tensor, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        if kernels_apply(history):
            last_layer = self.to_means.weight, self.to_means.bias
            return MixtureLoss.apply(*self._up_to_means(history), *last_layer, targets, knowledge)
        return super().loss(history, targets, knowledge)

    def _up_to_means(self, history: Tensor) -> tuple[Tensor, Tensor]:
        for_weights, for_means = nn.functional.elu(self.both_first_layers(history)).chunk(2, -1)
        return self.to_weights(for_weights), for_means
