"""`LightningCLI`, set up for this project's models, run folders and console."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from jsonargparse import Namespace
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from streamkit.best_and_last import BestAndLast, OnePassCheckpoints
from streamkit.console import FitProgress, show
from streamkit.errors import UserError
from streamkit.interfaces import StreamData, StreamModel
from streamkit.overhead import NoProfiler, skip_idle_hooks
from streamkit.parsing import parse
from streamkit.run_folder import RunFolder
from streamkit.tracking import finish_tracking, start_tracking

TRAINER_DEFAULTS: dict[str, Any] = {
    "default_root_dir": "runs",
    "devices": 1,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
WRITES_REPORT = True
HELP = {
    "usage": "%(prog)s [--config CONFIG ...] [--ckpt_path CKPT] [--{model,data,trainer}.SETTING VALUE ...]",
    "description": "Later configs and flags win. For the model's and the data's settings, add --print_config to a "
    "command, or ask as in --model.help sftl_lightning.SFTL and --data.help tcmbn_lightning.DefiData.",
}


def quiet_lightning() -> None:
    for chatty in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # No user can act on these.
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("ignore", message=r"\s*Changing class_path from")
    warnings.filterwarnings("ignore", message="Be aware that when using `ckpt_path`, callbacks")


class StreamCLI(LightningCLI):
    """Builds the model, the data and a trainer that writes to a new run folder."""

    model: StreamModel
    datamodule: StreamData

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command = command
        quiet_lightning()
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
            parser_kwargs={"prog": f"lightning {command}", "exit_on_error": False, **HELP},
            args=list(arguments),
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint to score, or to resume from.")
        parser.add_argument("--report", type=bool, default=WRITES_REPORT, help="Whether a run gets its report.html.")
        if self.command == "predict":
            parser.add_argument("--output", type=str | None, help="The CSV or Parquet file to write.")
            parser.add_argument("--top_k", type=int | None, help="For events: only so many labels of each entity.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config, self._checkpoint, self.notes = parse(parser, args, needs_checkpoint=self.command != "fit")

    def instantiate_classes(self) -> None:
        try:
            super().instantiate_classes()
        except ValueError as error:
            # jsonargparse wraps what a constructor raises.
            raise error.__cause__ if isinstance(error.__cause__, UserError) else error from None

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        settings = self.config_init.trainer
        # The data's own reading of its settings has absolute paths, so the saved config works from any folder.
        self.config.data.init_args.update(Namespace(**self.datamodule.hparams))
        self.run = RunFolder(self.command, self.datamodule, self.parser.dump(self.config, skip_unset=False))
        monitor, mode = self.model.monitor, self.model.monitor_mode
        self.checkpoints = BestAndLast(self.run, monitor, mode) if monitor else OnePassCheckpoints(self.run)
        callbacks = (
            settings.callbacks if isinstance(settings.callbacks, list) else [*filter(None, [settings.callbacks])]
        )
        callbacks.append(self.run)
        if settings.enable_progress_bar is not False and not any(isinstance(found, ProgressBar) for found in callbacks):
            callbacks.append(FitProgress(monitor))
        if settings.enable_checkpointing is not False:
            callbacks.append(self.checkpoints)
        if self.model.cpu_only:
            settings.accelerator = "cpu"
        try:
            trainer = super().instantiate_trainer(callbacks=callbacks, profiler=settings.profiler or NoProfiler())
        except (MisconfigurationException, ValueError) as error:
            raise UserError(f"The --trainer settings cannot be used: {error}") from error
        # The model's callbacks go first, since they log the figures that the others record.
        self.model.trainer = trainer
        trainer.callbacks[:0] = self.model.configure_callbacks()  # type: ignore[attr-defined]
        skip_idle_hooks(trainer.callbacks, self.model)  # type: ignore[attr-defined]
        return trainer

    def take_checkpoint(self) -> dict[str, Any]:
        """The one given, or {}. Lightning loads its own copy, so this one need not stay in memory for the run."""
        checkpoint, self._checkpoint = self._checkpoint, None
        return checkpoint or {}

    def start(self) -> dict[str, Any]:
        """Read the data and describe it. Returns the figures that every run reports."""
        self.datamodule.setup(self.command)
        if checkpoint := self.take_checkpoint():
            training = self.command == "fit"
            if training and "optimizer_states" not in checkpoint:
                raise UserError(f"{self.config.ckpt_path} holds only weights, so it can be scored but not resumed.")
            self.model.adopt(checkpoint, self.datamodule, training)
        show(self.trainer, *self.datamodule.describe(), *(f"Note: {note}." for note in self.notes), "")
        start_tracking(self.trainer, self.run.config)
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
        finish_tracking(self.trainer, metrics)
        show(self.trainer, self.model.score_table(metrics, split))
        if self.config.report and self.trainer.is_global_zero:
            title, page = f"{type(self.model).__name__} on {self.datamodule.edition}", self.run.path / "report.html"
            self.model.report(self.run, metrics, split).write(page, title, self.datamodule.describe(), metrics)
            show(self.trainer, f"Report: {page}")
        show(self.trainer, f"Run: {self.run.path}")
