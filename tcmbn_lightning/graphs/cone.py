"""LSSA where positive definiteness binds, which is rare, by cvxpy."""

import warnings

import numpy as np

from streamkit.errors import UserError
from tcmbn_lightning.graphs.admm import Matrix

# The open cone may have no minimiser, so P ⪰ εI stands for it. The largest variance is 1 here.
SMALLEST_EIGENVALUE = 1e-8
MOST_FOR_CLARABEL, MOST_LABELS = 70, 300
ACCURACY, ROUNDING = 1e-10, 1e-7


def solve_on_cone(c: Matrix, gamma: float) -> tuple[Matrix, float, float, bool]:
    """P, its objective, its duality gap by cvxpy's multipliers, and whether cvxpy converged."""
    if len(c) > MOST_LABELS:
        raise UserError(
            f"At this gamma the precision is not positive definite of itself, and that case is limited to "
            f"{MOST_LABELS} labels. Give a larger gamma, fewer edges or fewer labels."
        )
    import cvxpy  # It takes a second to import.

    identity, variable = np.eye(len(c)), cvxpy.Variable(c.shape, symmetric=True)
    cone = variable >> SMALLEST_EIGENVALUE * identity
    loss = cvxpy.sum_squares(c @ variable - identity) / 2 + 2 * gamma * cvxpy.norm1(cvxpy.upper_tri(variable))
    problem = cvxpy.Problem(cvxpy.Minimize(loss), [cone])
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if len(c) <= MOST_FOR_CLARABEL:
            problem.solve("CLARABEL", tol_gap_abs=ACCURACY, tol_gap_rel=ACCURACY, tol_feas=ACCURACY)
        else:
            problem.solve("SCS", eps=10 * ACCURACY)
    p, multipliers = np.array(variable.value), np.array(cone.dual_value)
    p[np.abs(p) < ROUNDING * np.sqrt(np.abs(np.outer(p.diagonal(), p.diagonal())))] = 0
    values = np.linalg.eigvalsh(p)
    p += max(SMALLEST_EIGENVALUE + values[-1] * np.finfo(float).eps - values[0], 0) * identity

    residual, penalty = c @ p - identity, gamma * np.abs(p * (1 - identity)).sum()
    gradient, misfit = (c @ residual + residual.T @ c) / 2, (residual**2).sum() / 2
    shrink = gamma / max(np.abs((gradient - multipliers) * (1 - identity)).max(), gamma)
    gap = penalty + shrink * ((gradient * p).sum() - SMALLEST_EIGENVALUE * multipliers.trace())
    return p, float(misfit + penalty), float(abs(gap) + (1 - shrink) ** 2 * misfit), problem.status == cvxpy.OPTIMAL
