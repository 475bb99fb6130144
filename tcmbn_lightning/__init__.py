"""Predict the set of labels at an entity's next event."""

from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.sources.defi import DefiData
from tcmbn_lightning.data.sources.dunnhumby import DunnhumbyData
from tcmbn_lightning.data.sources.mimic import MimicData
from tcmbn_lightning.data.sources.synthea import SyntheaData
from tcmbn_lightning.data.sources.synthetic import SyntheticData
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.tcmbn import TCMBN
from tcmbn_lightning.models.tcmbn_plus import TCMBNPlus
from tcmbn_lightning.nn.heads import Head
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.prediction.fitting import fit
from tcmbn_lightning.prediction.predictor import Predictor, load

__all__ = [
    "TCMBN",
    "BernoulliMixture",
    "DefiData",
    "DunnhumbyData",
    "EventModel",
    "EventsData",
    "Head",
    "MimicData",
    "Predictor",
    "SyntheaData",
    "SyntheticData",
    "TCMBNPlus",
    "fit",
    "load",
]
