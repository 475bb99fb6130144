"""Table 6: the F1 of the edges that each method finds in simulated Ising data."""

import argparse
import itertools
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from streamkit.runs.run_folder import dated
from streamkit.tables.write import write_csv
from tcmbn_lightning.experiments.ising import EDGES, METHODS, draw_ising, edge_f1

CASES = list(itertools.product(EDGES, (150, 300, 500)))
PUBLISHED = {
    "CMBN-LSSA": (0.80, 0.82, 0.86, 0.73, 0.76, 0.76),
    "NeurISE": (0.73, 0.75, 0.83, 0.71, 0.75, 0.79),
    "Logistic neighbourhoods": (0.29, 0.67, 0.82, 0.39, 0.65, 0.79),
    "Möbius inversion": (0.72, 0.72, 0.80, 0.65, 0.66, 0.67),
}


def score_draw(nodes: int, samples: int, repetition: int) -> list[dict[str, Any]]:
    linked, rows = draw_ising(nodes, samples, np.random.default_rng([nodes, samples, repetition]))
    draw = {"nodes": nodes, "samples": samples, "repetition": repetition}
    return [draw | {"method": name, "f1": edge_f1(method(rows), linked)} for name, method in METHODS.items()]


def markdown(scores: pd.DataFrame) -> str:
    summary = scores.groupby(["method", "nodes", "samples"]).f1.agg(["mean", "sem"]).fillna(0)
    rows = [
        ["Method", *(f"{nodes} nodes, {samples}" for nodes, samples in CASES)],
        ["---"] * (1 + len(CASES)),
        *([name, *("{:.3f} ± {:.3f}".format(*summary.loc[name, *case]) for case in CASES)] for name in METHODS),
        *([f"Published: {name}", *(f"{f1:.2f}" for f1 in cells)] for name, cells in PUBLISHED.items()),
    ]
    title = f"Edge F1 on simulated Ising data: the mean ± its standard error over {scores.repetition.nunique()} graphs."
    return "\n".join([title, "", *(f"| {' | '.join(row)} |" for row in rows), ""])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repetitions", type=int, choices=range(1, 10_001), metavar="N", default=100)
    parser.add_argument("--processes", type=int, default=-1, help="by default one a core")
    parser.add_argument("--output", type=Path, default=dated("reproduce-table6"))
    options = parser.parse_args(arguments)
    if not find_spec("sklearn"):
        parser.error("The baselines need scikit-learn: pip install 'tcmbn-lightning[reproduce]'.")
    options.output.mkdir(parents=True, exist_ok=True)
    draws = [delayed(score_draw)(*case, repetition) for case in CASES for repetition in range(options.repetitions)]
    results = Parallel(options.processes, return_as="generator")(draws)
    scores = [row for rows in tqdm(results, total=len(draws), disable=None, leave=False) for row in rows]
    write_csv(options.output / "table6.csv", scores)
    (options.output / "table6.md").write_text(table := markdown(pd.DataFrame(scores)), encoding="utf-8")
    print(table, f"Run: {options.output}", sep="\n")


if __name__ == "__main__":
    main()
