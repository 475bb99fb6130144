"""Least-squares sparse approximation (Eq. 13): min ½‖CP − I‖² + γ Σ_(i≠j) |P_ij| over positive definite P."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf

from streamkit.errors import UserError, require
from tcmbn_lightning.graphs import admm
from tcmbn_lightning.graphs.admm import Matrix
from tcmbn_lightning.graphs.cone import MOST_FOR_CLARABEL, SMALLEST_EIGENVALUE, solve_on_cone

MOST_LABELS, MOST_STEPS, TOLERANCE = 5000, 10_000, 1e-6
# These are relative to the largest variance.
NO_VARIANCE, ASYMMETRY = 1e-14, 1e-5
EDGES_A_LABEL, MOST_DEFAULT_EDGES = 1.5, 120
SEARCH_RANGE, SEARCH_PRECISION = 1e-7, 1e-5


@dataclass(frozen=True)
class Solution:
    precision: Matrix
    """Symmetric and positive definite, with exact zeros where two labels have no edge."""
    gamma: float
    objective: float
    gap: float
    """The duality gap: the objective is no further than this above its minimum."""
    converged: bool
    steps: int
    solver: Literal["admm", "cvxpy"]
    """cvxpy takes over where the answer without the cone is not positive definite, or a small problem stalls."""

    @property
    def partial_correlations(self) -> Matrix:
        """−P_ij / √(P_ii P_jj), with ones on the diagonal."""
        scales = np.sqrt(self.precision.diagonal())
        return np.where(np.eye(len(scales), dtype=bool), 1, 0 - self.precision / np.outer(scales, scales))

    @property
    def edges(self) -> int:
        return _edges(self.precision)


def lssa(
    covariance: ArrayLike, gamma: float | None = None, edges: int | None = None, tolerance: float = TOLERANCE
) -> Solution:
    """A sparse precision matrix for a covariance. A label with no variance has no edges.

    Args:
        gamma: the penalty, in the covariance's units. Left open, it is chosen to give `edges`.
        edges: by default one and a half a label, up to 120. Ties, or too little dependence, give fewer.
        tolerance: the duality gap to reach, as a share of the objective.
    """
    check_choice(gamma, edges)
    problem = _Problem(covariance, tolerance)
    return problem.solution(problem.gamma_for(edges) if gamma is None else gamma)


def lssa_path(covariance: ArrayLike, gammas: Sequence[float], tolerance: float = TOLERANCE) -> list[Solution]:
    """A solution for each γ, in the order given. Each starts from that of the next larger γ."""
    require(np.ndim(gammas) == 1, "gammas", gammas, "a list")
    problem = _Problem(covariance, tolerance)
    for gamma in gammas:
        check_choice(gamma, None)
    solutions = {gamma: problem.solution(gamma) for gamma in sorted(set(gammas), reverse=True)}
    return [solutions[gamma] for gamma in gammas]


def default_edges(labels: int) -> int:
    return min(int(EDGES_A_LABEL * labels), MOST_DEFAULT_EDGES)


def check_choice(gamma: float | None, edges: int | None) -> None:
    require(gamma is None or 0 <= gamma < math.inf, "gamma", gamma, "0 or more")
    require(edges is None or edges >= 0, "edges", edges, "0 or more")
    if gamma is not None and edges is not None:
        raise UserError("Give either gamma or a number of edges, since each decides the other.")


class _Problem:
    """The labels that vary, scaled to a largest variance of 1, and the latest answer, from which the next starts."""

    def __init__(self, covariance: ArrayLike, tolerance: float) -> None:
        require(0 < tolerance < 1, "tolerance", tolerance, "between 0 and 1")
        whole, self._scale = _checked(covariance)
        self._varies, self._tolerance = whole.diagonal() > NO_VARIANCE, float(tolerance)
        self._c = whole if self._varies.all() else np.ascontiguousarray(whole[self._varies][:, self._varies])
        self._p = np.diag(self._c.diagonal() / np.einsum("ij,ij->i", self._c, self._c))

    @cached_property
    def _step_scales(self) -> Matrix:
        return admm.scales_of(self._c)

    def solution(self, gamma: float) -> Solution:
        objective, gap, steps = self._solve(gamma / self._scale)
        p, converged = self._p, steps < MOST_STEPS
        solver: Literal["admm", "cvxpy"] = "admm"
        binds = len(p) and dpotrf(p - SMALLEST_EIGENVALUE / 2 * np.eye(len(p)))[1]
        if binds or (not converged and len(p) <= MOST_FOR_CLARABEL):
            answer = solve_on_cone(self._c, gamma / self._scale)
            if binds or answer[1] < objective:
                (p, objective, gap, converged), solver = answer, "cvxpy"
                converged |= gap <= self._tolerance * objective
        if isolated := len(self._varies) - len(p):
            p, varying = np.eye(len(self._varies)), p
            p[np.ix_(self._varies, self._varies)] = varying
        return Solution(p / self._scale, float(gamma), objective + isolated / 2, gap, converged, steps, solver)

    def gamma_for(self, edges: int | None) -> float:
        """Halve γ from where the first edge appears until there are enough, and then bisect."""
        labels = len(self._c)
        edges = min(default_edges(labels), math.ceil(labels * (labels - 1) / 4)) if edges is None else edges
        product = self._c @ self._c @ self._p
        steepest = np.abs(np.triu((product + product.T) / 2 - self._c, 1)).max(initial=0)
        high = first = max(steepest, SEARCH_RANGE) * (1 + SEARCH_PRECISION)
        low, found, wanted, kept = 0.0, 0, min(edges, labels * (labels - 1) // 2), self._p
        while found < wanted and high > max(first * SEARCH_RANGE, low * (1 + SEARCH_PRECISION)):
            gamma = math.sqrt(low * high) or high / 2
            self._solve(gamma)
            if _edges(self._p) > wanted:
                low = gamma
            else:
                high, found, kept = gamma, _edges(self._p), self._p
        self._p = kept
        return high * self._scale

    def _solve(self, gamma: float) -> tuple[float, float, int]:
        """Without the cone: the objective, the gap and the steps."""
        if not len(self._c):
            return 0.0, 0.0, 0
        if gamma:
            settings = float(gamma), self._p, self._tolerance, MOST_STEPS
            self._p, objective, gap, steps = admm.solve(self._c, self._step_scales, *settings)
            return objective, gap, steps
        values, vectors = np.linalg.eigh(self._c)
        null = np.abs(values) <= values[-1] * len(values) * np.finfo(float).eps
        inverses = np.maximum(1 / np.where(null, values[-1], values), SMALLEST_EIGENVALUE)
        half = vectors * np.sqrt(inverses)
        self._p = half @ half.T
        return float(((values * inverses - 1) ** 2).sum() / 2), 0.0, 0


def _checked(covariance: ArrayLike) -> tuple[Matrix, float]:
    """The matrix over its largest variance, made exactly symmetric, and that variance."""
    try:
        c = np.asarray(covariance.numpy(force=True) if hasattr(covariance, "detach") else covariance)  # type: ignore[union-attr]
        c = c.astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"The covariance must be a matrix of real numbers: {error}") from error
    if c.ndim != 2 or c.shape[0] != c.shape[1] or not c.size:
        raise UserError(f"The covariance must be a square matrix, but its shape is {c.shape}.")
    require(len(c) <= MOST_LABELS, "The number of labels", len(c), f"at most {MOST_LABELS:,}")
    _refuse(c, ~np.isfinite(c), "must be finite")
    scale = float(np.abs(c.diagonal()).max()) or 1.0
    _refuse(c, np.abs(c - c.T) > ASYMMETRY * scale, "must be symmetric")
    if (constant := c.diagonal() <= NO_VARIANCE * scale).any():
        faults = constant[:, None] & (np.abs(c) > ASYMMETRY * scale)
        _refuse(c, faults, "needs a positive variance in every row that is not zero")
    return np.ascontiguousarray((c + c.T) / (2 * scale)), scale


def _refuse(c: Matrix, faults: np.ndarray, rule: str) -> None:
    if faults.any():
        i, j = np.argwhere(faults)[0]
        mirror = f" and [{j}, {i}] is {c[j, i]:g}" * bool(i != j)
        raise UserError(f"The covariance {rule}, but its entry [{i}, {j}] is {c[i, j]:g}{mirror}.")


def _edges(precision: Matrix) -> int:
    return int(np.count_nonzero(np.triu(precision, 1)))
