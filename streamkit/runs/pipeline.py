"""One run from start to end, for the command and for Python alike: read, train, score the best epoch, and report."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from rich.console import RenderableType

from streamkit.errors import UserError, require
from streamkit.runs import slurm
from streamkit.runs.best_and_last import BestAndLast, OnePassCheckpoints
from streamkit.runs.overhead import skip_idle_hooks
from streamkit.runs.progress import FitProgress, show
from streamkit.runs.run_folder import RunFolder
from streamkit.runs.task import StreamData, StreamModel
from streamkit.runs.trainers import as_list, check_steps, make_trainer, unusable
from streamkit.signals import exiting_on_sigterm
from streamkit.storage.archives import write_archive
from streamkit.storage.checkpoints import read_checkpoint
from streamkit.tables.splits import Split
from streamkit.tracking import finish_tracking, start_tracking

SCORES = "val/", "test/", "baseline/", "compared/"
FINAL = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
SPLITS_READ = {"fit": list(Split), "validate": [Split.VAL], "test": [Split.TEST]}


class Pipeline:
    """A model, its data, and a trainer that writes to a new run folder. `start` comes first, and `finish` last.

    Args:
        command: fit, update, validate or test.
        settings: the `Trainer`'s.
        config: all the run's settings, as YAML.
        root: where the run's folder is made; by default the trainer's root.
    """

    def __init__(
        self,
        command: str,
        model: StreamModel,
        data: StreamData,
        settings: Mapping[str, Any],
        config: str,
        root: Path | None = None,
        verbose: bool = True,
    ) -> None:
        self._command, self.model, self.data, self.task, self._verbose = command, model, data, model.task, verbose
        self.run, self._settings = RunFolder(command, config, root), settings
        monitor, mode = model.monitor, model.monitor_mode
        self.checkpoints = BestAndLast(self.run, monitor, mode) if monitor else OnePassCheckpoints(self.run)
        callbacks = [*as_list(settings.get("callbacks")), self.run]
        has_bar = any(isinstance(own, ProgressBar) for own in callbacks)
        if settings.get("enable_progress_bar") is not False and not has_bar:
            callbacks.append(FitProgress(monitor))
        if settings.get("enable_checkpointing") is not False:
            callbacks.append(self.checkpoints)
        self.trainer = model.trainer = make_trainer(settings, callbacks, model.cpu_only)
        self.trainer.datamodule = data  # type: ignore[attr-defined]
        # The task's callbacks go first, since they log the figures that the others record.
        self.trainer.callbacks[:0] = model.configure_callbacks()  # type: ignore[attr-defined]
        skip_idle_hooks(self.trainer.callbacks, model)  # type: ignore[attr-defined]
        self.metrics: dict[str, Any] = {}
        self._ckpt_path: str | None = None

    def start(
        self, ckpt_path: str | None = None, checkpoint: dict[str, Any] | None = None, notes: Sequence[str] = ()
    ) -> None:
        """Read the data, match it with any checkpoint, and describe it."""
        self.data.setup(self._command)
        notes, training = list(notes), self._command == "fit"
        if training:
            self.run.slurm_mark = slurm.job_mark(self.run.config, self.data.fingerprint)
            if own := slurm.checkpoint_before_requeue(self.run.root(self.trainer), self.run.slurm_mark):
                ckpt_path, checkpoint = str(own), read_checkpoint(own)
                notes.append(f"this job was requeued, and continues from {own}")
        if checkpoint:
            if training and "optimizer_states" not in checkpoint:
                raise UserError(f"{ckpt_path} holds only weights, so it cannot be resumed. Give the run's last.ckpt.")
            self.task.preview(checkpoint, self._command)
            self.run.history = [] if training else checkpoint.get("history", [])
        self._ckpt_path = ckpt_path
        check_steps(self.trainer, self.data.batch_counts(SPLITS_READ[self._command]))
        self._show(*self._description(), *(f"Note: {note}." for note in notes), "")
        start_tracking(self.trainer, self.run.config)
        self.metrics = {"data": self.data.edition, **self.data.counts()}

    def fit(self) -> None:
        with self._running():
            self.trainer.fit(self.model, datamodule=self.data, ckpt_path=self._ckpt_path, weights_only=True)
        self.metrics |= self.run.fit_figures() | self.task.fit_figures()
        splits = self.task.splits_to_score()
        if self.model.monitor:
            self._validate_best()
        elif "val" in splits:
            self._score("val", None)
        if "test" in splits:
            # Validation has left the best weights and their thresholds in the model.
            self._score("test", None)
        self._compare()
        if self._keeps_best:
            self._add_results(Path(self.checkpoints.best_model_path))

    def fit_final(self) -> Path | None:
        """After `finish`, which needs the weights that were scored: go on from them, and write `final.ckpt`."""
        if not self._keeps_best or not (epochs := self.task.begin_final(self.checkpoints.best_epoch or 1)):
            return None
        return self._go_on(epochs)

    def update(self, checkpoint: dict[str, Any]) -> Path:
        """In place of all the other steps: score the checkpoint on later rows, learn them, and write `final.ckpt`."""
        require(self.trainer.world_size == 1, "--trainer.devices", self.trainer.world_size, "1 for an update")
        scores, shown = self.task.begin_update(checkpoint)
        self.metrics = {"data": self.data.edition, **self.data.counts(), **scores}
        self._show(*shown)
        self.trainer.strategy.connect(self.model)
        self.run.open(self.trainer)
        started, path = time.perf_counter(), self._go_on(1)
        self.run.write_metrics(self.metrics | {"fit/seconds": time.perf_counter() - started})
        return path

    def _go_on(self, epochs: int) -> Path:
        kept = {name: value for name, value in self._settings.items() if not name.startswith(("min_", "max_", "val_"))}
        settings = kept | FINAL | {"max_epochs": epochs, "max_steps": self.trainer.max_steps}
        trainer, path = make_trainer(settings, [], self.model.cpu_only), self.run.path / "final.ckpt"
        with self._running():
            trainer.fit(self.model.train(), datamodule=self.data)
        trainer.save_checkpoint(path, weights_only=True)
        self._add_results(path)
        return path

    def score_checkpoint(self) -> None:
        limit = self.trainer.limit_test_batches
        require(bool(limit) or self._command != "test", "--trainer.limit_test_batches", limit, "above 0 for a test")
        self._score("test" if self._command == "test" else "val", self._ckpt_path)
        self._compare()

    def finish(self, report: bool) -> None:
        trainer, metrics, split = self.trainer, self.metrics, self._last_split
        self.run.open(trainer)
        if trainer.is_global_zero:
            self.run.write_metrics(metrics)
        finish_tracking(trainer, metrics)
        self._show(self.task.score_table(metrics, split))
        if report and trainer.is_global_zero:
            title, page = f"{type(self.model).__name__} on {self.data.edition}", self.run.path / "report.html"
            self.task.report(self.run, metrics, split).write(page, title, self._description(), metrics)
            self._show(f"Report: {page}")

    @property
    def _keeps_best(self) -> bool:
        return bool(self.model.monitor) and self.checkpoints in self.trainer.checkpoint_callbacks

    @property
    def _last_split(self) -> str:
        return "test" if any(name.startswith("test/") for name in self.metrics) else "val"

    def _compare(self) -> None:
        if self.trainer.is_global_zero:
            self.metrics |= self.task.compare(self._last_split)

    def _add_results(self, path: Path) -> None:
        """What is known of the best weights only once the fit has ended."""
        if self.trainer.is_global_zero:
            scores = {name: score for name, score in self.metrics.items() if name.startswith(SCORES)}
            results = {"scores": scores, "history": self.run.history, **self.task.chosen()}
            write_archive(path, read_checkpoint(path) | results)

    def _description(self) -> list[str]:
        return [*self.data.describe(), *(f"  {note}" for note in self.task.remarks())]

    def _validate_best(self) -> None:
        trainer, checkpoints = self.trainer, self.checkpoints
        if best := checkpoints.best_epoch:
            seconds, self.metrics["fit/best_epoch"] = self.metrics["fit/seconds"], best
            self._show(f"Trained to epoch {trainer.current_epoch} in {seconds:.0f} s; epoch {best} was best.\n")
            self._score("val", checkpoints.best_model_path)
            return
        self._show("No epoch was kept as the best, so the final weights are scored.\n")
        self._score("val", None)
        if checkpoints in trainer.checkpoint_callbacks:
            checkpoints.save_as_best(trainer)

    def _score(self, split: str, ckpt_path: str | None) -> None:
        trainer, limit = self.trainer, self.trainer.limit_val_batches
        # A limit of 0 spares the epochs their validation, but the threshold still has to be chosen.
        trainer.limit_val_batches = limit or 1.0
        with self._running():
            evaluate = trainer.test if split == "test" else trainer.validate
            results = evaluate(self.model, datamodule=self.data, ckpt_path=ckpt_path, weights_only=True, verbose=False)
        trainer.limit_val_batches = limit
        self.metrics.update(*results)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with exiting_on_sigterm(), slurm.requeueing(self.trainer):
                yield
        except MisconfigurationException as error:
            raise unusable(error) from error
        except SystemExit as stop:
            # Lightning turns Ctrl-C into an exit with status 1.
            raise stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop from None

    def _show(self, *parts: RenderableType) -> None:
        if self._verbose:
            show(self.trainer, *parts)
