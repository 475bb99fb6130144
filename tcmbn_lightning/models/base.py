"""The LightningModule that owns the steps for every event model."""

import math
import statistics
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import WandbLogger
from rich.console import Group, RenderableType
from torch import Tensor, nn
from torch.distributions import Distribution

from streamkit.console import console_table
from streamkit.errors import UserError, require
from streamkit.report.page import Report
from streamkit.runs.run_folder import RunFolder
from streamkit.runs.task import StreamData, StreamModel
from streamkit.storage.checkpoints import global_seed
from streamkit.tables.overwriting import require_no_data
from streamkit.tables.splits import Split
from tcmbn_lightning.callbacks.causality import Causality
from tcmbn_lightning.callbacks.cpu_settings import CpuSettings
from tcmbn_lightning.callbacks.epoch_figures import EpochFigures
from tcmbn_lightning.callbacks.gap_scoring import GapScoring
from tcmbn_lightning.callbacks.label_graphs import LabelGraphs
from tcmbn_lightning.callbacks.scoring import Scoring
from tcmbn_lightning.data.batches import Batch
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.learned import Learned
from tcmbn_lightning.data.module import EventsData
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.models.score_tables import doubt, score_frames
from tcmbn_lightning.nn.frequency import PersonalFrequency
from tcmbn_lightning.nn.gaps import LogNormalMixture
from tcmbn_lightning.nn.heads import Head
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tcmbn_lightning.prediction.forecasts import write_forecasts
from tcmbn_lightning.report.sections import event_report


class EventModel(StreamModel):
    """An encoder and a head, made once the data or a checkpoint has said what the labels are.

    A subclass saves its hyperparameters, and gives `networks` and `configure_optimizers`.
    """

    monitor, monitor_mode = "val/auc", "max"
    least_gain: ClassVar[float] = 0
    """What the early stop counts as better."""
    reads_rows: ClassVar[bool] = True
    """Whether the encoder needs the batch's earlier rows, or finds the past for itself."""
    sees_next_time: ClassVar[bool] = False
    """Such a model's scores are no likelihood, and it cannot forecast."""
    has_graph: ClassVar[bool] = True
    """Whether labels depend on each other, given the history."""
    schema: Schema

    def __init__(self, knowledge_weight: float, patience: int) -> None:
        super().__init__()
        require(0 <= knowledge_weight < math.inf, "--model.knowledge_weight", knowledge_weight, "0 or more")
        require(patience >= 1, "--model.patience", patience, "at least 1")
        self.knowledge_weight, self.patience = float(knowledge_weight), int(patience)
        self.threshold = self.baseline_threshold = math.nan
        """Until validation has chosen them."""
        self.learned: Learned | None = None
        self._epoch_figures = EpochFigures()

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this dozens of times a step, and a string needs none of nn.Module's checks.
        (object.__setattr__ if name == "_current_fx_name" else nn.Module.__setattr__)(self, name, value)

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
        self.schema, labels = schema, len(schema.labels)
        self.encoder, self.head = self.networks(labels)
        groups = [(schema.members(group), q) for group, q in schema.q.items()]
        self.knowledge = GroupKnowledge(labels, groups, self.knowledge_weight)
        self.baseline = PersonalFrequency(torch.zeros(labels))

    def start_from(self, events: Events) -> None:
        """Set what is known before the first step. Only the training split may be read."""
        self.baseline.rates[:] = torch.from_numpy(events.training_rates(len(self.schema.labels)))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Become the checkpoint's model, ready to predict."""
        self.build(Schema(**checkpoint["schema"]))
        self._take_facts(checkpoint)
        try:
            self.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            raise UserError(
                f"The checkpoint's weights do not fit {type(self).__name__} as it is defined here. The class must be "
                f"as in training, and call save_hyperparameters().\n{str(error).splitlines()[-1].strip()}"
            ) from error
        self.eval()

    def encode(self, batch: Batch) -> Any:
        """What the head reads, for each scored row."""
        return batch.scored_rows(self.encoder(batch.times, batch.labels, batch.offsets))

    def gaps(self, history: Any) -> LogNormalMixture | None:
        """The time to each next event, if the model predicts it."""
        return None

    def loss(self, history: Any, batch: Batch) -> Tensor:
        return self.head.loss(history, batch.targets, self.knowledge)

    def forward(self, batch: Batch) -> Distribution:
        """The distribution of each of `batch.targets`, given the events before it."""
        return self.head(self.encode(batch))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = self.loss(self.encode(batch), batch)
        # DDP averages the processes' gradients, and the loss is a sum over the whole batch.
        return loss if self._processes == 1 else loss * self._processes

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        history = self.encode(batch)
        log_prob, probabilities = self.head.score(history, batch.targets)
        return {"log_prob": log_prob, "probabilities": probabilities, "gaps": self.gaps(history)}

    test_step = validation_step

    def configure_callbacks(self) -> list[Callback]:
        """Scoring, early stopping and graphs for W&B, unless the trainer has its own."""
        stopping = EarlyStopping(
            self.monitor, self.least_gain, self.patience, mode=self.monitor_mode, strict=False, check_finite=False
        )
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks = [CpuSettings(), Causality(), Scoring(), GapScoring(), self._epoch_figures, stopping]
        if self.has_graph and any(isinstance(logger, WandbLogger) for logger in self.trainer.loggers):
            callbacks.append(LabelGraphs())
        return [own for own in callbacks if not any(isinstance(c, type(own)) for c in present)]

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._processes = self.trainer.world_size
        data = self._data
        if hasattr(self, "schema"):
            data.use_labels_of(self.schema, training=stage == "fit")
        else:
            averaging = (own for own in self.trainer.callbacks if "WeightAveraging" in type(own).__name__)  # type: ignore[attr-defined]
            if found := next(averaging, None):
                raise UserError(f"{type(found).__name__} copies a model before the data has given it its layers.")
            self.build(data.schema)
            self.start_from(data.events)
        self._track_learning(data, stage)

    def on_train_epoch_start(self) -> None:
        # Dropout depends on the seed and the epoch alone, so that a resumed run repeats an unbroken one.
        torch.manual_seed(hash((global_seed(), self.current_epoch, self.global_rank)))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["schema"] = asdict(self.schema)
        checkpoint["thresholds"] = {"model": self.threshold, "baseline": self.baseline_threshold}
        checkpoint["data"] = (self.learned or Learned.of(self._data, None)).stored()
        figures = self.trainer.callback_metrics
        checkpoint["scores"] = {name: float(figures[name]) for name in figures if "val" in name}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer is None:
            self._take_facts(checkpoint)
            self.build(Schema(**checkpoint["schema"]))
            return
        self.adopt(checkpoint, self._data, str(self.trainer.state.fn.value))  # type: ignore[union-attr]
        if checkpoint["data"]["fingerprint"] != self._data.events.fingerprint():
            # The best score so far and the early stop's count say nothing about other data.
            checkpoint["callbacks"] = {}

    def adopt(self, checkpoint: dict[str, Any], data: StreamData, command: str) -> None:
        assert isinstance(data, EventsData)
        _require_same_edition(checkpoint, data)
        schema, training = Schema(**checkpoint["schema"]), command == "fit"
        data.use_labels_of(schema, training)
        data.check_time_unit(schema)
        schema = replace(schema, groups=data.schema.groups, q=data.schema.q) if training else schema
        if schema != getattr(self, "schema", None):
            self.build(schema)
        self._take_facts(checkpoint)
        self._track_learning(data, command)

    def idle_settings(self, data: StreamData) -> dict[str, str]:
        assert isinstance(data, EventsData)
        return {} if data.schema.q else {"knowledge_weight": "the data has no group of labels with a q"}

    def fit_figures(self) -> dict[str, float]:
        return {"train/events_per_second": statistics.median(self._epoch_figures.speeds or [math.nan])}

    def splits_to_score(self) -> list[str]:
        return ["val", "test"] if self._data.has_test_split() else ["val"]

    def score_table(self, metrics: Mapping[str, Any], split: str) -> RenderableType:
        labels, *times = score_frames(type(self).__name__, metrics, split, self.schema.time_unit)
        tables: list[RenderableType] = [
            console_table(labels, ".4f"),
            *(Group("", console_table(own, ".4f")) for own in times),
        ]
        return Group(*tables, *filter(None, [doubt(metrics, split)]))

    def report(self, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
        return event_report(self, self._data, run, metrics, split)

    def write_predictions(
        self, checkpoint: dict[str, Any], data: StreamData, output: Path, top_k: int | None
    ) -> list[str]:
        assert isinstance(data, EventsData)
        readings = checkpoint["settings"]["data"]["init_args"], data.hparams
        for columns in dict.fromkeys(map(_columns_of, readings)):
            require_no_data(output, columns, ["probability", "predicted"])
        self.prepare_to_predict(checkpoint, data)
        return write_forecasts(self, data, output, top_k)

    def prepare_to_predict(self, checkpoint: dict[str, Any], data: EventsData) -> None:
        self.restore(checkpoint)
        data.read_histories(self.schema)
        _require_same_edition(checkpoint, data)

    def _take_facts(self, checkpoint: dict[str, Any]) -> None:
        thresholds = checkpoint["thresholds"]
        # Before any validation, format 1 has thresholds of 0.5 and an empty list for the labels' own.
        chosen = thresholds.get("labels") != []
        self.threshold, self.baseline_threshold = (
            thresholds[own] if chosen else math.nan for own in ("model", "baseline")
        )
        if (learned := Learned(checkpoint["settings"]["data"], **checkpoint["data"])) != self.learned:
            self.learned = learned

    def _track_learning(self, data: EventsData, stage: str) -> None:
        if stage == "fit":
            self.learned = Learned.of(data, self.learned)
        elif self.learned and stage in ("validate", "test"):
            self.learned.leave_out_of(data, Split.TEST if stage == "test" else Split.VAL)

    @property
    def _data(self) -> EventsData:
        return self.trainer.datamodule  # type: ignore[attr-defined]


def _columns_of(reading: Mapping[str, Any]) -> tuple[str, ...]:
    return reading.get("entity", "entity"), reading.get("time", "time"), *(reading.get("labels") or ["label"])


def _require_same_edition(checkpoint: dict[str, Any], data: EventsData) -> None:
    trained_on = checkpoint["data"]["edition"]
    if not data.is_given and data.edition != trained_on:
        raise UserError(
            f"The checkpoint was trained on {trained_on}, but the data found here is {data.edition}.\n"
            "Set TCMBN_DATA as it was for the fit, or give --data.path."
        )
