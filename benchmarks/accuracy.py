"""Test scores at the paper's settings, trained to the early stop. Prints the table in docs/performance.md."""

import sys

from benchmarks.fits import NAMES, fit, print_header, print_row, split_file

SEEDS = (0, 1, 2)
COLUMNS = {"test/auc": ".4f", "test/f1": ".4f", "fit/best_epoch": "d", "fit/seconds": ".0f"}


def main() -> None:
    if missing := [str(split_file(name)) for name in NAMES if not split_file(name).exists()]:
        sys.exit(f"Missing {', '.join(missing)}. Set TCMBN_DATA to the folder that holds splits/.")
    print_header("Data", "AUC by seed", "F1 by seed", "Best epoch", "Seconds", "Personal frequency, AUC / F1")
    for name in NAMES:
        runs = [fit(f"tcmbn_{name}", split_file(name), "--seed_everything", str(seed)) for seed in SEEDS]
        cells = [", ".join(format(run[key], spec) for run in runs) for key, spec in COLUMNS.items()]
        print_row(name, *cells, f"{runs[0]['baseline/auc']:.4f} / {runs[0]['baseline/f1']:.4f}")


if __name__ == "__main__":
    main()
