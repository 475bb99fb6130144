"""`--help`: the settings that users need first, in place of the parser's four hundred lines."""

import inspect
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import docstring_parser

from streamkit.cli.parsing import class_paths, split_sources
from streamkit.configs import PRODUCT, find_config, read_yaml, shipped_configs

TRAINING = {
    "config": "A YAML file, or one of those below. Later configs beat earlier ones, and flags beat all.",
    "ckpt_path": "A run's last.ckpt, to resume from.",
    "trainer.max_epochs": "The most passes over the training events.",
    "trainer.accelerator": "cpu or cuda. By default a CUDA GPU, if there is one.",
    "final": "false leaves out final.ckpt, which after a split by time also learns from what was held back.",
    "seed_everything": "One seed gives one result. Default: 0.",
}
USING = {
    "ckpt_path": "A run's best.ckpt or final.ckpt. It brings the settings that it was trained with.",
    "data.path": "Another table than the training one. The other --data settings are in `lightning fit --help`.",
}
RUNS = {
    "trainer.default_root_dir": "Where the run's folder is made. Default: runs.",
    "report": "false leaves out report.html.",
}
NAME_WIDTH = 29


def print_help(command: str, options: Mapping[str, Mapping[str, Any]], arguments: Sequence[str]) -> None:
    fitting = command == "fit"
    own = {name: settings["help"] for name, settings in options.items()}
    print(f"usage: lightning {command} {'--config CONFIG' if fitting else '--ckpt_path CKPT'} [--SETTING VALUE ...]")
    runs = {name: words for name, words in RUNS.items() if (command, name) != ("update", "report")}
    _print_section("options", (TRAINING if fitting else USING) | (own or runs))
    if not fitting:
        return
    if chosen := _classes(split_sources(arguments)[0].config):
        for part, kind in chosen.items():
            _print_section(kind.__name__, dict(_settings(part, kind)))
    else:
        of_each = {own: dict(_settings("data", _classes([own])["data"])) for own in PRODUCT["own_table_configs"]}
        first = next(iter(of_each.values()))
        shared = {name: text for name, text in first.items() if all(own.get(name) == text for own in of_each.values())}
        for config, settings in of_each.items():
            _print_section(
                f"with --config {config}", {name: own for name, own in settings.items() if name not in shared}
            )
        _print_section("with either", shared)
    configs = ", ".join(name for name in shipped_configs() if not name.startswith("sweeps/"))
    more = "`--config CONFIG --help` adds its model's settings. `--print_config` shows every value, and the trainer's."
    print("", _filled(f"configs: {configs}", ""), "", _filled(more, ""), sep="\n")


def _classes(configs: Sequence[str]) -> dict[str, type]:
    chosen = class_paths([read_yaml(find_config(name)) for name in configs])
    return {part: resolve_name(path) for part, path in chosen.items() if not path.endswith(".yaml")}


def _settings(part: str, kind: type) -> Iterator[tuple[str, str]]:
    """As the class describes them, or its bases, or the class that it names as `settings_of`."""
    owners = [*kind.__mro__, kind.__init__, getattr(kind, "settings_of", object)]  # type: ignore[misc]
    taken = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    for owner in reversed(owners):
        for setting in docstring_parser.parse(owner.__doc__ or "").params:
            if setting.arg_name in taken or any(own.kind is own.VAR_KEYWORD for own in taken.values()):
                yield f"{part}.{setting.arg_name}", " ".join((setting.description or "").split())


def _print_section(title: str, lines: Mapping[str, str]) -> None:
    print(f"\n{title}:")
    for name, text in lines.items():
        print(_filled(f"  --{name} ".ljust(NAME_WIDTH) + text, " " * NAME_WIDTH))


def _filled(text: str, indent: str) -> str:
    width = min(shutil.get_terminal_size((120, 0)).columns, 120)
    return textwrap.fill(text, width, subsequent_indent=indent, break_on_hyphens=False)
