"""Several processes, on the CPU over loopback."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import Outcome
from tests.helpers import small_table


def test_two_processes_end_with_the_scores_of_one(fit):
    # Nine training sequences leave one process with nothing in the last step, and in the whole test split.
    frame = small_table(14)
    frame.assign(split=frame.entity.map(lambda n: "train" if n < 9 else "val" if n < 13 else "test")).to_csv("few.csv")
    one = fit("--model.dropout", 0, "--trainer.default_root_dir", "one", path="few.csv", epochs=3)

    command = [sys.executable, "-m", "streamkit", "fit", "--config", one.folder / "config.yaml"]
    command += ["--trainer.devices=2", "--trainer.strategy=ddp", "--trainer.default_root_dir=two"]
    loopback = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    done = subprocess.run(command, capture_output=True, text=True, timeout=180, env=loopback)
    two = Outcome(done.returncode, done.stdout, done.stderr)

    assert two.scores == pytest.approx(one.scores, abs=1e-4)
    assert (len(list(Path("two").iterdir())), two.out.count("Data: "), two.err) == (1, 1, "")
