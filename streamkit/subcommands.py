"""`lightning fit`, `validate`, `test` and `predict`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from lightning.fabric.utilities.exceptions import MisconfigurationException

from streamkit.cli import StreamCLI
from streamkit.console import show
from streamkit.errors import UserError, require
from streamkit.table_files import require_apart


def fit(arguments: Sequence[str]) -> None:
    train(StreamCLI("fit", arguments))


def train(cli: StreamCLI) -> None:
    trainer, checkpoints = cli.trainer, cli.checkpoints
    metrics = cli.start()
    try:
        trainer.fit(cli.model, datamodule=cli.datamodule, ckpt_path=cli.config.ckpt_path, weights_only=True)
    except MisconfigurationException as error:
        raise UserError(f"The --trainer settings cannot be used: {error}") from error
    except SystemExit:
        if hasattr(cli.run, "path") and Path(checkpoints.last_model_path).exists():
            show(trainer, f"\nStopped. To resume: lightning fit --ckpt_path {shlex.quote(checkpoints.last_model_path)}")
        raise
    metrics |= cli.run.fit_figures() | cli.model.fit_figures()
    splits = cli.model.splits_to_score()
    if cli.model.monitor:
        metrics |= _validate_best(cli, metrics["fit/seconds"])
    elif "val" in splits:
        metrics |= cli.score("val", None)
    if "test" in splits:
        # Validation has left the best weights and their thresholds in the model.
        metrics |= cli.score("test", None)
    cli.finish(metrics, "test" if "test" in splits else "val")


def validate(arguments: Sequence[str]) -> None:
    _score_checkpoint(StreamCLI("validate", arguments), "val")


def test(arguments: Sequence[str]) -> None:
    _score_checkpoint(StreamCLI("test", arguments), "test")


def predict(arguments: Sequence[str]) -> None:
    cli = StreamCLI("predict", arguments)
    output, source = cli.config.output, cli.datamodule.hparams.get("path")
    if not output:
        raise UserError("`lightning predict` needs --output: a .csv or .parquet file to write.")
    if Path(output).suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"--output must end in .csv or .parquet, but is {output}.")
    require_apart(Path(output), source)
    top_k = cli.config.top_k
    require(top_k is None or top_k >= 1, "--top_k", top_k, "at least 1")
    if cli.trainer.is_global_zero:
        show(cli.trainer, *cli.model.write_predictions(cli.take_checkpoint(), cli.datamodule, Path(output), top_k))


def _validate_best(cli: StreamCLI, seconds: float) -> dict[str, float]:
    trainer, checkpoints = cli.trainer, cli.checkpoints
    if best := checkpoints.best_epoch:
        show(trainer, f"Trained to epoch {trainer.current_epoch} in {seconds:.0f} s; epoch {best} was best.\n")
        return {"fit/best_epoch": best, **cli.score("val", checkpoints.best_model_path)}
    show(trainer, "No epoch was kept as the best, so the final weights are scored.\n")
    scores = dict(cli.score("val", None))
    if checkpoints in trainer.checkpoint_callbacks:
        checkpoints.save_as_best(trainer)
    return scores


def _score_checkpoint(cli: StreamCLI, split: str) -> None:
    cli.finish(cli.start() | dict(cli.score(split, cli.config.ckpt_path)), split)
