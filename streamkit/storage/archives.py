"""Files written by `torch.save`. They are zip archives, whose checksums torch itself never reads."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from streamkit.storage.files import replacing

FOLDER_FLAG = 0x10


def is_whole(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            # torch leaves a member that is marked as a folder unread, and no checksum covers that mark.
            return not (any(member.external_attr & FOLDER_FLAG for member in archive.infolist()) or archive.testzip())
    # A damaged header can raise nearly anything.
    except Exception:
        return False


def read_archive(path: Path, mapped: bool = False) -> Any:
    """Its tensors and plain values; or None where it is missing or damaged, or holds anything else. It runs nothing."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=mapped) if is_whole(path) else None
    except MemoryError:
        raise
    except Exception:
        return None


def write_archive(path: Path, contents: Any, mode: int = 0o666) -> None:
    with replacing(path) as partial:
        partial.touch(mode)
        with partial.open("wb") as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # torch reports a full disk, or Ctrl-C, as an archive that it could not close.
                raise error.__context__ or error from None
