"""TCMBNPlus: counts of the entity's own past under the mixture head, and the time to its next event."""

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batch import Batch
from tcmbn_lightning.features.habits import Scales
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.counting import CountingEncoder, Encoded
from tcmbn_lightning.nn.gaps import GapHead, LogNormalMixture
from tcmbn_lightning.nn.tilted import TiltedHead

START_CELLS = 2**22
STRONGEST_DECAY = 0.5
# What a nat of the gap's likelihood counts for in choosing an epoch, beside the mean of AUC and F1.
TIME_SHARE = 0.02


class TCMBNPlus(EventModel):
    """The model to use on your own data. Its defaults need no tuning.

    Args:
        width: Of the context that sums up an entity's history.
        components: K, the number of components in the mixture. Left open, it follows the number of labels.
        dropout: Share of the context's activations dropped in training.
        label_dropout: Share of an entity's labels hidden from the context in training.
        time_weight: The weight of the next gap's likelihood in the loss.
        knowledge_weight: λ, the weight of the background-knowledge loss.
        learning_rate: AdamW's rate. It is constant, and predictions use a running average of the weights.
        weight_decay: AdamW's weight decay times the number of training events, so that more data is held back less.
        patience: Epochs without a better `val/score` before training stops.
    """

    monitor, least_gain = "val/score", 2e-4
    features, averages_weights = ("counts", "habits"), True
    encoder: CountingEncoder
    head: TiltedHead

    def __init__(
        self,
        width: int = 48,
        components: int | None = None,
        dropout: float = 0.3,
        label_dropout: float = 0.2,
        time_weight: float = 0.1,
        knowledge_weight: float = 0.0,
        learning_rate: float = 0.005,
        weight_decay: float = 6000.0,
        patience: int = 8,
    ) -> None:
        super().__init__(knowledge_weight, patience)
        self.save_hyperparameters()
        sizes = ["width"] if components is None else ["width", "components"]
        self.check_settings(sizes, ["dropout", "label_dropout"], ["time_weight", "learning_rate", "weight_decay"])

    def networks(self, labels: int) -> tuple[CountingEncoder, TiltedHead]:
        rates = torch.from_numpy(Scales.of(self.schema).rates)
        encoder = CountingEncoder(rates, *(self.hparams[name] for name in ("width", "dropout", "label_dropout")))
        # Enough for the common sets of few labels, and no more than a step can afford with many.
        components = self.hparams["components"] or int(np.clip(min(3 * labels, 2**15 // labels) // 8 * 8, 16, 64))
        return encoder, TiltedHead(encoder.context_width, labels, components)

    def build(self, schema: Schema) -> None:
        super().build(schema)
        self.timing = GapHead(self.encoder.context_width)

    def start_from(self, events: Events) -> None:
        labels, sample = len(self.schema.labels), events.training_sample()
        sets = events.multi_hot(sample[: START_CELLS // labels], labels)
        self.head.start_from(torch.from_numpy(sets), self.encoder.rates)
        self.timing.start_from(torch.from_numpy(events.gaps_before(sample)).float())

    def encode(self, batch: Batch) -> Encoded:
        return self.encoder(batch.counts, batch.habits)

    def gaps(self, history: Encoded) -> LogNormalMixture:
        return self.timing(history.context)

    def loss(self, history: Encoded, batch: Batch) -> Tensor:
        time_loss = -self.gaps(history).log_prob(batch.gaps).sum()
        return super().loss(history, batch) + self.hparams["time_weight"] * time_loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        examples = len(self.trainer.datamodule.events.predicted(Split.TRAIN))  # type: ignore[attr-defined]
        decay = min(self.hparams["weight_decay"] / examples, STRONGEST_DECAY)
        strengths: dict[Tensor, int] = {parameter: int(parameter.ndim > 1) for parameter in self.parameters()}
        strengths[self.head.logits] = 0
        # These have weights for each label, and so are the first to learn noise.
        strengths |= dict.fromkeys([self.encoder.from_labels.weight, self.encoder.to_tilts.weight], 3)
        groups = [
            {"params": [part for part in strengths if strengths[part] == strength], "weight_decay": strength * decay}
            for strength in sorted(set(strengths.values()))
        ]
        return torch.optim.AdamW(groups, self.hparams["learning_rate"], (0.9, 0.99), eps=1e-5, fused=self.may_fuse)

    def on_validation_epoch_end(self) -> None:
        """The AUC levels off while F1 still gains, and labels may be pure chance where times are not."""
        if not self.trainer.sanity_checking:
            auc, f1, time_nll = (self.trainer.callback_metrics[f"val/{name}"] for name in ("auc", "f1", "time_nll"))
            # Where no label is both present and absent, as with one label, only the time is left to choose by.
            score = ((auc + f1) / 2).nan_to_num() - TIME_SHARE * time_nll
            self.log(self.monitor, score, sync_dist=True, reduce_fx="max")
