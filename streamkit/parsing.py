"""From a command line to a config: named configs, and the settings that a checkpoint brings."""

import json
import re
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name

from jsonargparse import ArgumentParser, Namespace

from streamkit.checkpoints import class_path, read_checkpoint, stored_config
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
        if "required" not in str(error):
            raise UserError(f"{_without_internals(str(error))}\n`{parser.prog} --help` lists the options.") from error
        config = Namespace()
    if needs_checkpoint and not (ckpt_path or config.get("ckpt_path")):
        raise UserError(f"`{parser.prog}` needs a trained model. Give a run's best.ckpt as --ckpt_path.")
    if not config:
        names = ", ".join(shipped_configs())
        raise UserError(f"No model or no data is chosen. Give --config with a YAML file, or one of: {names}.")
    return config, _keep_stored_model(config, arguments) if config.ckpt_path else []


def _without_internals(message: str) -> str:
    """jsonargparse reports each type that it tried; a user needs only the setting and its fault."""
    noise = r"Does not validate|Subtypes:|Errors:|Given value( type|: Ne|: Names)|'NoneType'|given class_path"
    lines = [line.strip(" -") for line in message.splitlines() if not re.search(noise, line)]
    return re.sub(r'Parser key "(\S+)":', r"In \1:", " ".join(lines))


def _with_configs_found(arguments: Sequence[str]) -> Iterator[str]:
    previous = ""
    for argument in arguments:
        for word in argument.split("=", 1) if argument.startswith(("--config=", "--ckpt_path=")) else [argument]:
            yield str(find_config(word)) if previous in ("--config", "-c") else word
            previous = word


def _last_value(arguments: list[str], flag: str) -> str | None:
    return dict(pairwise(arguments)).get(flag)


def _keep_stored_model(config: Namespace, arguments: list[str]) -> list[str]:
    """Weights fit only the settings they were trained with: a config's others give way, and a flag's are refused."""
    stored = read_checkpoint(Path(config.ckpt_path))["settings"]["model"]
    if class_path(resolve_name(config.model.class_path)) != stored["class_path"]:
        raise UserError(
            f"{config.ckpt_path} holds a {stored['class_path']}, not a {config.model.class_path}. Choose that model."
        )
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
