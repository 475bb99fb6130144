"""The four baselines of Enguehard et al. (2020): a GRU, and an intensity that is read at the true next time."""

import math
from abc import abstractmethod

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch.optim.lr_scheduler import LambdaLR

from streamkit.errors import require
from streamkit.tables.splits import Split
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn import intensities
from tcmbn_lightning.nn.gru import GruEncoder
from tcmbn_lightning.nn.intensities import Elapsed, IntensityHead

WARM_UP_EPOCHS = 10


class PointProcess(EventModel):
    """These models see the time of the event that they predict, so they can be scored but cannot forecast."""

    sees_next_time, has_graph = True, False
    encoder: GruEncoder
    head: IntensityHead

    def __init__(self, width: int = 64, learning_rate: float = 0.01, patience: int = 20, unit: float = 1000) -> None:
        """
        Args:
            width: Of the GRU's state.
            learning_rate: Adam's highest rate. It rises for ten epochs, and then falls as their inverse root.
            patience: Epochs without a better validation AUC before training stops.
            unit: Of time, in mean gaps. In a short one, the chance of no event so far blurs every score.
        """
        super().__init__(0, patience)
        self.save_hyperparameters()
        self.check_settings(sizes=["width"], amounts=["learning_rate"])
        require(0 < unit < math.inf, "--model.unit", unit, "above 0")

    @abstractmethod
    def make_head(self, width: int, labels: int) -> IntensityHead: ...

    def networks(self, labels: int) -> tuple[GruEncoder, IntensityHead]:
        return GruEncoder(labels, self.hparams["width"]), self.make_head(self.hparams["width"], labels)

    def start_from(self, dataset: Dataset) -> None:
        events = dataset.events
        self.encoder.usual_gap.fill_(events.gaps_before(events.predicted(Split.TRAIN)).mean())
        self.head.start_from(self.baseline.rates, self.hparams["unit"])

    def encode(self, batch: Batch) -> Elapsed:
        (times, labels, offsets, latest), unit = batch.sequences, self.encoder.usual_gap
        states = self.encoder(times, labels.dense(), offsets)
        return Elapsed(states, times / unit, offsets, slice(None) if latest is None else latest, batch.gaps / unit)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.Adam(self.parameters(), self.hparams["learning_rate"], eps=1e-5, fused=self.may_fuse)
        return [optimizer], [LambdaLR(optimizer, _warm_up)]


class GRUCP(PointProcess):
    """A conditional Poisson process."""

    def make_head(self, width: int, labels: int) -> IntensityHead:
        return intensities.ConditionalPoisson(width, labels)


class GRURMTPP(PointProcess):
    """An intensity that grows or decays exponentially (Du et al., 2016)."""

    def make_head(self, width: int, labels: int) -> IntensityHead:
        return intensities.Gompertz(width, labels)


class GRULNM(PointProcess):
    """The hazard of a mixture of log-normals (Shchur et al., 2020)."""

    def make_head(self, width: int, labels: int) -> IntensityHead:
        return intensities.LogNormalHazard(width, labels, components=64)


class GRUATTN(PointProcess):
    """An intensity from attention over the states so far."""

    def make_head(self, width: int, labels: int) -> IntensityHead:
        return intensities.AttentionIntensity(width, labels, training_points=1, scoring_points=4)


def _warm_up(epoch: int) -> float:
    share = (epoch + 1) / WARM_UP_EPOCHS
    return min(share, share**-0.5)
