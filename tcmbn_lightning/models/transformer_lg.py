"""Transformer-LG: the paper's encoder with one logistic output a label, so that labels are independent."""

from typing import ClassVar

from tcmbn_lightning.models.tcmbn import TCMBN
from tcmbn_lightning.nn.heads import Head, LogisticHead


class TransformerLG(TCMBN):
    """It takes TCMBN's settings, and has no use for `components`."""

    has_graph = False
    unused_settings: ClassVar = {"components": "Transformer-LG has no mixture"}

    def make_head(self, labels: int) -> Head:
        return LogisticHead(self.hparams["d_model"], labels)
