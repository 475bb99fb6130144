"""RNN-CMBN: the paper's mixture head on a GRU."""

import numpy as np
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from streamkit.tables.splits import Split
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.tcmbn import papers_optimizer, start_mixture
from tcmbn_lightning.nn.gru import GruEncoder
from tcmbn_lightning.nn.heads import MixtureHead


class RNNCMBN(EventModel):
    """A baseline of the paper.

    Args:
        width: Of the GRU's state.
        components: K, the number of components in the mixture.
        knowledge_weight: λ, the weight of the background-knowledge loss.
        learning_rate: Adam's rate at the start. It falls by a tenth every ten epochs.
        patience: Epochs without a better validation AUC before training stops.
    """

    encoder: GruEncoder

    def __init__(
        self,
        width: int = 64,
        components: int = 64,
        knowledge_weight: float = 0.0,
        learning_rate: float = 0.001,
        patience: int = 20,
    ) -> None:
        super().__init__(knowledge_weight, patience)
        self.save_hyperparameters()
        self.check_settings(sizes=["width", "components"], amounts=["learning_rate"])

    def networks(self, labels: int) -> tuple[GruEncoder, MixtureHead]:
        width = self.hparams["width"]
        return GruEncoder(labels, width), MixtureHead(width, labels, self.hparams["components"])

    def start_from(self, dataset: Dataset) -> None:
        events = dataset.events
        start_mixture(self, dataset)
        self.encoder.usual_gap.fill_(np.median(events.gaps_before(events.predicted(Split.TRAIN))))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return papers_optimizer(self)
