"""What the command line asks of a model and of its data, beyond Lightning's own interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from lightning import LightningDataModule, LightningModule
from lightning.pytorch.utilities.model_helpers import _restricted_classmethod
from rich.console import RenderableType

from streamkit.report.page import Report
from streamkit.runs.trainers import check_trainer
from streamkit.storage.checkpoints import WholeCheckpoints, require_whole, stamp, trained_paths
from streamkit.tables.splits import Split

if TYPE_CHECKING:
    from streamkit.runs.run_folder import RunFolder


class StreamData(LightningDataModule, ABC):
    """A data set that can say what it is. All of this is known once `setup` has run."""

    edition: str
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

    def sources(self, checkpoint: dict[str, Any]) -> list[str | Path | None]:
        """Where this data lies, and where all that the checkpoint was trained on did."""
        return [self.hparams.get("path"), *trained_paths(checkpoint)]


class StreamModel(LightningModule, ABC):
    """A model whose checkpoints hold their own settings."""

    monitor: ClassVar[str] = ""
    """The logged figure that chooses the best checkpoint. A model that learns in one pass has none."""
    monitor_mode: ClassVar[Literal["min", "max"]] = "min"
    cpu_only: ClassVar[bool] = False
    may_become: ClassVar[Mapping[str, Any]] = {}
    """The values that settings may take though a checkpoint has others."""
    _earlier_paths: Sequence[str] = ()

    def adopt(self, checkpoint: dict[str, Any], data: StreamData, command: str) -> None:
        """Take the checkpoint's shape and bring the data into line with it, or refuse data that does not fit."""

    def idle_settings(self, data: StreamData) -> dict[str, str]:
        """The model's settings that change nothing on this data, and why."""
        return {}

    @abstractmethod
    def fit_figures(self) -> dict[str, float]:
        """The `train/` entries of `metrics.json`."""

    @abstractmethod
    def splits_to_score(self) -> list[str]:
        """Which of "val" and "test" a fit ends by scoring."""

    @abstractmethod
    def score_table(self, metrics: Mapping[str, Any], split: str) -> RenderableType:
        """The scores that end a run on the console."""

    @abstractmethod
    def report(self, run: "RunFolder", metrics: Mapping[str, Any], split: str) -> Report:
        """What the run's page says, from the weights that were scored last."""

    @abstractmethod
    def write_predictions(
        self, checkpoint: dict[str, Any], data: StreamData, output: Path, top_k: int | None
    ) -> list[str]:
        """Answer the data's queries from the checkpoint. Returns lines for the console."""

    @_restricted_classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        require_whole(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def setup(self, stage: str) -> None:
        check_trainer(self.trainer, self.cpu_only)
        # NumPy scalars, as a hand-written sweep passes, would keep a checkpoint from loading with `weights_only`.
        for settings in (self.hparams, self.trainer.datamodule.hparams):  # type: ignore[attr-defined]
            settings.update({name: value.item() for name, value in settings.items() if isinstance(value, np.generic)})

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._earlier_paths = trained_paths(checkpoint)
        if self._trainer and not isinstance(self.trainer.strategy.checkpoint_io, WholeCheckpoints):
            require_whole(self.trainer.ckpt_path)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stamp(checkpoint, self.trainer)
        checkpoint["earlier_paths"] = list(self._earlier_paths)
