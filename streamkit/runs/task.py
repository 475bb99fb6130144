"""The three parts of a run: data that gives batches, a model that takes steps, and a task that does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import torch
from lightning import Callback, LightningDataModule, LightningModule
from rich.console import RenderableType

from streamkit.report.page import Report
from streamkit.runs.run_folder import RunFolder
from streamkit.runs.trainers import check_trainer
from streamkit.storage.checkpoints import WholeCheckpoints, require_whole, stamp, trained_paths
from streamkit.tables.splits import Split


class StreamData(LightningDataModule, ABC):
    """A data set that can say what it is, once `setup` has run."""

    @property
    @abstractmethod
    def edition(self) -> str:
        """The name that every output gives this data."""

    @abstractmethod
    def describe(self) -> list[str]:
        """What was read and what was left out, for the console."""

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """The `data/` entries of `metrics.json`."""

    @abstractmethod
    def fingerprint(self) -> str:
        """It changes with the data."""

    @abstractmethod
    def batch_counts(self, splits: list[Split]) -> dict[str, int]:
        """How many batches each of these has, as "train", "val" or "test", where it is not empty."""

    @abstractmethod
    def settled(self) -> dict[str, Any]:
        """The open settings that reading has decided. A checkpoint keeps them, to read later files in the same way."""

    def paths(self, checkpoint: dict[str, Any]) -> list[str | Path | None]:
        """Where this data lies, and where all that the checkpoint was trained on did."""
        return [self.hparams.get("path"), *trained_paths(checkpoint)]


class StreamModel(LightningModule, ABC):
    """Lightning calls a module for more than its steps. Those calls go on to the module's task."""

    monitor: ClassVar[str] = ""
    """The logged figure that chooses the best checkpoint. A model that learns in one pass has none."""
    monitor_mode: ClassVar[Literal["min", "max"]] = "min"
    cpu_only: ClassVar[bool] = False
    may_become: ClassVar[Mapping[str, Any]] = {}
    """The values that settings may take though a checkpoint has others."""

    def __init__(self) -> None:
        super().__init__()
        self.task = next(_TASKS[kind] for kind in type(self).__mro__ if kind in _TASKS)(self)

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning notes each hook's name here, dozens of times a step, and text needs none of nn.Module's checks.
        is_plain = name in self.__dict__ and (value is None or type(value) is str)
        (object.__setattr__ if is_plain else torch.nn.Module.__setattr__)(self, name, value)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        require_whole(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def configure_callbacks(self) -> list[Callback]:
        """The task's, unless the trainer has its own."""
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        return [own for own in self.task.callbacks() if not any(isinstance(found, type(own)) for found in present)]

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, self.cpu_only)
        self.task.set_up(stage)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.task.save(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        try:
            trainer = self.trainer
        except RuntimeError:
            return self.task.restore(checkpoint, None)
        if not isinstance(trainer.strategy.checkpoint_io, WholeCheckpoints):
            require_whole(trainer.ckpt_path)
        return self.task.restore(checkpoint, trainer.state.fn and trainer.state.fn.value)


class Task[Model: StreamModel, Data: StreamData](ABC):
    """Brings a model and its data together, and restores, predicts and reports. Only it changes both.

    A package names its models' base once, as in `class OwnTask(Task, serves=OwnModel)`. A stage is fit, validate or
    test.
    """

    def __init_subclass__(cls, serves: type[StreamModel]) -> None:
        super().__init_subclass__()
        _TASKS[serves] = cls

    def __init__(self, model: Model) -> None:
        self.model = model
        self.notes: list[str] = []
        self._earlier_paths: Sequence[str] = ()

    @property
    def trainer(self) -> Any:
        return self.model.trainer

    @property
    def data(self) -> Data:
        return self.trainer.datamodule

    @abstractmethod
    def callbacks(self) -> list[Callback]: ...

    @abstractmethod
    def preview(self, checkpoint: dict[str, Any], stage: str) -> None:
        """Before a run's folder is made: refuse data that does not fit the checkpoint, or note what it changes."""

    @abstractmethod
    def set_up(self, stage: str) -> None:
        """Once the data is read, and before any checkpoint is."""

    def save(self, checkpoint: dict[str, Any]) -> None:
        stamp(checkpoint, self.trainer, self.data.settled())
        checkpoint["earlier_paths"] = list(self._earlier_paths)

    def restore(self, checkpoint: dict[str, Any], stage: str | None) -> None:
        """All but the weights, which Lightning loads next. Without a stage there is no trainer and no data."""
        self._earlier_paths = trained_paths(checkpoint)

    def remarks(self) -> list[str]:
        """What is said of the data beside its own description."""
        return self.notes

    def idle_settings(self) -> dict[str, str]:
        """The model's settings that change nothing on this data, and why."""
        return {}

    @abstractmethod
    def fit_figures(self) -> dict[str, float]:
        """The `train/` entries of `metrics.json`."""

    @abstractmethod
    def splits_to_score(self) -> list[str]:
        """Which of "val" and "test" a fit ends by scoring."""

    def compare(self, split: str) -> dict[str, Any]:
        """Further entries of `metrics.json`, which set the weights that were scored last beside simple rivals."""
        return {}

    def chosen(self) -> dict[str, Any]:
        """What scoring the best weights has settled, as entries of their checkpoint."""
        return {}

    def begin_final(self, best_epoch: int) -> int:
        """From here on, train on what was held back too, for so many epochs. 0 where there is no need."""
        return 0

    def begin_update(self, checkpoint: dict[str, Any]) -> tuple[dict[str, float], list[RenderableType]]:
        """Load it, and from here on train on the data's later rows. Gives its scores on those, and what to show."""
        raise NotImplementedError

    @abstractmethod
    def score_table(self, metrics: Mapping[str, Any], split: str) -> RenderableType:
        """The scores that end a run on the console."""

    @abstractmethod
    def report(self, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
        """What the run's page says, from the weights that were scored last."""

    @abstractmethod
    def predict(self, checkpoint: dict[str, Any], output: Path, options: Mapping[str, Any]) -> list[str]:
        """Write the checkpoint's answers for the data. Returns lines for the console."""


_TASKS: dict[type, type[Task]] = {}
