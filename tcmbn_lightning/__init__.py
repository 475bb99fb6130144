"""Predict the set of labels at an entity's next event, and draw which labels go together."""

from tcmbn_lightning.callbacks.label_graphs import LabelGraphs
from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.sources.defi import DefiData
from tcmbn_lightning.data.sources.dunnhumby import DunnhumbyData
from tcmbn_lightning.data.sources.mimic import MimicData
from tcmbn_lightning.data.sources.synthea import SyntheaData
from tcmbn_lightning.data.sources.synthetic import SyntheticData
from tcmbn_lightning.graphs.binary import binary_graph
from tcmbn_lightning.graphs.label_graph import LabelGraph, save_graphs
from tcmbn_lightning.graphs.lssa import lssa, lssa_path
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
    "LabelGraph",
    "LabelGraphs",
    "MimicData",
    "Predictor",
    "SyntheaData",
    "SyntheticData",
    "TCMBNPlus",
    "binary_graph",
    "fit",
    "load",
    "lssa",
    "lssa_path",
    "save_graphs",
]
