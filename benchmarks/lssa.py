"""Time LSSA beside cvxpy on one thread: on simulated mixtures' covariances, and on those of the data and its models."""

import argparse
import time
import timeit
import warnings
from collections.abc import Iterator
from functools import partial
from multiprocessing import TimeoutError, get_context

import cvxpy
import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

import tcmbn_lightning
from benchmarks.fits import NAMES, print_header, print_row, split_file

# Each gives the components' means.
MIXTURES = {
    "64 similar components": lambda rng, labels: expit(rng.normal(-1.5, 1, (64, labels))),
    "8 uniform components": lambda rng, labels: rng.uniform(0.05, 0.95, (8, labels)),
    "4 far-apart components": lambda rng, labels: expit(rng.normal(-2, 2, (4, labels))),
}
MOST_FOR_CLARABEL, MOST_FOR_CVXPY = 60, 300


def mixtures() -> Iterator[tuple[str, np.ndarray, float]]:
    for labels in (39, 100, 272, 1000):
        for name, draw in MIXTURES.items():
            means = draw(rng := np.random.default_rng(1), labels)
            weights = rng.dirichlet(np.ones(len(means)))
            centred = means - weights @ means
            yield name, centred.T * weights @ centred + np.diag(weights @ (means * (1 - means))), 0.001


def real() -> Iterator[tuple[str, np.ndarray, float]]:
    for name in NAMES:
        data = tcmbn_lightning.EventsData(table := split_file(name))
        data.setup("fit")
        sets = data.events.multi_hot(np.arange(len(data.events.times)), len(data.schema.labels))
        (graph,) = tcmbn_lightning.fit(table, max_epochs=10, verbose=False).graphs(table, edges=0)
        for kind, covariance in {"empirical": np.cov(sets.T), "TCMBNPlus": graph.moments.covariance}.items():
            for gamma in (0.001, 5e-6):
                yield f"{name}, {kind}", covariance, gamma


def with_cvxpy(c: np.ndarray, gamma: float, solver: str, **settings: float) -> tuple[float, float]:
    """Its seconds, and the objective at its answer."""
    started, p, identity = time.perf_counter(), cvxpy.Variable(c.shape, symmetric=True), np.eye(len(c))
    loss = cvxpy.sum_squares(c @ p - identity) / 2 + 2 * gamma * cvxpy.norm1(cvxpy.upper_tri(p))
    with warnings.catch_warnings(action="ignore"):
        cvxpy.Problem(cvxpy.Minimize(loss), [p >> 1e-8 * identity]).solve(solver, **settings)
    return time.perf_counter() - started, loss.value


def beside_cvxpy(c: np.ndarray, gamma: float, objective: float, seconds: float, patience: float) -> list[str]:
    """The faster solver among those that come within 1e-6 of our objective; SCS is tightened until it does."""
    trials = [("CLARABEL", {"max_threads": 1})] * (len(c) <= MOST_FOR_CLARABEL)
    trials += [("SCS", {"eps": eps}) for eps in (1e-4, 1e-5, 1e-7)]
    best = None
    for solver, settings in trials:
        with get_context("forkserver").Pool(1, threadpool_limits, [1]) as apart:
            apart.apply(with_cvxpy, (np.eye(2), gamma, solver))
            try:
                theirs, reached = apart.apply_async(with_cvxpy, (c, gamma, solver), settings).get(
                    best[0] if best else patience
                )
            except TimeoutError:
                if solver == "SCS":
                    break
                continue
        if reached <= objective * (1 + 1e-6):
            best = theirs, solver, reached
            if solver == "SCS":
                break
    if not best:
        return [f"over {patience:g}", f"over {patience / seconds:,.0f}", ""]
    return [f"{best[0]:.3g} ({best[1]})", f"{best[0] / seconds:,.0f}", f"{objective / best[2] - 1:+.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=["mixtures", "real"], default=["mixtures", "real"])
    parser.add_argument("--patience", type=float, default=60, help="the most seconds for one solve by cvxpy")
    options = parser.parse_args()
    get_context("forkserver").set_forkserver_preload(["__main__", "cvxpy", "tcmbn_lightning"])
    print_header(
        "Covariance", "Labels", "γ", "Seconds", "Steps", "cvxpy's seconds", "Ratio", "Objective against cvxpy's"
    )
    for cases in options.cases:
        for name, c, gamma in globals()[cases]():
            with threadpool_limits(1):
                solution = tcmbn_lightning.lssa(c, gamma)
                times = timeit.repeat(
                    partial(tcmbn_lightning.lssa, c, gamma), number=1, repeat=51 if len(c) <= 100 else 1
                )
                seconds, compared = float(np.median(times)), len(c) <= (100 if cases == "mixtures" else MOST_FOR_CVXPY)
                peer = beside_cvxpy(c, gamma, solution.objective, seconds, options.patience) if compared else [""] * 3
            steps = f"{solution.steps}{', not converged' * (not solution.converged)}"
            print_row(name, len(c), gamma, f"{seconds:.2g}", steps, *peer)


if __name__ == "__main__":
    main()
