"""Where the named data sets are kept."""

import os
from pathlib import Path

from streamkit.errors import UserError


def data_folder(must_exist: bool = True) -> Path:
    chosen = os.environ.get("TCMBN_DATA")
    root = Path(chosen or "data").expanduser()
    if chosen and must_exist and not root.is_dir():
        raise UserError(f"TCMBN_DATA is {chosen}, which is not a folder. Correct it, or unset it.")
    return root


def absolute(path: str | os.PathLike | None) -> str | None:
    """So that a checkpoint finds its data from any folder."""
    return None if path is None else os.path.abspath(os.path.expanduser(path))
