"""`lightning fit`, `validate` and `test`, on `LightningCLI`."""

import logging
import shlex
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from streamkit.best_and_last import BestAndLast
from streamkit.checkpoints import read_checkpoint
from streamkit.console import FitProgress, show
from streamkit.errors import UserError
from streamkit.interfaces import StreamData, StreamModel
from streamkit.overhead import NoProfiler, skip_idle_hooks
from streamkit.parsing import parse
from streamkit.run_folder import RunFolder

TRAINER_DEFAULTS = {
    "default_root_dir": "runs",
    "devices": 1,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}


class StreamCLI(LightningCLI):
    """Builds the model, the data and a trainer that writes to a new run folder."""

    model: StreamModel
    datamodule: StreamData

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command = command
        for chatty in ("lightning.pytorch", "lightning.fabric"):
            logging.getLogger(chatty).setLevel(logging.WARNING)
        # Lightning's use of torch, which no user can act on.
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        super().__init__(
            StreamModel,
            StreamData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            parser_kwargs={"prog": f"lightning {command}", "exit_on_error": False, "description": None},
            args=list(arguments),
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to score, or to resume from.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config, self.notes = parse(parser, args, needs_checkpoint=self.command != "fit")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            # jsonargparse wraps what a constructor raises.
            raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init.trainer
        self.run = RunFolder(self.command, self.datamodule, self.parser.dump(self.config, skip_unset=False))
        self.checkpoints = BestAndLast(self.run, self.model.monitor, self.model.monitor_mode)
        callbacks = (
            settings.callbacks if isinstance(settings.callbacks, list) else [*filter(None, [settings.callbacks])]
        )
        callbacks.append(self.run)
        if settings.enable_progress_bar is not False and not any(isinstance(found, ProgressBar) for found in callbacks):
            callbacks.append(FitProgress(self.model.monitor))
        if settings.enable_checkpointing is not False:
            callbacks.append(self.checkpoints)
        try:
            trainer = super().instantiate_trainer(callbacks=callbacks, profiler=settings.profiler or NoProfiler())
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"The --trainer settings cannot be used: {error}") from error
        # The model's callbacks go first, since they log the figures that the others record.
        self.model.trainer = trainer
        trainer.callbacks[:0] = self.model.configure_callbacks()  # type: ignore[attr-defined]
        skip_idle_hooks(trainer.callbacks, self.model)  # type: ignore[attr-defined]
        return trainer

    def start(self) -> dict[str, Any]:
        """Read the data and describe it. Returns the figures that every run reports."""
        self.datamodule.setup(self.command)
        if self.config.ckpt_path:
            self.model.adopt(
                read_checkpoint(Path(self.config.ckpt_path)), self.datamodule, training=self.command == "fit"
            )
        show(self.trainer, *self.datamodule.describe(), *(f"Note: {note}." for note in self.notes), "")
        return {"data": self.datamodule.edition, **self.datamodule.counts()}

    def score(self, split: str, ckpt_path: str | None) -> Mapping[str, float]:
        evaluate = self.trainer.test if split == "test" else self.trainer.validate
        results = evaluate(
            self.model, datamodule=self.datamodule, ckpt_path=ckpt_path, weights_only=True, verbose=False
        )
        return results[0] if results else {}

    def finish(self, metrics: Mapping[str, Any], split: str) -> None:
        self.run.open(self.trainer)
        if self.trainer.is_global_zero:
            self.run.write_metrics(metrics)
        show(self.trainer, self.model.score_table(metrics, split), f"Run: {self.run.path}")


def fit(arguments: Sequence[str]) -> None:
    cli = StreamCLI("fit", arguments)
    trainer, checkpoints = cli.trainer, cli.checkpoints
    metrics = cli.start()
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.config.ckpt_path, weights_only=True)
    except SystemExit:
        if hasattr(cli.run, "path") and Path(checkpoints.last_model_path).exists():
            show(trainer, f"\nStopped. To resume: lightning fit --ckpt_path {shlex.quote(checkpoints.last_model_path)}")
        raise
    metrics |= cli.run.fit_figures() | cli.model.fit_figures()
    saving = checkpoints in trainer.checkpoint_callbacks
    if checkpoints.best_epoch:
        metrics |= {"fit/best_epoch": checkpoints.best_epoch, **cli.score("val", checkpoints.best_model_path)}
        seconds, best = metrics["fit/seconds"], checkpoints.best_epoch
        show(trainer, f"Trained to epoch {trainer.current_epoch} in {seconds:.0f} s; epoch {best} was best.\n")
    else:
        metrics |= cli.score("val", None)
        if saving:
            checkpoints.save_as_best(trainer)
    split = "test" if cli.datamodule.has_test_split() else "val"
    if split == "test":
        metrics |= cli.score("test", None)
    cli.finish(metrics, split)


def validate(arguments: Sequence[str]) -> None:
    _score_checkpoint(StreamCLI("validate", arguments), "val")


def test(arguments: Sequence[str]) -> None:
    _score_checkpoint(StreamCLI("test", arguments), "test")


def _score_checkpoint(cli: StreamCLI, split: str) -> None:
    cli.finish(cli.start() | dict(cli.score(split, cli.config.ckpt_path)), split)
