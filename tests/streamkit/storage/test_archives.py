import os
from pathlib import Path

import pytest
import torch

from streamkit.storage.archives import read_archive, write_archive


def test_a_flipped_bit_is_refused_or_changes_nothing():
    write_archive(path := Path("small.ckpt"), {"weights": (weights := torch.arange(40.0)), "format_version": 1})
    whole, refused = path.read_bytes(), 0
    for place, byte in enumerate(whole):
        path.write_bytes(
            whole[:place] + bytes([byte ^ (16 if place % 2 else 1 << place // 2 % 8)]) + whole[place + 1 :]
        )
        if (found := read_archive(path)) is None:
            refused += 1
        else:
            assert (found["weights"].tolist(), found["format_version"]) == (weights.tolist(), 1)
    assert refused > weights.nbytes


def test_a_disk_that_fills_within_a_checkpoint_is_named(monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    monkeypatch.setattr(Path, "open", lambda _, mode: open("/dev/full", mode))  # noqa: SIM115
    with pytest.raises(OSError, match="No space left"):
        write_archive(Path("large.ckpt"), torch.zeros(100_000))
    assert not os.listdir()
