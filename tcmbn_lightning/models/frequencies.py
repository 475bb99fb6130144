"""Counting as a model, so that it can be fitted, scored and asked for predictions as the others are."""

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.frequency import independent_log_prob
from tcmbn_lightning.nn.heads import Head, independent
from tcmbn_lightning.nn.mixture import BernoulliMixture


class GivenProbabilities(Head):
    def __init__(self) -> None:
        super().__init__()
        # Lightning's loop, and DDP, need something to step.
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, probabilities: Tensor) -> BernoulliMixture:
        return independent(probabilities.logit(torch.finfo(torch.float32).eps) + 0 * self.unused)

    def score(self, probabilities: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return independent_log_prob(probabilities, targets), probabilities


class PersonalFrequencyModel(EventModel):
    """(the entity's count of a label + 3 × the label's rate in training) / (its events so far + 3)"""

    has_graph, features = False, ("counts",)

    def __init__(self) -> None:
        super().__init__(knowledge_weight=0, patience=1)

    def networks(self, labels: int) -> tuple[nn.Module, Head]:
        return nn.Identity(), GivenProbabilities()

    def encode(self, batch: Batch) -> Tensor:
        return self.baseline(batch.counts)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return torch.optim.SGD(self.parameters())


class GlobalFrequencyModel(PersonalFrequencyModel):
    """Each label's rate in training, for every entity alike."""

    def encode(self, batch: Batch) -> Tensor:
        return self.baseline.rates.repeat(len(batch.gaps), 1)
