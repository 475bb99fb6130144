"""LSSA without its cone: min ½‖CP − I‖² + γ Σ_(i≠j) |P_ij| over symmetric P, by ADMM with Anderson acceleration.

The quadratic's Hessian is P ↦ (QP + PQ) / 2 for Q = C². The penalty on pair (i, j) is ρ_ij = (d_i + d_j) / 2, with d
in step with the square of each label's variance given the others. So one eigendecomposition of Q + diag(d) solves every
step, and a rare label converges as quickly as a common one.

ADMM's state is V = P + Y, where ρ∘Y is the multiplier of the pairs' penalty.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dpotrf, dtrtri

from streamkit.arrays import Floats32
from streamkit.compiling import REORDERED, jit

Matrix = NDArray[np.float64]
compiled = jit(**REORDERED)

FIRST_STIFFNESS, RELAXATION, RIDGE = 1.2, 1.7, 0.03
MEMORY, STEPS_TO_BALANCE = 16, 30
# Below this share of Q's largest entry, eigenvalues would be rounding.
FLOOR = 1e-14
# A gap this small is rounding, whatever the objective.
SMALLEST_GAP = 1e-13
# An objective this large means that extrapolation has run off along a direction in which C is singular.
DIVERGED = 1e12


class Preconditioner(NamedTuple):
    """A step needs only to point the right way, since the gradient is exact, so float32 will do for it."""

    rho: Matrix
    vectors: Floats32
    """As rows."""
    inverse_sums: Floats32
    """2 / (λ_i + λ_j), for the eigenvalues of Q + diag(d)."""


def scales_of(c: Matrix) -> Matrix:
    """The squares of the variances given the other labels, which a ridge keeps above 0 where C is singular."""
    factor, indefinite = dpotrf(c + np.diag(RIDGE * c.diagonal()))
    return c.diagonal() ** 2 if indefinite else 1 / (dtrtri(factor)[0] ** 2).sum(1) ** 2


@compiled
def _preconditioner(q: Matrix, wanted: Matrix) -> Preconditioner:
    d = np.maximum(wanted, FLOOR * np.diag(q).max())
    values, vectors = np.linalg.eigh(q + np.diag(d))
    values = np.maximum(values, d.min())
    rho, rows, inverse_sums = np.empty_like(q), np.empty(q.shape, np.float32), np.empty(q.shape, np.float32)
    for i in range(len(q)):
        for j in range(len(q)):
            rho[i, j], rows[i, j], inverse_sums[i, j] = (d[i] + d[j]) / 2, vectors[j, i], 2 / (values[i] + values[j])
    return Preconditioner(rho, rows, inverse_sums)


@compiled
def _split(v: Matrix, c: Matrix, q: Matrix, bounds: Matrix, p: Matrix) -> None:
    """Soft-threshold the pairs into P, and give it the diagonal that is best for them."""
    for i in range(len(v)):
        explained = 0.0
        for j in range(len(v)):
            p[i, j] = v[i, j] - min(max(v[i, j], -bounds[i, j]), bounds[i, j])
            explained += q[i, j] * p[i, j] * (i != j)
        p[i, i] = (c[i, i] - explained) / q[i, i]


@compiled
def _assess(c: Matrix, q: Matrix, p: Matrix, gamma: float, gradient: Matrix) -> tuple[float, float]:
    """The objective and the duality gap. The dual point is CP − I, shrunk until its gradient lies within ±γ."""
    product, steepest = q @ p, np.zeros(len(p))
    pairs = alignment = trace = 0.0
    for i in range(len(p)):
        for j in range(len(p)):
            gradient[i, j] = (product[i, j] + product[j, i]) / 2 - c[i, j]
        for j in range(len(p)):
            pairs += abs(p[i, j]) * (i != j)
            alignment += p[i, j] * gradient[i, j]
            trace += p[i, j] * c[i, j]
        for j in range(i):
            steepest[j] = max(steepest[j], abs(gradient[i, j]))
    misfit, shrink = max(alignment - trace + len(p), 0) / 2, gamma / max(steepest.max(), gamma)
    return misfit + gamma * pairs, gamma * pairs + shrink * alignment + (1 - shrink) ** 2 * misfit


@compiled
def _step(
    v: Matrix, p: Matrix, q: Matrix, gradient: Matrix, preconditioner: Preconditioner, state: Matrix, change: Matrix
) -> None:
    """ADMM's next state and its change in ρ's norm, each as a lower triangle."""
    u, pull, largest = preconditioner.vectors, np.empty_like(preconditioner.vectors), np.diag(q).max()
    for i in range(len(v)):
        # Held back by the floor, a diagonal entry would hardly move, so it takes its best value.
        if preconditioner.rho[i, i] <= FLOOR * largest:
            v[i, i] = p[i, i]
    lag = (np.diag(v) - np.diag(p)) / 2
    for i in range(len(v)):
        for j in range(len(v)):
            multiplier = preconditioner.rho[i, j] * (v[i, j] - p[i, j]) * (i != j)
            pull[i, j] = gradient[i, j] + q[i, j] * (lag[i] + lag[j]) + multiplier
    rotated = u @ pull @ u.T
    for i in range(len(v)):
        for j in range(len(v)):
            rotated[i, j] *= preconditioner.inverse_sums[i, j]
    step = u.T @ rotated @ u
    for i in range(len(v)):
        row_state, row_change = state[i * (i + 1) // 2 :], change[i * (i + 1) // 2 :]
        for j in range(i + 1):
            row_state[j] = v[i, j] - RELAXATION * step[i, j]
            row_change[j] = step[i, j] * np.sqrt(np.float32(preconditioner.rho[i, j]))
        row_change[i] /= np.sqrt(2)


@compiled
def _unpack(pairs: Matrix, v: Matrix) -> None:
    for i in range(len(v)):
        for j, pair in enumerate(pairs[i * (i + 1) // 2 : (i + 1) * (i + 2) // 2]):
            v[i, j] = v[j, i] = pair


@compiled
def _mixing(products: Matrix) -> Matrix:
    """Weights that sum to one and make the past changes, whose inner products these are, cancel best."""
    steadied = products.copy()
    for k in range(len(products)):
        steadied[k, k] += 1e-7 * products[k, k] + 1e-200
    weights = np.linalg.solve(steadied, np.ones(len(products)))
    return weights / weights.sum()


@compiled
def _imbalance(v: Matrix, p: Matrix, v_before: Matrix, p_before: Matrix, rho: Matrix) -> float:
    """How far Y has moved, against how far P has."""
    dual = primal = 1e-200
    for i in range(len(v)):
        for j in range(i):
            moved = p[i, j] - p_before[i, j]
            primal += rho[i, j] * moved**2
            dual += rho[i, j] * (v[i, j] - v_before[i, j] - moved) ** 2
    return np.sqrt(dual / primal)


@compiled
def _state(pairs: Matrix, multipliers: Matrix, gamma: float, rho: Matrix) -> tuple[Matrix, Matrix]:
    """V, and the bounds of Y."""
    v, bounds = np.zeros_like(pairs), gamma / rho
    for i in range(len(v)):
        for j in range(len(v)):
            v[i, j] = pairs[i, j] + min(max(multipliers[i, j], -gamma), gamma) / rho[i, j] * (i != j)
    return v, bounds


@compiled
def solve(
    c: Matrix, scales: Matrix, gamma: float, start: Matrix, tolerance: float, most_steps: int
) -> tuple[Matrix, float, float, int]:
    """P, its objective, its duality gap and the steps taken. Out of steps, it gives the best P that it noted.

    C's diagonal is positive, and at most 1.
    """
    q, stiffness, size = c @ c.T, FIRST_STIFFNESS, len(c) * (len(c) + 1) // 2
    p, gradient, preconditioner = start.copy(), np.empty_like(c), _preconditioner(q, stiffness * scales)
    best, (lowest, its_gap) = start, _assess(c, q, p, gamma, gradient)
    v, bounds = _state(p, -gradient, gamma, preconditioner.rho)
    states, changes, products = np.empty((MEMORY, size)), np.empty((MEMORY, size)), np.empty((MEMORY, MEMORY))
    remembered, v_before, p_before = 0, v, p
    for steps in range(most_steps):
        _split(v, c, q, bounds, p)
        objective, gap = _assess(c, q, p, gamma, gradient)
        if abs(gap) <= tolerance * min(objective, lowest) + SMALLEST_GAP:
            return p, objective, abs(gap), steps
        if not objective + abs(gap) < DIVERGED:
            stiffness, remembered = min(10 * stiffness, 1e6), 0
            preconditioner = _preconditioner(q, stiffness * scales)
            v, bounds = _state(best, np.zeros_like(c), gamma, preconditioner.rho)
            continue
        if steps % STEPS_TO_BALANCE == STEPS_TO_BALANCE // 2:
            v_before, p_before = v.copy(), p.copy()
            if objective < lowest:
                best, lowest, its_gap = p_before, objective, gap
        elif steps and steps % STEPS_TO_BALANCE == 0:
            imbalance = _imbalance(v, p, v_before, p_before, preconditioner.rho)
            if not 1 / 3 < imbalance < 3:
                stiffness = min(max(stiffness * min(max(imbalance, 1 / 30), 30) ** 0.7, 1e-10), 1e6)
                multipliers = preconditioner.rho * (v - p)
                preconditioner, remembered = _preconditioner(q, stiffness * scales), 0
                v, bounds = _state(p, multipliers, gamma, preconditioner.rho)
        slot, previous, used = remembered % MEMORY, (remembered - 1) % MEMORY, min(remembered + 1, MEMORY)
        _step(v, p, q, gradient, preconditioner, states[slot], changes[slot])
        for k, product in enumerate(changes[:used] @ changes[slot]):
            products[slot, k] = products[k, slot] = product
        if remembered > 1 and products[slot, slot] > 2 * products[previous, previous]:
            # The extrapolation went astray, so take the plain step that it replaced.
            _unpack(states[previous], v)
            remembered = 0
        else:
            _unpack(_mixing(products[:used, :used]) @ states[:used], v)
            remembered += 1
    return best, lowest, abs(its_gap), most_steps
