"""The configs that ship with the package, found by name from any folder."""

from pathlib import Path
from typing import Any

import yaml

from streamkit.errors import UserError

_PACKAGE = Path(__file__).parent
# A wheel holds conf/ inside the package; a checkout holds it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def read_yaml(path: Path) -> Any:
    with path.open(encoding="utf-8") as file:
        return yaml.safe_load(file)


PRODUCT = read_yaml(CONF / "product/command.yaml")


def shipped_configs() -> dict[str, Path]:
    paths = (path for path in sorted(CONF.rglob("*.yaml")) if path.parent != CONF / "product")
    return {path.relative_to(CONF).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str) -> Path:
    """The file of that name or else the shipped config, called `tcmbn_defi` or `conf/tcmbn_defi.yaml`."""
    shipped = shipped_configs()
    path = Path(name) if Path(name).is_file() else shipped.get(name.removeprefix("conf/").removesuffix(".yaml"))
    if not path:
        raise UserError(f"There is no config {name!r}. Give a YAML file, or one of: {', '.join(shipped)}.")
    # The parser's own messages would not say which of several files is at fault.
    try:
        settings = read_yaml(path)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(settings, dict):
        raise UserError(f"{path} holds no settings. A config has lines such as `trainer: {{max_epochs: 20}}`.")
    return path
