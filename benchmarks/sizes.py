"""One epoch of `lightning fit --config events` on one thread, on simulated tables at a size and at ten times it."""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.fits import fit, print_header, print_row

# The larger size's events, entities and labels, and which of them a tenth divides.
SHAPES = {
    "entities": ((10_000_000, 500_000, 50), (10, 10, 1)),
    "labels": ((200_000, 10_000, 5_000), (1, 1, 10)),
    "length": ((1_000_000, 1, 50), (10, 1, 1)),
}


def write_events(table: Path, events: int, entities: int, labels: int) -> None:
    """Two labels an event: one of the entity's five favourites, and one by popularity."""
    import duckdb

    favourite, popular = "hash(entity, hash(n) % 5)", f"floor({labels} * (hash(n, 1) / 2 ** 64) ** 2)::INT"
    duckdb.sql(
        f"""SELECT n % {entities} AS entity, n // {entities} + hash(n, 2) % 90 / 100 AS time,
            unnest([({favourite} % {labels})::INT, {popular}]) AS label FROM range({events}) AS numbers(n)"""
    ).to_parquet(str(table))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=SHAPES)
    options, flags = parser.parse_known_args()
    print_header("Events", "Entities", "Labels", "Epoch and validation, s", "Whole command, s", "Peak GB")
    for full, divisors in map(SHAPES.get, options.shapes):
        for shape in ([size // divisor for size, divisor in zip(full, divisors, strict=True)], full):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["TCMBN_CACHE"] = folder
                # A child process starts from its parent's peak memory, so this one must stay small.
                with ProcessPoolExecutor(1) as apart:
                    apart.submit(write_events, table := Path(folder, "simulated.parquet"), *shape).result()
                run = fit("events", table, "--trainer.max_epochs=1", *flags)
            times = (f"{run[key]:.1f}" for key in ("fit/seconds", "wall_seconds"))
            print_row(*(f"{size:,}" for size in shape), *times, f"{run['peak_mb'] * 2**20 / 1e9:.1f}")


if __name__ == "__main__":
    main()
