"""When the next event comes: a mixture of log-normals over the gap to it (Shchur et al., ICLR 2020)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numba import f8
from torch import Tensor, nn
from torch.nn.functional import softplus

from streamkit.arrays import Floats
from streamkit.compiling import jit

QUANTILES = 0.1, 0.5, 0.9
COMPONENTS = 8
# Gaps in whole days would otherwise draw a component onto one value, with no limit to its likelihood.
NARROWEST = 0.05
BISECTIONS, TAIL, SHORTEST = 26, 6, 1e-30
# Those who have left start with a component of their own, at so many times the longest gap.
NEVER = 100


class LogNormalMixture(NamedTuple):
    """Each [events, components], for the gap's logarithm. Its mean can be enormous, so report its quantiles."""

    log_weights: Tensor
    centres: Tensor
    widths: Tensor

    def log_prob(self, gaps: Tensor) -> Tensor:
        log_gaps = gaps.log()[:, None]
        exponents = -(((log_gaps - self.centres) / self.widths) ** 2) / 2 - log_gaps
        return (self.log_weights + exponents - self.widths.log()).logsumexp(1) - math.log(2 * math.pi) / 2

    def log_survival(self, gaps: Tensor) -> Tensor:
        """That the gap is longer."""
        shortfalls = (self.centres - gaps.clamp(min=SHORTEST).log()[:, None]) / self.widths
        return (self.log_weights + torch.special.log_ndtr(shortfalls)).logsumexp(1)

    def log_between(self, shortest: Tensor, longest: Tensor) -> Tensor:
        precise = LogNormalMixture(*map(Tensor.double, self))
        from_shortest = precise.log_survival(shortest)
        return from_shortest + (-(precise.log_survival(longest) - from_shortest).expm1()).clamp(min=SHORTEST).log()

    def quantiles(
        self,
        levels: Sequence[float] | Tensor = QUANTILES,
        shortest: Tensor | None = None,
        longest: Tensor | None = None,
    ) -> Tensor:
        """[events, levels], given that the gap lies between the bounds."""
        events, parts = len(self.centres), (part.numpy(force=True).astype(float) for part in self)
        bounds = (
            np.full(events, edge) if own is None else own.numpy(force=True).astype(float)
            for own, edge in ((shortest, 0.0), (longest, np.inf))
        )
        wanted = np.zeros((events, 1)) + (levels.numpy(force=True) if isinstance(levels, Tensor) else levels)
        return torch.from_numpy(_quantiles(*parts, wanted, *bounds)).to(self.centres.device)

    def sample(self, shortest: Tensor | None = None) -> Tensor:
        if shortest is not None:
            return self.quantiles(torch.rand_like(shortest)[:, None], shortest)[:, 0]
        chosen = torch.multinomial(self.log_weights.exp(), 1)
        return torch.normal(self.centres.gather(1, chosen), self.widths.gather(1, chosen))[:, 0].exp()


class GapHead(nn.Module):
    def __init__(self, context_width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(context_width, 32), nn.Linear(32, 3 * COMPONENTS)

    @torch.no_grad()
    def start_from(self, gaps: Tensor) -> None:
        """Spread the components over these gaps."""
        centres = gaps.log().quantile((torch.arange(COMPONENTS) + 0.5) / COMPONENTS)
        width = (gaps.log().std(correction=0) / 3).clamp(min=NARROWEST).expm1().log()
        self.output.weight /= 10
        self.output.bias[:] = torch.cat([torch.zeros(COMPONENTS), centres, width.expand(COMPONENTS)])

    @torch.no_grad()
    def allow_leaving(self, share: float, longest_gap: float) -> None:
        weights, centres, widths = self.output.bias.view(3, COMPONENTS)
        weights[-1], centres[-1], widths[-1] = math.log(share * COMPONENTS), math.log(NEVER * longest_gap), 0.5

    def forward(self, context: Tensor) -> LogNormalMixture:
        weights, centres, widths = self.output(self.hidden(context).relu()).to(self.output.bias.dtype).chunk(3, 1)
        return LogNormalMixture(weights.log_softmax(1), centres, softplus(widths) + NARROWEST)


@jit(inline="always")
def _survival(weights: Floats, centres: Floats, widths: Floats, log_gap: float) -> float:
    total = 0.0
    for k in range(len(weights)):
        total += weights[k] * math.erfc((log_gap - centres[k]) / (math.sqrt(2) * widths[k]))
    return total


@jit((*[f8[:, :]] * 4, f8[:], f8[:]), error_model="numpy")
def _quantiles(
    log_weights: Floats, centres: Floats, widths: Floats, levels: Floats, shortest: Floats, longest: Floats
) -> Floats:
    """By bisection."""
    found = np.empty(levels.shape)
    for n in range(len(levels)):
        weights, own, spreads = np.exp(log_weights[n]), centres[n], widths[n]
        first = max((own - TAIL * spreads).min(), np.log(shortest[n]))
        last = min(max((own + TAIL * spreads).max(), first + TAIL * spreads.max()), np.log(max(longest[n], SHORTEST)))
        first = min(first, last)
        most, least = _survival(weights, own, spreads, first), _survival(weights, own, spreads, last)
        for column, level in enumerate(levels[n]):
            low, high = first, last
            for _ in range(BISECTIONS):
                middle = (low + high) / 2
                is_below = _survival(weights, own, spreads, middle) > most + level * (least - most)
                low, high = (middle, high) if is_below else (low, middle)
            found[n, column] = np.exp((low + high) / 2)
    return found
