"""Time from files to the first training batch, on simulated logs, beside pandas and from the cache."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.fits import print_header, print_row
from benchmarks.logs import LOGS, TENSORS, write_log


def load(name: str, path: Path) -> float:
    from sftl_lightning import TensorData
    from tcmbn_lightning import DunnhumbyData, EventsData

    started, kind = (
        time.perf_counter(),
        TensorData if name in TENSORS else DunnhumbyData if path.is_dir() else EventsData,
    )
    data = kind(path, **(LOGS | TENSORS)[name][1])
    data.setup("fit")
    next(iter(data.train_dataloader()))
    return time.perf_counter() - started


def load_with_pandas(name: str, path: Path) -> float:
    """Only the reading, numbering and sorting: it checks nothing, and is told the types."""
    import pandas as pd

    started, labels = time.perf_counter(), (LOGS | TENSORS)[name][1].get("labels", ["DEPARTMENT"])
    if name in TENSORS:
        rows, keys = pd.read_csv(path, engine="pyarrow"), ["time", *TENSORS[name][1].get("modes", [])]
        rows = rows if "value" in rows else rows.melt(keys)
        rows.apply(lambda own: pd.factorize(own)[0] if own.name not in ("time", "value") else own).sort_values(
            list(rows)[:-1]
        )
        return time.perf_counter() - started
    if path.is_dir():
        rows = pd.read_csv(path / "transaction_data.csv", usecols=["household_key", "DAY", "PRODUCT_ID"])
        rows = rows.merge(pd.read_csv(path / "product.csv")).rename(
            columns={"household_key": "customer", "DAY": "bought"}
        )
    else:
        rows = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, engine="pyarrow")
    times = rows.bought if rows.bought.dtype.kind in "iM" else pd.to_datetime(rows.bought)
    coded = pd.DataFrame({"entity": pd.factorize(rows.customer)[0], "time": times})
    coded = pd.concat(coded.assign(label=1000 * n + pd.factorize(rows[column])[0]) for n, column in enumerate(labels))
    del rows
    coded.drop_duplicates().sort_values(["entity", "time", "label"])
    return time.perf_counter() - started


def measured(loader: str, name: str, path: Path, cache: str) -> tuple[float, float]:
    """Seconds without imports, and peak memory in GB with them, in a process of its own."""
    command = [sys.executable, "-m", "benchmarks.loading", "--once", loader, name, str(path)]
    process = subprocess.Popen(command, env=os.environ | {"TCMBN_CACHE": cache}, stdout=subprocess.PIPE)
    seconds = json.loads(process.stdout.read())
    return seconds, os.wait4(process.pid, 0)[2].ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_600_000, 26_000_000])
    parser.add_argument("--logs", nargs="+", choices=LOGS | TENSORS, default=LOGS | TENSORS)
    parser.add_argument("--once", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        step, name, argument = options.once
        if step == "write":
            print(json.dumps(str(write_log(Path(argument).parent, name, int(Path(argument).name)))))
        else:
            print(globals()[step](name, Path(argument)))
        return
    print_header("Log", "Rows", "Seconds", "Peak GB", "From the cache", "pandas' seconds", "pandas' GB", "Ratio")
    for rows in options.rows:
        for name in options.logs:
            with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
                # A child process starts from its parent's peak memory, so this one must stay small.
                path, _ = measured("write", name, Path(folder, str(rows)), cache)
                ours, cached, peer = (
                    measured(step, name, path, cache) for step in ("load", "load", "load_with_pandas")
                )
            cells = (f"{figure:.1f}" for figure in (*ours, cached[0], *peer, peer[0] / ours[0]))
            print_row(name, f"{rows:,}", *cells)


if __name__ == "__main__":
    main()
