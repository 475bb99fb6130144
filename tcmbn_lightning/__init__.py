"""Predict the set of labels at an entity's next event, and draw which labels go together."""

from tcmbn_lightning.api import fit, load
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.datamodules.named import DefiData, DunnhumbyData, MimicData, SyntheaData, SyntheticData
from tcmbn_lightning.graphs.binary import binary_graph
from tcmbn_lightning.graphs.callback import LabelGraphs
from tcmbn_lightning.graphs.files import save_graphs
from tcmbn_lightning.graphs.label_graph import LabelGraph
from tcmbn_lightning.graphs.lssa import lssa, lssa_path
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.frequencies import GlobalFrequencyModel, PersonalFrequencyModel
from tcmbn_lightning.models.point_processes import GRUATTN, GRUCP, GRULNM, GRURMTPP
from tcmbn_lightning.models.rnn_cmbn import RNNCMBN
from tcmbn_lightning.models.tcmbn import TCMBN, TransformerLG
from tcmbn_lightning.models.tcmbn_plus import TCMBNPlus
from tcmbn_lightning.nn.heads import Head
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.prediction.predictor import Predictor
from tcmbn_lightning.task import EventTask

__all__ = [
    "GRUATTN",
    "GRUCP",
    "GRULNM",
    "GRURMTPP",
    "RNNCMBN",
    "TCMBN",
    "BernoulliMixture",
    "DefiData",
    "DunnhumbyData",
    "EventModel",
    "EventTask",
    "EventsData",
    "GlobalFrequencyModel",
    "Head",
    "LabelGraph",
    "LabelGraphs",
    "MimicData",
    "PersonalFrequencyModel",
    "Predictor",
    "SyntheaData",
    "SyntheticData",
    "TCMBNPlus",
    "TransformerLG",
    "binary_graph",
    "fit",
    "load",
    "lssa",
    "lssa_path",
    "save_graphs",
]
