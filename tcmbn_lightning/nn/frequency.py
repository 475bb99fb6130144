"""The baseline that every run is set beside: counting what the entity did before."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Bernoulli

from tcmbn_lightning.data.batches import Batch

PRIOR_EVENTS = 3


class PersonalFrequency(nn.Module):
    """(the entity's count of a label + 3 × the label's rate in training) / (its events so far + 3)"""

    rates: Tensor

    def __init__(self, rates: Tensor) -> None:
        super().__init__()
        self.register_buffer("rates", rates)

    def forward(self, batch: Batch) -> Tensor:
        """The probability of each label at the next event, [rows, labels]. It counts from before the window too."""
        labels, lengths = batch.labels.float(), np.diff(batch.offsets)
        sequence, first, earlier_events, earlier_counts = (
            torch.from_numpy(array).to(labels.device)
            for array in (
                np.arange(len(lengths)).repeat(lengths),
                batch.offsets[:-1],
                batch.earlier_events,
                batch.earlier_counts,
            )
        )
        running = labels.cumsum(0)
        counts = running + (earlier_counts + labels[first] - running[first])[sequence]
        so_far = torch.arange(1, len(labels) + 1, device=labels.device) + (earlier_events - first)[sequence]
        return (counts + PRIOR_EVENTS * self.rates) / (so_far[:, None] + PRIOR_EVENTS)


def independent_log_prob(probabilities: Tensor, targets: Tensor) -> Tensor:
    """[events]. `Bernoulli` clamps the probabilities, so a label unseen in training costs much, but not infinitely."""
    return Bernoulli(probabilities, validate_args=False).log_prob(targets.float()).sum(-1)
