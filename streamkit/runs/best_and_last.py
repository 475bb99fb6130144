"""Keeps `best.ckpt` and `last.ckpt` in the run folder, each either whole or absent."""

import math
import shutil
import time
from pathlib import Path
from typing import Any, Literal

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn
from torch.serialization import get_unsafe_globals_in_checkpoint

from streamkit.errors import UserError
from streamkit.runs.progress import show
from streamkit.runs.run_folder import RunFolder
from streamkit.storage.archives import read_archive
from streamkit.storage.files import replacing

SECONDS_BETWEEN_SAVES = 60


class BestAndLast(Checkpoint):
    """Unlike `ModelCheckpoint`, it writes `last.ckpt` every epoch, and a resumed run inherits the best so far."""

    def __init__(self, run: RunFolder, monitor: str, mode: Literal["min", "max"]) -> None:
        self._run, self._monitor, self._sign = run, monitor, 1 if mode == "max" else -1
        self._best_score = -math.inf
        self._best_step: int | None = None
        self.best_epoch: int | None = None

    @property
    def best_model_path(self) -> str:
        return str(self._run.path / "best.ckpt")

    @property
    def last_model_path(self) -> str:
        return str(self._run.path / "last.ckpt")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.ckpt_path:
            return
        resumed = Path(trainer.ckpt_path)
        best = next((path for path in (resumed, resumed.with_name("best.ckpt")) if self._holds_best(path)), None)
        stopping = trainer.early_stopping_callback
        if not best:
            if self.best_epoch:
                missing = f"No whole best.ckpt of epoch {self.best_epoch} is beside it"
                show(trainer, f"{missing}, so the best is sought anew.")
            self._best_score, self._best_step, self.best_epoch = -math.inf, None, None
            if stopping:
                stopping.best_score = torch.tensor(math.inf if stopping.mode == "min" else -math.inf)
                stopping.wait_count = 0
        elif stopping and stopping.wait_count >= stopping.patience:
            trainer.should_stop = True
        if trainer.is_global_zero:
            _copy(resumed, self.last_model_path)
            if best:
                _copy(best, self.best_model_path)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """So that a run stopped in its first epoch can be resumed too, without any tuning that went before."""
        if trainer.ckpt_path:
            return
        self._write(trainer, self.last_model_path)
        if trainer.is_global_zero and (kinds := get_unsafe_globals_in_checkpoint(self.last_model_path)):
            raise UserError(
                f"A checkpoint of {type(pl_module).__name__} would hold {', '.join(sorted(kinds))}, and could not be "
                "loaded safely.\nGive the model only numbers, text and lists as settings."
            )

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        score = self._sign * float(trainer.callback_metrics[self._monitor])
        # Where the data leaves the score undefined, the latest weights stand as the best.
        if math.isnan(score) or score > self._best_score:
            self._best_score, self._best_step, self.best_epoch = score, trainer.global_step, trainer.current_epoch + 1
            if not trainer.is_last_batch:
                # Only a whole epoch resumes exactly, so last.ckpt waits for its end.
                self._write(trainer, self.best_model_path)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def save_as_best(self, trainer: Trainer) -> None:
        """For a fit that ended before any validation."""
        self._write(trainer, self.best_model_path)

    def state_dict(self) -> dict[str, Any]:
        return {"best_score": self._best_score, "best_step": self._best_step, "best_epoch": self.best_epoch}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._best_score, self._best_step = state_dict["best_score"], state_dict["best_step"]
        self.best_epoch = state_dict["best_epoch"]

    def _holds_best(self, path: Path) -> bool:
        if self._best_step is None or not isinstance(checkpoint := read_archive(path), dict):
            return False
        state = checkpoint.get("callbacks", {}).get(self.state_key)
        return checkpoint.get("global_step") == self._best_step and state == self.state_dict()

    def _save(self, trainer: Trainer) -> None:
        # Last first: a run killed between the two finds its best weights in last.ckpt.
        self._write(trainer, self.last_model_path)
        if self._best_step == trainer.global_step and trainer.is_global_zero:
            _copy(Path(self.last_model_path), self.best_model_path)
        trainer.strategy.barrier()

    @staticmethod
    def _write(trainer: Trainer, target: str) -> None:
        trainer.save_checkpoint(target, weights_only=False)


class OnePassCheckpoints(BestAndLast):
    """For a model that reads its data once: the latest state is the best, and a long pass is saved as it goes."""

    def __init__(self, run: RunFolder) -> None:
        super().__init__(run, monitor="", mode="min")
        self._saved_at = 0.0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.strategy.broadcast(time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES):
            self._write(trainer, self.last_model_path)
            self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._best_step = trainer.global_step
        self._save(trainer)


def _copy(source: Path, target: str) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)
