"""The baseline that every run is set beside: counting what the entity did before."""

from torch import Tensor, nn
from torch.distributions import Bernoulli

from tcmbn_lightning.features.batch import Columns, Counts, spread, weighted

PRIOR_EVENTS = 3


class PersonalFrequency(nn.Module):
    """(the entity's count of a label + 3 × the label's rate in training) / (its events so far + 3)"""

    rates: Tensor

    def __init__(self, rates: Tensor) -> None:
        super().__init__()
        self.register_buffer("rates", rates, persistent=False)

    def forward(self, counts: Counts) -> Tensor:
        """The probability of each label at the next event, [examples, labels]."""
        return (counts.labels.dense() + PRIOR_EVENTS * spread(self.rates, counts.columns)) / (
            counts.events[:, None] + PRIOR_EVENTS
        )


def independent_log_prob(probabilities: Tensor, targets: Tensor, columns: Columns | None = None) -> Tensor:
    """[events]. `Bernoulli` clamps the probabilities, so a label unseen in training costs much, but not infinitely."""
    return weighted(Bernoulli(probabilities, validate_args=False).log_prob(targets.float()), columns).sum(-1)
