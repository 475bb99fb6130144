"""TCMBNPlus's head: a fixed mixture that knows which labels go together, tilted towards what the history favours."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, softplus

from tcmbn_lightning.nn.counting import Encoded
from tcmbn_lightning.nn.em import EM_STEPS, PRIOR_EVENTS, fit_mixture, shrunk_means
from tcmbn_lightning.nn.heads import Head, check_head_size
from tcmbn_lightning.nn.kernels.compiled import is_unchanged, kernels_apply, needs_gradient
from tcmbn_lightning.nn.kernels.tilted import LARGEST_LOGIT, LogPartitions, mixture_mean
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.nn.mixture import CERTAIN, BernoulliMixture


class TiltedHead(Head):
    """Component k has the logits b_k + a, for the history's tilts a.

    Multiplying a mixture by exp(a·y) gives that, and also multiplies π_k by Z_k(a) / Z_k(0), where Z_k is the
    component's normaliser. Here that ratio has a learned power, beside what the context says of π.
    """

    def __init__(self, context_width: int, labels: int, components: int) -> None:
        super().__init__()
        check_head_size(components * (labels + context_width))
        self.logits = nn.Parameter(torch.zeros(components, labels))
        self.to_weights = nn.Linear(context_width, components)
        self.to_weights.weight.data /= 10
        self.power = nn.Parameter(torch.tensor(0.5))

    @torch.no_grad()
    def start_from(self, sets: Tensor, rates: Tensor, prior_cases: float = 0) -> None:
        """Fit the fixed mixture to these [events, labels]."""
        weights, means = fit_mixture(sets, rates, len(self.logits), EM_STEPS, PRIOR_EVENTS)
        means = shrunk_means(weights, means, rates, len(sets), prior_cases) if prior_cases else means
        self.logits[:], self.to_weights.bias[:] = means.logit(), 2 * weights.log()

    def forward(self, history: Encoded) -> BernoulliMixture:
        tilts, logits, log_weights, _ = self._parts(history)
        return BernoulliMixture(log_weights, tilts[:, None] + logits, validate_args=False)

    def score(self, history: Encoded, targets: Tensor) -> tuple[Tensor, Tensor]:
        if not is_unchanged(self, TiltedHead, CatalogueHead, nn.Linear):
            return super().score(history, targets)
        tilts, logits, log_weights, _ = parts = self._parts(history)
        return _log_prob(*parts, targets), _mean(tilts, logits, log_weights)

    def loss(self, history: Encoded, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        if not is_unchanged(self, TiltedHead, CatalogueHead, nn.Linear):
            return super().loss(history, targets, knowledge)
        tilts, logits, log_weights, _ = parts = self._parts(history)
        loss = -_log_prob(*parts, targets).sum()
        return loss + knowledge(_mean(tilts, logits, log_weights)).sum() if len(knowledge.q) else loss

    def _parts(self, history: Encoded) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """a [events, M], b [K, M], log π [events, K], and log Z [events, K]. Under mixed precision, in float32."""
        tilts = history.tilts.to(self.logits.dtype).clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        logits, compiled = self.logits.clamp(-LARGEST_LOGIT, LARGEST_LOGIT), kernels_apply(tilts)
        partitions = LogPartitions.apply(tilts, logits) if compiled else softplus(tilts[:, None] + logits).sum(-1)
        weights = self.to_weights(history.context) / 2 + self.power * (partitions - softplus(logits).sum(1))
        return tilts, logits, weights.log_softmax(1), partitions


class CatalogueHead(TiltedHead):
    """The mixture is over a large catalogue's core. Given the history, each other label comes by itself."""

    def forward(self, history: Encoded) -> BernoulliMixture:
        core, others, weights = self._split(history)
        mixture = super().forward(core)
        others = others.masked_fill(weights == 0, -CERTAIN)[:, None].expand(-1, len(self.logits), -1)
        return BernoulliMixture(mixture.log_weights, torch.cat([mixture.logits, others], 2), validate_args=False)

    def score(self, history: Encoded, targets: Tensor) -> tuple[Tensor, Tensor]:
        (core, others, weights), size = self._split(history), self.logits.shape[1]
        log_prob, mean = super().score(core, targets[:, :size])
        losses = binary_cross_entropy_with_logits(others, targets[:, size:], weights, reduction="none")
        return log_prob - losses.sum(1), torch.cat([mean, others.sigmoid() * (weights > 0)], 1)

    def loss(self, history: Encoded, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        (core, others, weights), size = self._split(history), self.logits.shape[1]
        of_others = binary_cross_entropy_with_logits(others, targets[:, size:], weights, reduction="sum")
        return super().loss(core, targets[:, :size], knowledge) + of_others

    def _split(self, history: Encoded) -> tuple[Encoded, Tensor, Tensor]:
        assert history.weights is not None
        core, others = history.tilts.split([size := self.logits.shape[1], history.tilts.shape[1] - size], 1)
        return Encoded(history.context, core), others.to(self.logits.dtype), history.weights[:, size:]


def _log_prob(tilts: Tensor, logits: Tensor, log_weights: Tensor, partitions: Tensor, targets: Tensor) -> Tensor:
    with torch.autocast("cuda" if tilts.is_cuda else "cpu", enabled=False):
        return (log_weights + targets @ logits.T - partitions).logsumexp(1) + (targets * tilts).sum(1)


def _mean(tilts: Tensor, logits: Tensor, log_weights: Tensor) -> Tensor:
    if kernels_apply(tilts) and not needs_gradient(tilts, logits):
        return mixture_mean(tilts, logits, log_weights.exp()).clamp_(max=1)
    return (log_weights.exp()[..., None] * (tilts[:, None] + logits).sigmoid()).sum(1).clamp(max=1)
