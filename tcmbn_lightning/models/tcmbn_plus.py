"""TCMBNPlus: counts of the entity's own past under the mixture head, and the time to its next event."""

import numpy as np
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from streamkit.tables.splits import Split
from tcmbn_lightning.data.batches import Batch
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.averaging import AveragedAdamW
from tcmbn_lightning.nn.counting import CountingEncoder, History
from tcmbn_lightning.nn.gaps import GapHead, LogNormalMixture
from tcmbn_lightning.nn.tilted import TiltedHead

START_EVENTS, START_CELLS = 8000, 2**22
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
    reads_rows = False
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
        self.check_settings(
            sizes=["width"] if components is None else ["width", "components"],
            shares=["dropout", "label_dropout"],
            amounts=["time_weight", "learning_rate", "weight_decay"],
        )

    def networks(self, labels: int) -> tuple[CountingEncoder, TiltedHead]:
        groups = np.unique(np.array(self.schema.groups, str), return_inverse=True)[1].tolist()
        encoder = CountingEncoder(groups, *(self.hparams[name] for name in ("width", "dropout", "label_dropout")))
        # Enough for the common sets of few labels, and no more than a step can afford with many.
        components = self.hparams["components"] or int(np.clip(min(3 * labels, 2**15 // labels) // 8 * 8, 16, 64))
        return encoder, TiltedHead(encoder.context_width, labels, components)

    def build(self, schema: Schema) -> None:
        super().build(schema)
        self.timing = GapHead(self.encoder.context_width)

    def start_from(self, events: Events) -> None:
        super().start_from(events)
        labels, predicted = len(self.schema.labels), events.predicted(Split.TRAIN)
        sample = np.random.default_rng(0).permutation(predicted)[:START_EVENTS]
        gaps = events.times[sample] - events.times[sample - 1]
        self.encoder.set_scales(self.baseline.rates.numpy(), float(np.median(gaps)))
        self.head.start_from(
            torch.from_numpy(events.multi_hot(sample[: START_CELLS // labels], labels)), self.encoder.rates
        )
        self.timing.start_from(torch.from_numpy(gaps).float())

    def encode(self, batch: Batch) -> History:
        return self.encoder(batch)

    def gaps(self, history: History) -> LogNormalMixture:
        return self.timing(history.context)

    def loss(self, history: History, batch: Batch) -> Tensor:
        time_loss = -self.gaps(history).log_prob(batch.gaps).sum()
        return super().loss(history, batch) + self.hparams["time_weight"] * time_loss

    def configure_optimizers(self) -> OptimizerLRScheduler:
        decay = min(self.hparams["weight_decay"] / len(self._data.events.predicted(Split.TRAIN)), STRONGEST_DECAY)
        strengths: dict[Tensor, int] = {parameter: int(parameter.ndim > 1) for parameter in self.parameters()}
        strengths[self.head.logits] = 0
        # These have weights for each label, and so are the first to learn noise.
        strengths |= dict.fromkeys([self.encoder.from_labels.weight, self.encoder.to_tilts.weight], 3)
        groups = [
            {"params": [part for part in strengths if strengths[part] == strength], "weight_decay": strength * decay}
            for strength in sorted(set(strengths.values()))
        ]
        # Under mixed precision, Lightning cannot clip a fused optimizer's gradients.
        fused = not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)
        return AveragedAdamW(groups, self.hparams["learning_rate"], betas=(0.9, 0.99), eps=1e-5, fused=fused)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self._hold(average=False)

    def on_validation_start(self) -> None:
        """From here to the next step, and so in every checkpoint, the weights are the average."""
        if self.trainer.state.fn == "fit":
            self._hold(average=True)

    on_train_epoch_end = on_validation_start

    def on_validation_epoch_end(self) -> None:
        """The AUC levels off while F1 still gains, and labels may be pure chance where times are not."""
        if not self.trainer.sanity_checking:
            auc, f1, time_nll = (self.trainer.callback_metrics[f"val/{name}"] for name in ("auc", "f1", "time_nll"))
            # Where no label is both present and absent, as with one label, only the time is left to choose by.
            self.log(
                self.monitor, ((auc + f1) / 2).nan_to_num() - TIME_SHARE * time_nll, sync_dist=True, reduce_fx="max"
            )

    def _hold(self, average: bool) -> None:
        self.trainer.optimizers[0].hold(average)  # type: ignore[attr-defined]
