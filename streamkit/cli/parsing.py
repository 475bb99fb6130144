"""From a command line to a config: named configs, and the settings that a checkpoint brings."""

import argparse
import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace

from streamkit.configs import find_config, read_yaml, shipped_configs
from streamkit.errors import UserError, require
from streamkit.storage.checkpoints import OWN_CLASS, is_stored_class, read_checkpoint, stored_config
from streamkit.tables.layout import with_remembered
from streamkit.tables.names import column_names, one_or_list

COLUMN_LISTS = re.compile(r"--data(\.init_args)?\.(modes|labels|targets|columns|missing|(entity_|label_)?features)")
ONE_OR_LIST = re.compile(r"--data(\.init_args)?\.(time|value|sheet)")


def parse(
    parser: ArgumentParser, arguments: Sequence[str], needs_checkpoint: bool
) -> tuple[Namespace, dict[str, Any] | None, list[str]]:
    """The config, its checkpoint, and notes for the user.

    Flags beat configs, later configs beat earlier, and all beat a checkpoint.
    """
    given, flags = split_sources(arguments)
    flags, paths = list(_with_columns_as_text(flags)), list(map(find_config, given.config))
    checkpoint = read_checkpoint(Path(given.ckpt_path)) if given.ckpt_path else None
    stored = [stored_config(checkpoint)] if checkpoint else []
    configs = [*(yaml.safe_dump(own, default_flow_style=True, width=math.inf) for own in stored), *paths]
    flags += [f"--ckpt_path={given.ckpt_path}"] * bool(checkpoint)
    try:
        config = parser.parse_args([*(f"--config={source}" for source in configs), *flags])
    except argparse.ArgumentError as error:
        flagged = {flag.partition("=")[0].removeprefix("--").removesuffix(".class_path") for flag in flags}
        if {*flagged, *class_paths([*stored, *map(read_yaml, paths)])} >= {"model", "data"}:
            raise UserError(f"{_fault_in(error)}\n`{parser.prog} --help` lists the options.") from error
        config = Namespace(ckpt_path=given.ckpt_path)
    if needs_checkpoint and not config.ckpt_path:
        raise UserError(f"`{parser.prog}` needs a trained model. Give a run's best.ckpt as --ckpt_path.")
    if "model" not in config:
        raise _nothing_chosen(config.ckpt_path, checkpoint)
    require(0 <= config.seed_everything < 2**32, "--seed_everything", config.seed_everything, "from 0 to 2**32 - 1")
    if not config.ckpt_path:
        return config, None, []
    checkpoint = checkpoint or read_checkpoint(Path(config.ckpt_path))
    config.data.init_args.update(
        Namespace(**with_remembered(vars(config.data.init_args), checkpoint["settings"]["data"]["init_args"]))
    )
    return config, checkpoint, _keep_stored_model(config, checkpoint["settings"]["model"], flags)


def split_sources(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """The `config`s and the `ckpt_path`, and the other flags."""
    sources = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    sources.add_argument("-c", "--config", action="append", default=[])
    sources.add_argument("--ckpt_path")
    try:
        return sources.parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise UserError(f"{error}.") from error


def class_paths(configs: Sequence[dict[str, Any]]) -> dict[str, str]:
    """Of the data and of the model, where these configs choose one."""
    parts = [(part, config.get(part)) for part in ("data", "model") for config in configs]
    return {part: path for part, own in parts if (path := own.get("class_path") if isinstance(own, dict) else own)}


def _with_columns_as_text(flags: list[str]) -> Iterator[str]:
    """YAML would read some names in a list of columns, such as [on, no, 2020], as booleans and numbers."""
    for previous, flag in pairwise(["", *flags]):
        name, _, value = flag.partition("=")
        yield _as_list(previous, flag) or (f"{name}={own}" if value and (own := _as_list(name, value)) else flag)


def _as_list(flag: str, value: str) -> str:
    is_list = COLUMN_LISTS.fullmatch(flag) or (ONE_OR_LIST.fullmatch(flag) and isinstance(one_or_list(value), list))
    return json.dumps(column_names(value), ensure_ascii=False) if is_list else ""


def _nothing_chosen(path: str | None, checkpoint: dict[str, Any] | None) -> UserError:
    for part in ("model", "data") if checkpoint else ():
        if not OWN_CLASS.fullmatch(name := checkpoint["settings"][part]["class_path"]):  # type: ignore[index]
            return UserError(
                f"{path} holds the {part} {name}, and a checkpoint's word imports no code of yours.\n"
                f"Add --{part} {name.replace('__main__.', 'MODULE.')}, with that module's folder in PYTHONPATH."
            )
    return UserError(f"No model or no data is chosen. Give --config with a YAML file: {', '.join(shipped_configs())}.")


def _fault_in(error: BaseException) -> str:
    """jsonargparse reports each type that it tried. Its first cause is the fault, and each TypeError heads a key."""
    keys = []
    while cause := error.__cause__:
        keys += str(error).splitlines()[:1] * isinstance(error, TypeError)
        error = cause
    hint = "\nYAML takes words such as NO and on for booleans: put them in quotes." * bool(
        re.search(r"Got value: \[?(False|True)", str(error))
    )
    return " ".join([*keys, str(error)]).replace("Parser key", "In") + hint


def _keep_stored_model(config: Namespace, stored: dict[str, Any], arguments: list[str]) -> list[str]:
    """Weights fit only the settings they were trained with: a config's others give way, and a flag's are refused."""
    if not is_stored_class(model := resolve_name(config.model.class_path), stored["class_path"]):
        raise UserError(
            f"{config.ckpt_path} holds a {stored['class_path']}, not a {config.model.class_path}. Choose that model."
        )
    flags = {argument.split("=")[0].replace(".init_args", "") for argument in arguments}
    notes = []
    for name, value in stored["init_args"].items():
        if (asked := config.model.init_args.get(name)) not in (value, model.may_become.get(name, value)):
            if f"--model.{name}" in flags:
                raise UserError(
                    f"{config.ckpt_path} was trained with model.{name} {'left open' if value is None else value}, "
                    f"so it cannot be {asked}.\n"
                    f"Leave out --model.{name}, or start a new fit without --ckpt_path."
                )
            config.model.init_args[name] = value
            notes.append(f"model.{name} is the checkpoint's {value}, not the config's {asked}")
    return notes
