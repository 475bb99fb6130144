"""Time TCMBNPlus's `lightning fit` and `predict` on one thread, on simulated tables with many entities or labels."""

import json
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.fits import lightning, print_header, print_row

# Entities, labels, and the flags of each prediction.
TABLES = (100_000, 50, ([], ["--top_k=5"])), (5_000, 5_000, (["--top_k=10"],))


def write_events(table: Path, entities: int, labels: int) -> None:
    from tcmbn_lightning.sources.simulator import Shape, simulate

    simulate(Shape(entities, 12, 2.0, {"item": labels}, one_of_each_group=False)).to_parquet(table)


def main() -> None:
    print_header("Entities", "Labels", "Command", "Seconds", "Peak MB")
    for entities, labels, predictions in TABLES:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            # A child process starts from its parent's peak memory, so this one must stay small.
            with ProcessPoolExecutor(1) as apart:
                apart.submit(write_events, table := folder / "events.parquet", entities, labels).result()
            flags = "--data.path", table, "--data.cache=false", "--report=false", "--trainer.default_root_dir", folder
            runs = {"fit, 2 epochs": lightning("fit", "--config=events", "--trainer.max_epochs=2", *flags)}
            (checkpoint,) = folder.glob("*/best.ckpt")
            for options in predictions:
                output = "--output", folder / "next.csv"
                runs[" ".join(["predict", *options])] = lightning(
                    "predict", "--ckpt_path", checkpoint, *output, *options
                )
            held = json.loads(checkpoint.with_name("metrics.json").read_text())["data/labels"]
        for command, run in runs.items():
            print_row(f"{entities:,}", f"{held:,}", command, f"{run['wall_seconds']:.0f}", f"{run['peak_mb']:,.0f}")


if __name__ == "__main__":
    main()
