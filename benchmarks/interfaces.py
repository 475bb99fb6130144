"""Seconds for each command and Python call, with default threads, on a small and a large simulated table."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd

import tcmbn_lightning
from benchmarks.fits import print_header, print_row
from benchmarks.sizes import write_events

# Events, entities and labels.
SIZES = (2_000, 100, 20), (400_000, 20_000, 200)


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def seconds(call: partial) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def time_all(folder: Path, size: tuple[int, int, int]) -> dict[str, float]:
    os.environ["TCMBN_CACHE"] = str(folder / "cache")
    write_events(table := folder / "events.parquet", *size)
    command, here = partial(python, "-m", "streamkit"), f"--trainer.default_root_dir={folder}"
    fit = "--config=events", f"--data.path={table}", "--trainer.max_epochs=1"
    found = {
        "`lightning --help`": seconds(partial(command, "--help")),
        "`import tcmbn_lightning`": seconds(partial(python, "-c", "import tcmbn_lightning")),
        "`EventsData.setup`, uncached": seconds(partial(tcmbn_lightning.EventsData(table, cache=False).setup, "fit")),
        "`lightning fit`, one epoch": seconds(partial(command, "fit", *fit, here)),
    }
    (checkpoint,) = folder.glob("*/best.ckpt")
    written = [checkpoint.with_name(name).stat().st_mtime for name in ("metrics.json", "report.html")]
    found["Its report alone"] = written[1] - written[0]
    sweep = "--config=sweeps/lambda_components", *fit, "--data.batch_size=null", "--count=2", here
    commands = {
        "`lightning test`": ("test", "--ckpt_path", checkpoint, here),
        "`lightning predict --top_k 10`": (
            "predict",
            "--ckpt_path",
            checkpoint,
            "--top_k=10",
            "--output",
            folder / "o.csv",
        ),
        "`lightning graph`": ("graph", "--ckpt_path", checkpoint, "--output", folder / "graphs"),
        "`lightning sweep`, two such fits": ("sweep", *sweep),
    }
    found |= {name: seconds(partial(command, *arguments)) for name, arguments in commands.items()}
    frame, predictor = pd.read_parquet(table), tcmbn_lightning.load(checkpoint)
    calls = {
        "`fit`, one epoch": partial(tcmbn_lightning.fit, frame, max_epochs=1, verbose=False),
        "`load`": partial(tcmbn_lightning.load, checkpoint),
        "`predict`": partial(predictor.predict, frame),
        "`given`": partial(predictor.given, frame, "0"),
        "`most_likely_sets`": partial(predictor.most_likely_sets, frame),
        "`sample_futures`, 100 entities": partial(predictor.sample_futures, frame[frame.entity < 100]),
        "`graphs`": partial(predictor.graphs, frame),
    }
    return found | {name: seconds(call) for name, call in calls.items()}


def main() -> None:
    columns = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(time_all(Path(folder), size))
    print_header("Seconds", *("{:,} events, {:,} entities, {} labels".format(*size) for size in SIZES))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.2f}" if column[name] < 1 else f"{column[name]:.1f}" for column in columns))


if __name__ == "__main__":
    main()
