"""The configs that ship with the package, found by name from any folder."""

from pathlib import Path

from streamkit.errors import UserError

_PACKAGE = Path(__file__).parent
# A wheel holds conf/ inside the package; a checkout holds it alongside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def shipped_configs() -> dict[str, Path]:
    return {path.relative_to(CONF).with_suffix("").as_posix(): path for path in sorted(CONF.rglob("*.yaml"))}


def find_config(name: str) -> Path:
    """The file of that name or else the shipped config, called `tcmbn_defi` or `conf/tcmbn_defi.yaml`."""
    if Path(name).is_file():
        return Path(name)
    shipped = shipped_configs()
    if found := shipped.get(name.removeprefix("conf/").removesuffix(".yaml")):
        return found
    raise UserError(f"There is no config {name!r}. Give a YAML file, or one of: {', '.join(shipped)}.")
