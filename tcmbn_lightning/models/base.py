"""The LightningModule that owns the steps for every event model."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from streamkit.errors import UserError, require
from streamkit.runs.task import StreamModel
from streamkit.storage.checkpoints import global_seed
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.data.schema import MAX_EXACT_LABELS, Schema
from tcmbn_lightning.features.batch import Batch, Shards
from tcmbn_lightning.models.sharding import sharded_loss
from tcmbn_lightning.nn.frequency import PersonalFrequency
from tcmbn_lightning.nn.gaps import LogNormalMixture
from tcmbn_lightning.nn.heads import Head
from tcmbn_lightning.nn.horizon import Activity
from tcmbn_lightning.nn.knowledge import GroupKnowledge


class EventModel(StreamModel):
    """An encoder and a head, made once the data or a checkpoint has said what the labels are.

    A subclass saves its hyperparameters, and gives `networks` and `configure_optimizers`.
    """

    monitor, monitor_mode = "val/auc", "max"
    least_gain: ClassVar[float] = 0
    """What the early stop counts as better."""
    features: ClassVar[tuple[str, ...]] = ("sequences",)
    """Those of a `Batch` that `encode` reads."""
    sees_next_time: ClassVar[bool] = False
    """Such a model's scores are no likelihood, and it cannot forecast."""
    has_graph: ClassVar[bool] = True
    """Whether labels depend on each other, given the history."""
    reads_inputs: ClassVar[bool] = False
    """Whether it reads features and amounts."""
    averages_weights: ClassVar[bool] = False
    """Whether it predicts with a running average of its weights."""
    unused_settings: ClassVar[Mapping[str, str]] = {}
    """Those that it takes and has no use for, and why."""

    def __init__(self, knowledge_weight: float, patience: int | None) -> None:
        super().__init__()
        require(0 <= knowledge_weight < math.inf, "--model.knowledge_weight", knowledge_weight, "0 or more")
        require(patience is None or patience >= 1, "--model.patience", patience, "at least 1")
        self.knowledge_weight, self.patience = float(knowledge_weight), patience and int(patience)
        self.threshold = self.baseline_threshold = math.nan
        """Until validation has chosen them."""
        self.amount_scales: dict[str, list[float]] = {}
        """Those of the moment at which its fit ended."""
        self.built_for: Schema | None = None
        self._processes = 1

    @property
    def schema(self) -> Schema:
        if not self.built_for:
            raise UserError(f"This {type(self).__name__} has no labels yet. Fit it, or load a checkpoint.")
        return self.built_for

    @property
    def is_sparse(self) -> bool:
        """Whether it reads a large catalogue by some columns at a time."""
        return False

    def check_settings(
        self, sizes: Sequence[str] = (), shares: Sequence[str] = (), amounts: Sequence[str] = ()
    ) -> None:
        for names, low, high, expected in (
            (sizes, 1, math.inf, "at least 1"),
            (shares, 0, 1, "at least 0 and below 1"),
            (amounts, 0, math.inf, "0 or more"),
        ):
            for name in names:
                require(low <= self.hparams[name] < high, f"--model.{name}", self.hparams[name], expected)

    @abstractmethod
    def networks(self, labels: int) -> tuple[nn.Module, Head]:
        """An encoder from `(times, labels, offsets)` to each event's history, and the head that reads it."""

    def build(self, schema: Schema) -> None:
        if schema.horizon and "trends" not in self.features:
            raise UserError(
                f"{type(self).__name__} predicts next events only. For a horizon, add --config models/tcmbn_plus."
            )
        schema = schema if self.reads_inputs else replace(schema, inputs=None)
        schema = replace(schema, q={}) if self.is_sparse and schema.core else replace(schema, core=0, owned=0)
        if not schema.core and len(schema.labels) > MAX_EXACT_LABELS:
            raise UserError(
                f"There are {len(schema.labels):,} labels, and {type(self).__name__} takes {MAX_EXACT_LABELS:,} as it "
                "is set. Use TCMBNPlus's defaults, coarser labels, --data.max_labels or --data.min_label_count."
            )
        self.built_for, labels = replace(schema, features=self.features), len(schema.labels)
        self.encoder, self.head = self.networks(labels)
        groups = [(schema.members(group), q) for group, q in schema.q.items()]
        self.knowledge = GroupKnowledge(labels, groups, self.knowledge_weight)
        self.baseline = PersonalFrequency(torch.tensor(schema.rates))

    def start_from(self, dataset: Dataset) -> None:
        """Set the weights that are known before the first step. Only the training split may be read."""

    def encode(self, batch: Batch) -> Any:
        """What the head reads, for each example."""
        sequences = batch.sequences
        return sequences.of_examples(self.encoder(sequences.times, sequences.labels.dense(), sequences.offsets))

    def gaps(self, history: Any) -> LogNormalMixture | None:
        """The time to each next event, if the model predicts it."""
        return None

    def activity(self, history: Any) -> Activity | None:
        """Who comes within the horizon and how often, if the model has one."""
        return None

    def amounts(self, history: Any) -> Tensor | None:
        """[examples, labels]: the mean amount in an event that holds the label, if the model predicts it."""
        return None

    def loss(self, history: Any, batch: Batch) -> Tensor:
        return self.head.loss(history, batch.targets, self.knowledge)

    def forward(self, batch: Batch) -> Distribution:
        """The distribution of each of `batch.targets`, given the events before it."""
        return self.head(self.encode(batch))

    def together(self, batch: Batch) -> Any:
        """The distribution whose covariance says which labels go together."""
        return self(batch)

    def training_step(self, batch: Batch | Shards, batch_idx: int) -> Tensor:
        if isinstance(batch, Shards):
            learned: list[Tensor] = [own for own in self.parameters() if own.requires_grad]
            loss = sharded_loss(lambda part: self.loss(self.encode(part), part), learned, batch)
        else:
            loss = self.loss(self.encode(batch), batch)
        # DDP averages the processes' gradients, and the loss is a sum over the whole batch.
        return loss if self._processes == 1 else loss * self._processes

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        history = self.encode(batch)
        log_prob, probabilities = self.head.score(history, batch.targets)
        return {
            "log_prob": log_prob,
            "probabilities": probabilities,
            "gaps": self.gaps(history),
            "activity": self.activity(history),
            "amounts": partial(self.amounts, history),
        }

    test_step = validation_step

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Any) -> None:
        """torch's own also opens a range for its profiler, which costs more than this does."""
        for parameter in chain.from_iterable(group["params"] for group in optimizer.param_groups):
            parameter.grad = None

    def on_train_start(self) -> None:
        self._processes = self.trainer.world_size

    def on_train_epoch_start(self) -> None:
        # Dropout depends on the seed and the epoch alone, so that a resumed run repeats an unbroken one.
        torch.manual_seed(hash((global_seed(), self.current_epoch, self.global_rank)))

    @property
    def may_fuse(self) -> bool:
        """Under mixed precision, Lightning cannot clip a fused optimizer's gradients."""
        return not (self.trainer.gradient_clip_val and "mixed" in self.trainer.precision)


def expected_amounts(outputs: dict[str, Any]) -> Tensor | None:
    """[examples, labels], from a validation step's outputs. Epochs have no need of them, so they are found late."""
    if (each := outputs["amounts"]()) is None:
        return None
    return outputs["probabilities"] * each * (outputs["activity"].repeats if outputs["activity"] else 1)
