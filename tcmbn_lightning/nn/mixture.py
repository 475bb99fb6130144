"""A mixture of multivariate Bernoullis: a distribution over sets of labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, constraints
from torch.nn.functional import logsigmoid

from streamkit.arrays import Flags, Floats
from streamkit.compiling import jit

# A logit at which a label is certain, as far as float32 can tell.
CERTAIN = 100.0
MOST_BRANCHES = 1_000_000


class BernoulliMixture(Distribution):
    """p(y) = Σ_k π_k Π_m Bernoulli(y_m; μ_km), for y in {0, 1}^M (Eq. 8).

    Args:
        weight_logits: [..., K], with π = softmax(weight_logits).
        logits: [..., K, M], with μ = sigmoid(logits).
    """

    arg_constraints = {"log_weights": constraints.real_vector, "logits": constraints.independent(constraints.real, 2)}  # noqa: RUF012
    support = constraints.independent(constraints.boolean, 1)

    def __init__(self, weight_logits: Tensor, logits: Tensor, validate_args: bool | None = None) -> None:
        batch_shape = torch.broadcast_shapes(weight_logits.shape[:-1], logits.shape[:-2])
        self.log_weights = weight_logits.log_softmax(-1).expand(*batch_shape, -1)
        self.logits = logits.expand(*batch_shape, -1, -1)
        super().__init__(batch_shape, logits.shape[-1:], validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        """[..., M] → [...]"""
        if self._validate_args:
            self._validate_sample(value)
        signs = 2 * value.to(self.logits.dtype)[..., None, :] - 1
        return (self.log_weights + logsigmoid(signs * self.logits).sum(-1)).logsumexp(-1)

    @property
    def mean(self) -> Tensor:
        """[..., M]: each label's probability."""
        return (self.log_weights.exp()[..., None] * self.logits.sigmoid()).sum(-2)

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean * (1 - mean)

    @property
    def covariance(self) -> Tensor:
        """[..., M, M]: Eq. 12."""
        return _covariance(*self._spreads())

    def total_covariance(self) -> Tensor:
        """[M, M]: the sum over the batch, without a matrix for each."""
        return _covariance(*(part.flatten(end_dim=-2) for part in self._spreads()))

    def _spreads(self) -> tuple[Tensor, Tensor]:
        """[..., K, M] each: the components' centred means times √π, and their own variances times π."""
        weights, means = self.log_weights.exp()[..., None], self.logits.sigmoid()
        centred = means - (weights * means).sum(-2, keepdim=True)
        return (self.log_weights[..., None] / 2).exp() * centred, weights * means * (1 - means)

    def given(self, present: Sequence[int] = (), absent: Sequence[int] = ()) -> BernoulliMixture:
        """The distribution of the sets that hold some labels and lack others."""
        known, signs = [*present, *absent], self.logits.new_tensor([1] * len(present) + [-1] * len(absent))
        logits = self.logits.clone()
        logits[..., known] = CERTAIN * signs
        evidence = logsigmoid(signs * self.logits[..., known]).sum(-1)
        return BernoulliMixture(self.log_weights + evidence, logits, self._validate_args)

    @torch.no_grad()
    def most_likely_set(self) -> Tensor:
        """[..., M], among the sets that are not empty."""
        log_modes = (self.log_weights + logsigmoid(self.logits.abs()).sum(-1)).reshape(-1, self.logits.shape[-2])
        logits = self.logits.mT.reshape(len(log_modes), *self.logits.mT.shape[-2:]).contiguous()
        sets = list(
            map(_branch_and_bound, *(part.double().numpy(force=True) for part in (log_modes, logits)), strict=True)
        )
        return self.logits.new_tensor(np.array(sets)).reshape(*self.batch_shape, *self.event_shape)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """[*sample_shape, ..., M]"""
        component = Categorical(logits=self.log_weights).sample(torch.Size(sample_shape))
        logits = self.logits.expand(*sample_shape, *self.logits.shape)
        return logits.take_along_dim(component[..., None, None], -2).squeeze(-2).sigmoid().bernoulli()


def _covariance(between: Tensor, within: Tensor) -> Tensor:
    """A product of centred means, so that rounding cannot make it indefinite."""
    return between.mT @ between + torch.diag_embed(within.sum(-2))


@jit()
def _branch_and_bound(log_modes: Floats, logits: Floats) -> Flags:
    """The best set that is not empty, or the best found in `MOST_BRANCHES` steps.

    Args:
        log_modes: [K], log π_k plus the log-probability of component k's own best set.
        logits: [M, K].
    """
    # A choice that goes against a component costs it the odds, so the sum over components only falls along a branch.
    modes = np.exp(log_modes - log_modes.max())
    absent, present = np.exp(-np.maximum(logits, 0)), np.exp(np.minimum(logits, 0))
    singles = (np.exp(logits - np.maximum(logits, 0).sum(0)) * modes).sum(1)
    best, chosen = singles.max(), np.arange(len(logits)) == singles.argmax()
    # A label that no component favours can be in the best set only alone.
    costs = ((1 - absent) * modes).sum(1)
    order = np.argsort(-costs)[: np.count_nonzero(costs)]
    bounds, tried = np.empty((len(order) + 1, len(modes))), np.zeros(len(order) + 1, np.int64)
    bounds[0], held, depth = modes, np.zeros(len(order), np.bool_), 0
    for _ in range(MOST_BRANCHES):
        if depth == len(order) and held.any():
            best, chosen[:] = bounds[depth].sum(), False
            chosen[order] = held
        while depth >= 0 and (depth == len(order) or tried[depth] == 2):
            depth -= 1
        if depth < 0:
            break
        label = order[depth]
        held[depth] = ((present[label] - absent[label]) @ bounds[depth] > 0) != (tried[depth] == 1)
        tried[depth] += 1
        bounds[depth + 1] = bounds[depth] * (present[label] if held[depth] else absent[label])
        if bounds[depth + 1].sum() > best:
            depth += 1
            tried[depth] = 0
    return chosen
