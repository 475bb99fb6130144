"""Five folds of SFTL and its baselines on each published set under $TCMBN_DATA/tensors, as Markdown and CSV."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sftl_lightning.data.published import PUBLISHED, published_path, read_fold
from sftl_lightning.experiments.methods import METHODS
from sftl_lightning.inference.core import one_blas_thread
from sftl_lightning.stream.scores import ErrorSums
from streamkit.errors import UserError
from streamkit.runs.run_folder import dated
from streamkit.tables.write import write_csv

# FitRecord on the slides of Fang et al. (NeurIPS 2023): RMSE and its spread, then MAE and its spread.
SLIDES = {
    "PTucker": (0.656, 0.147, 0.369, 0.009),
    "Tucker-ALS": (0.846, 0.005, 0.615, 0.006),
    "CP-ALS": (0.882, 0.017, 0.642, 0.012),
    "CT-CP": (0.664, 0.007, 0.460, 0.004),
    "CT-GP": (0.604, 0.004, 0.414, 0.001),
    "BCTT": (0.518, 0.007, 0.355, 0.005),
    "NONFAT": (0.503, 0.002, 0.341, 0.001),
    "THIS-ODE": (0.526, 0.004, 0.363, 0.004),
    "POST": (0.696, 0.019, 0.478, 0.014),
    "ADF-CP": (0.648, 0.008, 0.449, 0.006),
    "BASS-Tucker": (0.976, 0.024, 0.772, 0.031),
    "SFTL-CP": (0.424, 0.014, 0.242, 0.006),
    "SFTL-Tucker": (0.430, 0.010, 0.246, 0.001),
}


def score_set(name: str, folds: int, methods: Sequence[str]) -> Iterator[dict[str, Any]]:
    edition = PUBLISHED[name].edition
    for fold in range(folds):
        frame = read_fold(published_path(name), fold)
        train, test = (frame[frame.split == split].drop(columns="split") for split in ("train", "test"))
        for method in methods:
            answers, sums = METHODS[method](train, test.drop(columns="value")), ErrorSums()
            sums.add(answers.terms(test.value.to_numpy()))
            scores = sums.scores() | ({"coverage90": np.nan} if np.isnan(answers.stds).all() else {})
            print(f"{edition}, fold {fold}, {method}: RMSE {scores['rmse']:.3f}", file=sys.stderr, flush=True)
            yield {"data": edition, "fold": fold, "method": method, **scores}


def measured_table(rows: list[dict[str, Any]]) -> list[str]:
    lines = ["| Method | RMSE | MAE | In 90% interval |", "|---|---|---|---|"]
    for method, folds in pd.DataFrame(rows).groupby("method", sort=False):
        errors = (f"{folds[score].mean():.3f} ± {folds[score].std(ddof=0):.3f}" for score in ("rmse", "mae"))
        coverage = "" if folds.coverage90.isna().all() else f"{folds.coverage90.mean():.1%}"
        lines.append(f"| {method} | {' | '.join(errors)} | {coverage} |")
    return lines


def published_table() -> list[str]:
    rows = ["| {} | {:.3f} ± {:.3f} | {:.3f} ± {:.3f} |".format(method, *cells) for method, cells in SLIDES.items()]
    return ["| Method | RMSE | MAE |", "|---|---|---|", *rows]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(PUBLISHED), default=list(PUBLISHED))
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--folds", type=int, choices=range(1, 6), default=5)
    parser.add_argument("--output", type=Path, default=dated("reproduce-sftl"))
    options = parser.parse_args(arguments)
    options.output.mkdir(parents=True, exist_ok=True)
    lines, scores = [f"Test scores at rank 5: the mean ± the standard deviation of {options.folds} folds."], []
    for name in options.sets:
        try:
            with one_blas_thread():
                rows = list(score_set(name, options.folds, options.methods))
        except UserError as error:
            rows, body = [], [f"Not run: {error}"]
        else:
            body = measured_table(rows)
        scores += rows
        lines += ["", f"## {PUBLISHED[name].edition}", "", *body]
        write_csv(options.output / "folds.csv", scores)
    lines += ["", "## FitRecord, as published on the slides and not measured here", "", *published_table(), ""]
    (options.output / "tables.md").write_text("\n".join(lines), encoding="utf-8")
    print(*lines, f"Run: {options.output}", sep="\n")


if __name__ == "__main__":
    main()
