"""From a command line to a config: named configs, and the settings that a checkpoint brings."""

import json
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

from jsonargparse import ArgumentParser, Namespace

from streamkit.checkpoints import read_checkpoint, stored_config
from streamkit.configs import find_config, shipped_configs
from streamkit.errors import UserError


def parse(parser: ArgumentParser, arguments: Sequence[str], needs_checkpoint: bool) -> tuple[Namespace, list[str]]:
    """The config, and notes for the user. Later arguments win, and a checkpoint's settings come first of all."""
    arguments = list(_with_configs_found(arguments))
    ckpt_path = _last_value(arguments, "--ckpt_path")
    if ckpt_path:
        arguments = ["--config", json.dumps(stored_config(read_checkpoint(Path(ckpt_path)))), *arguments]
    try:
        config = parser.parse_args(arguments)
    except ArgumentError as error:
        raise UserError(f"{error}\n`{parser.prog} --help` lists the options.") from error
    if needs_checkpoint and not config.ckpt_path:
        raise UserError(f"`{parser.prog}` needs a trained model. Give a run's best.ckpt as --ckpt_path.")
    for part in ("model", "data"):
        if not config.get(part):
            raise UserError(f"No {part} is chosen. Give --config with a YAML file, or one of: {', '.join(shipped_configs())}.")
    return config, _keep_stored_model(config, arguments) if config.ckpt_path else []


def _with_configs_found(arguments: Sequence[str]) -> Iterator[str]:
    previous = ""
    for argument in arguments:
        for word in argument.split("=", 1) if argument.startswith(("--config=", "--ckpt_path=")) else [argument]:
            yield str(find_config(word)) if previous in ("--config", "-c") else word
            previous = word


def _last_value(arguments: list[str], flag: str) -> str | None:
    return dict(zip(arguments, arguments[1:], strict=False)).get(flag)


def _keep_stored_model(config: Namespace, arguments: list[str]) -> list[str]:
    """Weights fit only the settings they were trained with: a config's others give way, and a flag's are refused."""
    stored = read_checkpoint(Path(config.ckpt_path))["settings"]["model"]
    chosen = resolve_name(config.model.class_path)
    if f"{chosen.__module__}.{chosen.__qualname__}" != stored["class_path"]:
        raise UserError(f"{config.ckpt_path} holds a {stored['class_path']}, not a {config.model.class_path}. Choose that model.")
    flags = {argument.split("=")[0].replace(".init_args", "") for argument in arguments}
    notes = []
    for name, value in stored["init_args"].items():
        if (asked := config.model.init_args.get(name)) != value:
            if f"--model.{name}" in flags:
                raise UserError(
                    f"{config.ckpt_path} was trained with model.{name} {value}, so it cannot be {asked}.\n"
                    f"Leave out --model.{name}, or start a new fit without --ckpt_path."
                )
            config.model.init_args[name] = value
            notes.append(f"model.{name} is the checkpoint's {value}, not the config's {asked}")
    return notes
