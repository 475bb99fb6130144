"""The checkpoint format: Lightning's, plus a version and the settings that rebuild the run."""

import os
import re
import sys
from enum import Enum
from pathlib import Path
from typing import Any

import lightning
import numpy as np
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning_utilities import apply_to_collection

from streamkit.configs import PRODUCT
from streamkit.errors import UserError
from streamkit.storage.archives import is_whole, read_archive, write_archive

FORMAT_VERSION = 6
OWN_CLASS = re.compile(rf"({'|'.join(PRODUCT['packages'])})(\.\w+)+")
# Plain values that decide the result. Devices, loggers and folders belong to the machine, and are not stored.
TRAINER_SETTINGS = (
    *("max_epochs", "min_epochs", "max_steps", "min_steps", "limit_train_batches", "limit_val_batches"),
    *("val_check_interval", "check_val_every_n_epoch"),
    *("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "precision"),
)


def global_seed() -> int:
    """The seed given to `seed_everything`, which every process shares."""
    return int(os.environ.get("PL_GLOBAL_SEED", 0))


def class_path(cls: type) -> str:
    """The name that its package exports a class by, if it does, so that checkpoints outlive a move between files."""
    package = cls.__module__.partition(".")[0]
    exported = getattr(sys.modules.get(package), cls.__qualname__, None) is cls
    return f"{package if exported else cls.__module__}.{cls.__qualname__}"


def is_stored_class(cls: type, stored: str) -> bool:
    """A script's or a notebook's class is known by its name alone, as it has another module once it is imported."""
    in_script = "__main__" in (cls.__module__, stored.partition(".")[0])
    return class_path(cls) == stored or (in_script and stored.endswith(f".{cls.__qualname__}"))


def defined_class(base: type, stored: str) -> Any:
    """The class that a checkpoint names, among those already defined: its word imports nothing."""
    kinds = [base]
    for kind in kinds:
        kinds += kind.__subclasses__()
    if found := [kind for kind in kinds if is_stored_class(kind, stored)]:
        return found[-1]
    raise UserError(f"The checkpoint needs the class {stored}. Import or define it before loading.")


def stamp(checkpoint: dict[str, Any], trainer: Trainer, settled: dict[str, Any]) -> None:
    checkpoint["format_version"] = FORMAT_VERSION
    checkpoint["settings"] = {
        "seed_everything": global_seed(),
        "trainer": {name: _plain(getattr(trainer, name, None)) for name in TRAINER_SETTINGS},
        "model": arguments_of(trainer.lightning_module),
        "data": arguments_of(trainer.datamodule, **settled),  # type: ignore[attr-defined]
    }
    # NumPy scalars, as a hand-written sweep passes, would keep a checkpoint from loading with `weights_only`.
    checkpoint.update(apply_to_collection(checkpoint, np.generic, np.generic.item))


def write_without_trainer(path: Path, settings: dict[str, Any], **contents: Any) -> None:
    """A checkpoint of a model with no weights, from which Lightning starts a new loop."""
    blank = {"state_dict": {}, "optimizer_states": [], "lr_schedulers": [], "epoch": 0, "global_step": 0}
    versions = {"format_version": FORMAT_VERSION, "pytorch-lightning_version": lightning.__version__}
    write_archive(path, {**blank, **versions, "settings": settings, **contents})


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own trusts what it reads, and keeps a second copy of what it writes in memory."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_archive(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def require_whole(path: Any) -> None:
    """For a checkpoint that Lightning will read for itself, which may also be a buffer or an address."""
    if isinstance(path, str | os.PathLike) and os.path.isfile(path) and not is_whole(Path(path)):
        raise _damaged(path)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint without running anything in it."""
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. Give a run's best.ckpt or last.ckpt as --ckpt_path.")
    if (checkpoint := read_archive(path)) is None:
        raise _damaged(path)
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise UserError(f"{path} was not written by this program. Give a run's best.ckpt or last.ckpt.")
    if checkpoint["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {checkpoint['format_version']}, and this release reads up to {FORMAT_VERSION}. "
            "Install a newer release."
        )
    return checkpoint


def trained_paths(checkpoint: dict[str, Any]) -> list[str]:
    paths = [*checkpoint.get("earlier_paths", []), checkpoint["settings"]["data"]["init_args"].get("path")]
    return list(dict.fromkeys(filter(None, paths)))


def stored_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """The checkpoint's settings as a config. Parsing one imports its classes, so only this project's are kept."""
    settings = checkpoint["settings"]
    trainer = {name: value for name, value in settings["trainer"].items() if name in TRAINER_SETTINGS}
    config = {"seed_everything": int(settings["seed_everything"]), "trainer": trainer}
    for part in ("model", "data"):
        if OWN_CLASS.fullmatch(settings[part]["class_path"]):
            config[part] = {key: settings[part][key] for key in ("class_path", "init_args")}
    return config


def arguments_of(module: LightningModule | LightningDataModule, **settled: Any) -> dict[str, Any]:
    return {"class_path": class_path(type(module)), "init_args": dict(module.hparams) | settled}


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value


def _damaged(path: object) -> UserError:
    return UserError(f"{path} is cut off, damaged or not a checkpoint. Try the run's other checkpoint.")
