"""Lightning's `Trainer`, with this project's defaults. Settings that would fail are refused before any training."""

import logging
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from streamkit.errors import UserError, require
from streamkit.private import load_given_checkpoints_only, pass_sigterm_on, starts_by_command
from streamkit.runs.overhead import NoProfiler
from streamkit.storage.checkpoints import WholeCheckpoints

TRAINER_DEFAULTS: dict[str, Any] = {
    "default_root_dir": "runs",
    "devices": 1,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
}
PRECISIONS = "32-true", "bf16-mixed", "16-mixed"


def quiet_lightning() -> None:
    for chatty in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    # No user can act on these.
    warnings.filterwarnings("ignore", message=".*LeafSpec.*")
    warnings.filterwarnings("ignore", message=r"\s*Changing class_path from")
    warnings.filterwarnings("ignore", message="Be aware that when using `ckpt_path`, callbacks")


def make_trainer(given: Mapping[str, Any], callbacks: Sequence[Callback], cpu_only: bool) -> Trainer:
    settings = {**TRAINER_DEFAULTS, **given, "callbacks": list(callbacks)}
    settings["plugins"] = [*as_list(settings.get("plugins")), WholeCheckpoints()]
    settings["profiler"] = settings.get("profiler") or NoProfiler()
    # Left to itself, Lightning would also choose Apple's GPU.
    if cpu_only or (settings.get("accelerator", "auto") == "auto" and not torch.cuda.is_available()):
        settings["accelerator"] = "cpu"
        warnings.filterwarnings("ignore", message="GPU available but not used")
    require(not settings.get("barebones"), "--trainer.barebones", True, "false, since a run needs its callbacks")
    interval = settings.get("val_check_interval")
    require(isinstance(interval, int | float | None), "--trainer.val_check_interval", interval, "steps, or a share")
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, ImportError) as error:
        raise unusable(error) from error
    load_given_checkpoints_only(trainer)
    pass_sigterm_on(trainer)
    check_trainer(trainer, cpu_only)
    # Processes that are spawned or forked end with the fit, and would take its results with them.
    is_plain_ddp = isinstance(trainer.strategy, DDPStrategy) and starts_by_command(trainer.strategy)
    if not (is_plain_ddp or isinstance(trainer.strategy, SingleDeviceStrategy)):
        raise UserError(
            f"--trainer.strategy {settings.get('strategy')} cannot be used. For several processes, give ddp."
        )
    return trainer


def check_trainer(trainer: Trainer, cpu_only: bool) -> None:
    """What holds for a user's own `Trainer` too."""
    if not cpu_only and (device := trainer.strategy.root_device.type) not in ("cpu", "cuda"):
        raise UserError(
            f"The device {device!r} lacks float64, which the scores need. Give the accelerator cpu or cuda."
        )
    require(trainer.precision in PRECISIONS, "--trainer.precision", trainer.precision, "32, bf16-mixed or 16-mixed")
    for name in ("accumulate_grad_batches", "check_val_every_n_epoch"):
        require((value := getattr(trainer, name)) is None or value >= 1, f"--trainer.{name}", value, "at least 1")


def check_steps(trainer: Trainer, batches: Mapping[str, int]) -> None:
    """Given how many batches each of "train", "val" and "test" has, if it is used."""
    steps = {}
    for split, count in batches.items():
        limit = getattr(trainer, name := f"limit_{split}_batches")
        steps[split] = min(count, limit) if isinstance(limit, int) else int(count * limit)
        expected = f"0, or at least one of the {count:,} batches"
        require(steps[split] > 0 or not limit, f"--trainer.{name}", limit, expected)
    if steps.get("train") and isinstance(interval := trainer.val_check_interval, int):
        fits = 1 <= interval <= (steps["train"] if trainer.check_val_every_n_epoch else interval)
        require(fits, "--trainer.val_check_interval", interval, f"from 1 to an epoch's {steps['train']:,} steps")


def unusable(error: Exception) -> UserError:
    return UserError(f"The --trainer settings cannot be used: {error}")


def as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given] if given else []
