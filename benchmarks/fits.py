"""Runs `lightning fit` as a user does, on one thread, and reads back its figures."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

NAMES = ("defi", "dunnhumby", "synthea")
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1"}


def split_file(name: str) -> Path:
    return Path(os.environ.get("TCMBN_DATA", "data")) / "splits" / f"{name}.parquet"


def fit(name: str, table: Path, *options: str) -> dict[str, Any]:
    """The run's `metrics.json`, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as root:
        command = [sys.executable, "-m", "streamkit", "fit", "--config", f"tcmbn_{name}", "--data.path", str(table)]
        command += ["--trainer.accelerator", "cpu", "--trainer.default_root_dir", root, *options]
        process = subprocess.Popen(command, env=ONE_THREAD, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"Failed: {' '.join(command)}")
        (metrics,) = Path(root).glob("*/metrics.json")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return json.loads(metrics.read_text()) | {"peak_mb": megabytes}


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*headings: str) -> None:
    print_row(*headings)
    print_row(*["---"] * len(headings))
