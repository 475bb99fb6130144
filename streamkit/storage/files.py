"""Where files lie; files that are either whole or as they were; temporary ones that do not outlast the next run."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from streamkit.errors import UserError

SCRATCH = "tcmbn-scratch-"


@contextmanager
def replacing(target: str | Path) -> Iterator[Path]:
    """A path to write to, which takes the target's place once the block has ended well."""
    partial = Path(f"{target}.{os.getpid()}.partial")
    partial.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private temporary folder. One that a killed process left, perhaps with users' rows, is removed by the next."""
    _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=SCRATCH) as outer, FileLock(Path(outer, "lock")):
        # Made once the lock is held, so that a folder with contents and no holder is abandoned.
        (contents := Path(outer, "contents")).mkdir()
        try:
            yield contents
        finally:
            shutil.rmtree(contents, ignore_errors=True)


def _remove_abandoned() -> None:
    for outer in Path(tempfile.gettempdir()).glob(f"{SCRATCH}*"):
        # Another user's folder cannot be entered, and a living process's lock times out.
        with suppress(OSError):
            if not outer.is_symlink() and (outer / "contents").exists():
                with FileLock(outer / "lock", timeout=0):
                    shutil.rmtree(outer / "contents")
                shutil.rmtree(outer)


def data_folder(must_exist: bool = True) -> Path:
    chosen = os.environ.get("TCMBN_DATA")
    root = Path(chosen or "data").expanduser()
    if chosen and must_exist and not root.is_dir():
        raise UserError(f"TCMBN_DATA is {chosen}, which is not a folder. Correct it, or unset it.")
    return root


def absolute(path: str | os.PathLike | None) -> str | None:
    """So that a checkpoint finds its data from any folder."""
    return None if path is None else os.path.abspath(os.path.expanduser(path))
