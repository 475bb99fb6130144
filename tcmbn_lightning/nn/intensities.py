"""The heads of Enguehard et al. (2020): an intensity λ_m(τ) for each label, τ mean gaps after the last event.

Each scores label m by λ_m(τ) exp(−Σ_k Λ_k(τ)) at the true next time, where Λ is λ's integral. Measuring time
in a unit of so many mean gaps comes to dividing Λ by that number, since the weights can take up the rest.
"""

import math
from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, logsigmoid, softplus

from streamkit.arrays import Indices
from tcmbn_lightning.nn.heads import Head
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.nn.transformer import TemporalEncoding, causal_attention

# The score is a density, and may pass 1.
LOG_CEILING = math.log(0.999)
LARGEST_EXPONENT, RAREST, SHORTEST_GAP = 20.0, 1e-5, 1e-9


class Elapsed(NamedTuple):
    """The encoder's rows, and the times to the examples' next events. Times are in mean gaps."""

    states: Tensor
    times: Tensor
    offsets: Indices
    example_rows: Tensor | slice
    gaps: Tensor

    @property
    def latest(self) -> Tensor:
        return self.states[self.example_rows]


class IntensityHead(Head):
    unit: Tensor

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.to_labels = nn.Linear(width, labels)
        self.register_buffer("unit", torch.ones(()))

    @abstractmethod
    def intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        """log λ_m(τ) [events, labels], and Σ_m Λ_m(τ) [events]."""

    @torch.no_grad()
    def start_from(self, rates: Tensor, unit: float) -> None:
        """The labels' rates in training, as far as a mean gap's Λ stays below 1."""
        self.unit.fill_(unit)
        self.to_labels.bias[:] = (rates / (rates.sum() / unit).clamp(min=1)).clamp(min=RAREST).log()

    def forward(self, history: Elapsed) -> Tensor:
        """[events, labels]: the scores' logarithms."""
        with torch.autocast(history.gaps.device.type, enabled=False):
            log_rates, integral = self.intensities(history._replace(gaps=history.gaps.clamp(min=SHORTEST_GAP)))
        return log_rates - integral[:, None] / self.unit

    def score(self, history: Elapsed, targets: Tensor) -> tuple[Tensor, Tensor]:
        """In place of a likelihood, minus the binary cross-entropy."""
        log_scores = self(history)
        capped = log_scores.clamp(max=LOG_CEILING)
        scores = capped.exp()
        # Past the ceiling an absent label still costs more, or nothing would draw its score back.
        return torch.where(targets > 0, capped, (-scores).log1p() + capped - log_scores).sum(1), scores

    def loss(self, history: Elapsed, targets: Tensor, knowledge: GroupKnowledge) -> Tensor:
        return -self.score(history, targets)[0].sum()


class ConditionalPoisson(IntensityHead):
    """λ_m = softplus(A h + d)_m, constant until the next event."""

    def intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        rates = softplus(self.to_labels(history.latest).clamp(min=-3 * LARGEST_EXPONENT))
        return rates.log(), rates.sum(1) * history.gaps


class Gompertz(IntensityHead):
    """RMTPP: λ_m = π_m exp(v + wτ)."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
        self.to_level, self.slope = nn.Linear(width, 1), nn.Parameter(torch.tensor(-0.1))

    def intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        level = self.to_level(history.latest).clamp(max=LARGEST_EXPONENT)
        log_starts = logsigmoid(self.to_labels(history.latest)) + level
        growth = (self.slope * history.gaps).clamp(max=LARGEST_EXPONENT)
        growth = torch.where(growth.abs() < 1e-6, 1e-6, growth)
        return log_starts + growth[:, None], log_starts.exp().sum(1) * history.gaps * growth.expm1() / growth


class WithConstantRate(IntensityHead):
    """A learned share of the subclass's own intensity, and the rest a constant rate for each label."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
        self.log_constants, self.share = nn.Parameter(torch.zeros(labels)), nn.Parameter(torch.tensor(2.0))

    @abstractmethod
    def own_intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]: ...

    def start_from(self, rates: Tensor, unit: float) -> None:
        super().start_from(rates, unit)
        self.log_constants.data[:] = self.to_labels.bias

    def intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        log_rates, integral = self.own_intensities(history)
        constants = self.log_constants.clamp(max=LARGEST_EXPONENT) + logsigmoid(-self.share)
        log_rates = torch.logaddexp(log_rates + logsigmoid(self.share), constants)
        return log_rates, integral * self.share.sigmoid() + constants.exp().sum() * history.gaps


class LogNormalHazard(WithConstantRate):
    """LNM: λ_m = π_m f(τ) / S(τ), for a mixture of log-normals with density f and survival S."""

    def __init__(self, width: int, labels: int, components: int) -> None:
        super().__init__(width, labels)
        self.to_mixture = nn.Linear(width, 3 * components)
        self.to_mixture.bias.data[components : 2 * components] = torch.linspace(-6, 2, components)

    def own_intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        weights, centres, log_widths = self.to_mixture(history.latest).chunk(3, 1)
        log_weights, log_widths, log_gaps = weights.log_softmax(1), log_widths.clamp(-3, 3), history.gaps.log()[:, None]
        # Further out, float32 loses the ratio of two tails.
        z = ((log_gaps - centres) / log_widths.exp()).clamp(-12, 12)
        log_density = (log_weights - z**2 / 2 - log_widths).logsumexp(1, True) - log_gaps - math.log(math.tau) / 2
        log_survival = ((log_weights.exp() * (z / math.sqrt(2)).erfc()).sum(1, True) / 2).log()
        log_shares = logsigmoid(self.to_labels(history.latest))
        return log_shares + log_density - log_survival, -log_shares.exp().sum(1) * log_survival[:, 0]


class AttentionIntensity(WithConstantRate):
    """ATTN: the query time attends over the states so far, and log λ is linear in the result.

    Λ is estimated from one time in each of some equal parts of the gap: a random one in training, and else the middle.
    """

    def __init__(self, width: int, labels: int, training_points: int, scoring_points: int) -> None:
        super().__init__(width, labels)
        self.training_points, self.scoring_points = training_points, scoring_points
        self.encode_time, self.from_gap = TemporalEncoding(width), nn.Linear(1, width)
        self.to_queries, self.to_keys_and_values = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.into_inner, self.out_of_inner = nn.Linear(width, width), nn.Linear(width, width)
        self.attention_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.to_labels.weight.data /= 10

    def own_intensities(self, history: Elapsed) -> tuple[Tensor, Tensor]:
        gaps, points = history.gaps[:, None], self.training_points if self.training else self.scoring_points
        within = torch.rand(len(gaps), points, device=gaps.device) if self.training else 0.5
        elapsed = torch.cat([gaps, gaps * (torch.arange(points, device=gaps.device) + within) / points], 1)
        moments = history.times[history.example_rows, None] + elapsed
        x = self.encode_time(moments.flatten()).unflatten(0, elapsed.shape)
        x = x + self.from_gap((elapsed[..., None] + SHORTEST_GAP).log() / 4)
        queries = x.new_zeros(len(history.states), *x.shape[1:])
        queries[history.example_rows] = self.to_queries(x)
        memory = self.to_keys_and_values(history.states + self.encode_time(history.times))
        keys, values = (own[:, None].expand_as(queries) for own in memory.chunk(2, -1))
        x = self.attention_norm(x + causal_attention(queries, keys, values, history.offsets)[history.example_rows])
        x = self.feed_forward_norm(x + self.out_of_inner(gelu(self.into_inner(x))))
        log_rates = self.to_labels(x).clamp(max=LARGEST_EXPONENT)
        return log_rates[:, 0], log_rates[:, 1:].exp().sum(2).mean(1) * history.gaps
