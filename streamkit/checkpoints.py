"""The checkpoint format: Lightning's, plus a version and the settings that rebuild the run."""

import os
import pickle
import re
import sys
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning import LightningDataModule, LightningModule, Trainer

from streamkit.errors import UserError
from streamkit.files import replacing

FORMAT_VERSION = 1
OWN_CLASS = re.compile(r"(tcmbn|sftl)_lightning(\.\w+)+")
# Plain values that decide the result. Devices, loggers and folders belong to the machine, and are not stored.
TRAINER_SETTINGS = (
    "max_epochs",
    "min_epochs",
    "max_steps",
    "limit_train_batches",
    "check_val_every_n_epoch",
    "accumulate_grad_batches",
    "gradient_clip_val",
)


def global_seed() -> int:
    """The seed given to `seed_everything`, which every process shares."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def class_path(cls: type) -> str:
    """The name that its package exports a class by, if it does, so that checkpoints outlive a move between files."""
    package = cls.__module__.partition(".")[0]
    exported = getattr(sys.modules[package], cls.__qualname__, None) is cls
    return f"{package if exported else cls.__module__}.{cls.__qualname__}"


def stamp(checkpoint: dict[str, Any], trainer: Trainer) -> None:
    checkpoint["format_version"] = FORMAT_VERSION
    checkpoint["settings"] = {
        "seed_everything": global_seed(),
        "trainer": {name: getattr(trainer, name) for name in TRAINER_SETTINGS},
        "model": _arguments(trainer.lightning_module),
        "data": _arguments(trainer.datamodule),  # type: ignore[attr-defined]
    }


def write_without_trainer(path: Path, settings: dict[str, Any], **contents: Any) -> None:
    """A checkpoint of a model with no weights, from which Lightning starts a new loop."""
    blank = {"state_dict": {}, "optimizer_states": [], "lr_schedulers": [], "epoch": 0, "global_step": 0}
    versions = {"format_version": FORMAT_VERSION, "pytorch-lightning_version": lightning.__version__}
    write_checkpoint(path, {**blank, **versions, "settings": settings, **contents})


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(checkpoint, file)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint without running anything in it."""
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. Give a run's best.ckpt or last.ckpt as --ckpt_path.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise UserError(f"{path} is cut off, damaged or not a checkpoint. Try the run's other checkpoint.") from error
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise UserError(f"{path} was not written by this program. Give a run's best.ckpt or last.ckpt.")
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {checkpoint['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Install a newer release."
        )
    return checkpoint


def stored_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's settings as a config. Parsing one imports its classes, so only this project's are kept."""
    settings = checkpoint["settings"]
    config = {
        "seed_everything": int(settings["seed_everything"]),
        "trainer": {name: value for name, value in settings["trainer"].items() if name in TRAINER_SETTINGS},
    }
    for part in ("model", "data"):
        if OWN_CLASS.fullmatch(settings[part]["class_path"]):
            config[part] = {key: settings[part][key] for key in ("class_path", "init_args")}
    return config


def _arguments(module: LightningModule | LightningDataModule) -> dict[str, Any]:
    return {"class_path": class_path(type(module)), "init_args": dict(module.hparams)}
