"""A run's own folder: its config, its learning curve and its final figures."""

import json
import math
import re
import time
from collections.abc import Mapping
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from streamkit.errors import UserError
from streamkit.runs.slurm import MARK_FILE
from streamkit.storage.files import replacing
from streamkit.tables.write import write_csv


class RunFolder(Callback):
    """Makes a new folder under the trainer's root, the same one for every process, and keeps `history.csv` in it."""

    def __init__(self, command: str, config: str, root: Path | None = None) -> None:
        self._command, self.config, self._root = command, config, root
        self.path, self.is_open = Path(), False
        self.slurm_mark = ""
        self.history: list[dict[str, float]] = []
        self.tables: dict[str, list[dict[str, Any]]] = {}
        self._epochs_run, self._started, self._ended = 0, 0.0, 0.0

    @classmethod
    def of(cls, trainer: Trainer) -> RunFolder | None:
        """The folder to write to, which only the first process has."""
        runs = (found for found in trainer.callbacks if isinstance(found, cls))  # type: ignore[attr-defined]
        return next(runs, None) if trainer.is_global_zero else None

    def root(self, trainer: Trainer) -> Path:
        return self._root or Path(trainer.default_root_dir)

    def open(self, trainer: Trainer) -> None:
        """Make the folder, unless this run has one. Nothing calls this until the data and checkpoint have loaded."""
        if not self.is_open:
            self.path = trainer.strategy.broadcast(self._create(trainer) if trainer.is_global_zero else Path())
            self.is_open = True

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.open(trainer)

    on_validation_start = on_test_start = on_fit_start

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = self._ended = time.perf_counter()

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # An epoch without validation must not show the scores of an earlier one.
        trainer.callback_metrics.clear()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epochs_run, self._ended = self._epochs_run + 1, time.perf_counter()
        figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.history.append({"epoch": trainer.current_epoch + 1, **figures})
        if trainer.is_global_zero:
            write_csv(self.path / "history.csv", self.history)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The best epoch's checkpoint knows nothing of the epochs after it.
        self.history = max(self.history, state_dict["history"], key=len)

    def fit_figures(self) -> dict[str, float]:
        return {"fit/seconds": self._ended - self._started, "fit/epochs_run": self._epochs_run}

    def write_table(self, name: str, rows: list[dict[str, Any]]) -> None:
        """As CSV, and kept for the report."""
        self.tables[name] = rows
        write_csv(self.path / f"{name}.csv", rows)

    def write_metrics(self, metrics: Mapping[str, Any]) -> None:
        flat = {name: _for_json(value) for name, value in metrics.items()}
        with replacing(self.path / "metrics.json") as partial:
            partial.write_text(json.dumps(flat, indent=2) + "\n")

    def _create(self, trainer: Trainer) -> Path:
        edition = re.sub(r"[^\w.-]+", "-", trainer.datamodule.edition)[:60]  # type: ignore[attr-defined]
        model = type(trainer.lightning_module).__name__.lower()
        name = dated(f"{edition}_{model}_{self._command}").name
        root = self.root(trainer)
        try:
            root.mkdir(parents=True, exist_ok=True)
            path = next(path for n in count(1) if _claim(path := root / (name if n == 1 else f"{name}-{n}")))
        except OSError as error:
            raise UserError(
                f"Cannot make a run folder in {root}: {error.strerror}. Set --trainer.default_root_dir."
            ) from error
        (path / "config.yaml").write_text(self.config, encoding="utf-8")
        if self.slurm_mark:
            (path / MARK_FILE).write_text(self.slurm_mark)
        return path


def dated(name: str, root: str | Path = "runs") -> Path:
    return Path(root, f"{datetime.now():%Y%m%d-%H%M%S}_{name}")


def _claim(path: Path) -> bool:
    try:
        path.mkdir()
    except FileExistsError:
        return False
    return True


def _for_json(value: object) -> object:
    """JSON has no NaN, so an undefined score is null. Scores are float32, and have no digits past the seventh."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.7g}") if math.isfinite(value) else None
