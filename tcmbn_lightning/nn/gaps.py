"""When the next event comes: a mixture of log-normals over the gap to it (Shchur et al., ICLR 2020)."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

QUANTILES = 0.1, 0.5, 0.9
COMPONENTS = 8
# Gaps in whole days would otherwise draw a component onto one value, with no limit to its likelihood.
NARROWEST = 0.05
BISECTIONS = 24


class LogNormalMixture(NamedTuple):
    """Each [events, components], for the gap's logarithm. Its mean can be enormous, so report its quantiles."""

    log_weights: Tensor
    centres: Tensor
    widths: Tensor

    def log_prob(self, gaps: Tensor) -> Tensor:
        log_gaps = gaps.log()[:, None]
        exponents = -(((log_gaps - self.centres) / self.widths) ** 2) / 2 - log_gaps
        return (self.log_weights + exponents - self.widths.log()).logsumexp(1) - math.log(2 * math.pi) / 2

    def quantiles(self, levels: Sequence[float] = QUANTILES) -> Tensor:
        """[events, levels]. A mixture's quantile lies between its components' own."""
        wanted, weights = self.centres.new_tensor(levels), self.log_weights.exp()[..., None]
        centres, widths = self.centres[..., None], self.widths[..., None]
        low, high = (centres + widths * torch.special.ndtri(wanted)).aminmax(dim=1)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            below = (weights * torch.special.ndtr((middle[:, None] - centres) / widths)).sum(1) < wanted
            low, high = torch.where(below, middle, low), torch.where(below, high, middle)
        return ((low + high) / 2).exp()

    def sample(self) -> Tensor:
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

    def forward(self, context: Tensor) -> LogNormalMixture:
        weights, centres, widths = self.output(self.hidden(context).relu()).to(self.output.bias.dtype).chunk(3, 1)
        return LogNormalMixture(weights.log_softmax(1), centres, softplus(widths) + NARROWEST)
