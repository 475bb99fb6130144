"""The baseline that every run is set beside: counting what the entity did before."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli

from tcmbn_lightning.nn.kernels.compiled import Indices

PRIOR_EVENTS = 3


class PersonalFrequency(nn.Module):
    """(the entity's count of a label + 3 × the label's rate in training) / (its events so far + 3)"""

    rates: Tensor

    def __init__(self, rates: Tensor) -> None:
        super().__init__()
        self.register_buffer("rates", rates)

    def forward(self, labels: Tensor, offsets: Indices) -> Tensor:
        """[events, labels] → the probability of each label at the next event, [events, labels]."""
        first = torch.from_numpy(np.repeat(offsets[:-1], np.diff(offsets))).to(labels.device)
        running = labels.float().cumsum(0)
        counts = running - running[first] + labels[first]
        so_far = torch.arange(1, len(labels) + 1, device=labels.device) - first
        return (counts + PRIOR_EVENTS * self.rates) / (so_far[:, None] + PRIOR_EVENTS)


def independent_log_prob(probabilities: Tensor, targets: Tensor) -> Tensor:
    """[events]. `Bernoulli` clamps the probabilities, so a label unseen in training costs much, but not infinitely."""
    return Bernoulli(probabilities, validate_args=False).log_prob(targets.float()).sum(-1)
