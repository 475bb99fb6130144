"""What took long to read, kept in the user's cache folder until its files, its settings or this program change."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from filelock import FileLock

from streamkit.storage.archives import read_archive, write_archive

KEPT_SECONDS = 30 * 86_400


def cache_folder() -> Path:
    return Path(os.environ.get("TCMBN_CACHE") or platformdirs.user_cache_dir("tcmbn-lightning")).expanduser()


class CacheEntry:
    """One file for each choice of settings, so that changed data replaces its earlier copy.

    Args:
        files: all that the result depends on, the code that reads it included.
    """

    def __init__(self, settings: Mapping[str, Any], files: Iterable[Path]) -> None:
        self._path = cache_folder() / f"{digest(settings)}.cache"
        # A copy can keep a file's size and modification time, but not the time of its last change.
        self._stamp = digest([(f, (s := f.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for f in files])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One process reads the data while others wait for its entry. The system frees a killed one's lock."""
        with ExitStack() as held:
            with suppress(OSError):
                held.enter_context(FileLock(f"{self._path}.lock"))
            yield

    def load(self) -> tuple[dict[str, np.ndarray], Any] | None:
        """The arrays, mapped from the file, and the facts; or None where the entry is missing, stale or damaged."""
        stored = read_archive(self._path, mapped=True)
        if not stored or stored["stamp"] != self._stamp:
            return None
        with suppress(OSError):
            self._path.touch()
        return {name: array.numpy() for name, array in stored["arrays"].items()}, json.loads(stored["facts"])

    def save(self, arrays: Mapping[str, np.ndarray], facts: Any) -> None:
        """A folder that is full or read-only costs only time."""
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        with suppress(OSError):
            for old in self._path.parent.glob(f"{'[0-9a-f]' * 64}.cache*"):
                left_by_a_kill = old.match(f"{self._path.name}.*.partial")
                if left_by_a_kill or old.stat().st_mtime < time.time() - KEPT_SECONDS:
                    old.unlink()
            # It holds the table's ids, which may be patients'.
            write_archive(self._path, {"stamp": self._stamp, "arrays": tensors, "facts": json.dumps(facts)}, 0o600)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def program_files(*classes: type) -> list[Path]:
    """The sources of this package and of those that define these classes, at any depth."""
    packages = {name.partition(".")[0] for name in (__name__, *(kind.__module__ for kind in classes))}
    # A notebook has no file.
    roots = [Path(file) for name in packages if (file := getattr(sys.modules[name], "__file__", None))]
    return sorted(file for root in roots for file in (root.parent.rglob("*.py") if root.stem == "__init__" else [root]))
