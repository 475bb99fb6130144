import cvxpy
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from streamkit.errors import UserError
from tcmbn_lightning import lssa, lssa_path
from tcmbn_lightning.graphs import cone
from tests.helpers import loaded_file


def objective(c, p, gamma):
    return ((c @ p - np.eye(len(c))) ** 2).sum() / 2 + gamma * (np.abs(p).sum() - np.abs(p.diagonal()).sum())


def by_cvxpy(c, gamma, on_cone=True):
    p, identity = cvxpy.Variable(c.shape, symmetric=True), np.eye(len(c))
    loss = cvxpy.sum_squares(c @ p - identity) / 2 + gamma * cvxpy.sum(cvxpy.abs(cvxpy.multiply(1 - identity, p)))
    cvxpy.Problem(cvxpy.Minimize(loss), [p >> 0] * on_cone).solve("CLARABEL")
    return p.value


def sets(labels, seed, rows=200):
    rng = np.random.default_rng(seed)
    return rng.random((rows, labels)) < rng.beta(0.5, 2, (3, labels))[rng.integers(3, size=rows)]


def covariance(rows):
    return np.atleast_2d(np.cov(rows.T, bias=True))


def indefinite(labels, seed):
    """As correlations from pairwise complete data can be."""
    pairs = np.triu(np.random.default_rng(seed).uniform(-1, 1, (labels, labels)), 1)
    return pairs + pairs.T + np.eye(labels)


CASES = {
    "mixture": covariance(sets(12, 0)),
    "fewer rows than labels": covariance(sets(12, 1, rows=6)),
    "a repeated label": covariance(sets(6, 2)[:, [0, 1, 2, 3, 4, 5, 0]]),
    "a group that sums to one": covariance(np.eye(5)[np.random.default_rng(0).geometric(0.5, 200).clip(max=5) - 1]),
    "never and always": covariance(np.column_stack([np.zeros(200), sets(5, 3), np.ones(200)])),
    "indefinite": indefinite(8, 0),
}


def check(c, solution, gamma):
    p = solution.precision
    assert solution.converged
    assert np.array_equal(p, p.T)
    assert np.linalg.eigvalsh(p)[0] > 0
    assert solution.objective == pytest.approx(objective(c, p, gamma), rel=1e-8, abs=1e-10)
    assert solution.objective <= objective(c, by_cvxpy(c, gamma), gamma) * (1 + 1e-6) + 1e-9


@pytest.mark.parametrize("gamma", [0, 5e-6, 1e-3, 0.05])
@pytest.mark.parametrize("name", CASES)
def test_the_objective_is_cvxpys(name, gamma):
    check(CASES[name], lssa(CASES[name], gamma), gamma)


@pytest.mark.parametrize("gamma", [5e-6, 1e-3])
@pytest.mark.parametrize("name", ["defi", "dunnhumby"])
def test_the_objective_is_cvxpys_on_real_data(real_data, name, gamma):
    data = loaded_file(real_data(f"splits/{name}.parquet"), max_labels=24)
    c = covariance(data.events.multi_hot(np.arange(len(data.events.times)), 24).astype(float))
    check(c, lssa(c, gamma), gamma)


def test_cvxpy_takes_over_only_where_the_cone_binds(monkeypatch):
    c = CASES["indefinite"]
    assert np.linalg.eigvalsh(by_cvxpy(c, 0.01, on_cone=False))[0] < -0.1
    assert (lssa(c, 0.01).solver, lssa(CASES["mixture"], 0.01).solver) == ("cvxpy", "admm")
    monkeypatch.setattr(cone, "MOST_FOR_CLARABEL", 0)
    check(c, lssa(c, 0.01), 0.01)


@given(st.integers(1, 30), st.integers(0, 10**6), st.sampled_from([20, 500]), st.floats(-5, -1))
def test_the_optimality_conditions_hold(labels, seed, rows, exponent):
    c, gamma = covariance(sets(labels, seed, rows)), 10**exponent
    solution = lssa(c, gamma)
    assert solution.converged
    if solution.solver == "admm":
        p, residual = solution.precision, c @ solution.precision - np.eye(labels)
        gradient, pairs = (c @ residual + residual.T @ c) / 2, ~np.eye(labels, dtype=bool)
        assert np.abs(gradient.diagonal()).max() < 1e-9
        assert np.abs(gradient[pairs]).max(initial=0) <= gamma * 1.002
        assert np.abs(gradient + gamma * np.sign(p))[pairs & (p != 0)].max(initial=0) <= gamma * 0.02
        assert 0 <= solution.objective - lssa(c, gamma, tolerance=1e-9).objective + 1e-8 <= solution.gap + 2e-8


def test_without_a_penalty_the_partial_correlations_are_those_of_regression():
    rows = sets(5, 4, 2000).astype(float)
    others = np.column_stack([np.ones(len(rows)), rows[:, 2:]])
    left = rows[:, :2] - others @ np.linalg.lstsq(others, rows[:, :2])[0]
    assert lssa(covariance(rows), 0).partial_correlations[0, 1] == pytest.approx(np.corrcoef(left.T)[0, 1])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_changes_nothing(unit):
    c = CASES["mixture"]
    np.testing.assert_allclose(lssa(c * unit, 1e-3 * unit).precision * unit, lssa(c, 1e-3).precision, atol=1e-3)


def test_labels_without_variance_have_no_edges_and_very_rare_ones_converge():
    assert not np.triu(lssa(CASES["never and always"], 1e-4).precision, 1)[[0, *range(6)], [1, *[6] * 6]].any()
    assert (lssa(np.zeros((3, 3)), 0.1).edges, lssa(np.zeros((3, 3))).edges) == (0, 0)
    means = np.random.default_rng(0).uniform(size=(4, 14)) * np.logspace(0, -13, 14)
    assert lssa(np.cov(means.T, bias=True) + np.diag((means * (1 - means)).mean(0)), 1e-4).converged


def test_a_path_equals_single_solves_in_fewer_steps():
    c, gammas = covariance(sets(20, 5)), np.geomspace(1e-3, 0.1, 100)
    path, alone = lssa_path(c, gammas), [lssa(c, gamma) for gamma in gammas]
    assert [own.objective for own in path] == pytest.approx([own.objective for own in alone], rel=2e-6)
    assert sum(own.steps for own in path) < sum(own.steps for own in alone)


@pytest.mark.parametrize(("wanted", "found"), [(0, 0), (1, 1), (17, 17), (None, 30), (10**6, 190)])
def test_a_number_of_edges_chooses_gamma(wanted, found):
    c = covariance(sets(20, 6, 2000))
    solution = lssa(c, edges=wanted)
    assert solution.edges == lssa(c, solution.gamma).edges == found


def test_float32_tensors_and_lists_are_taken():
    c = CASES["mixture"]
    for given_as in (torch.tensor(c, dtype=torch.float32, requires_grad=True), c.tolist(), np.asfortranarray(c)):
        np.testing.assert_allclose(lssa(given_as, 1e-3).precision, lssa(c, 1e-3).precision, atol=1e-3)


@pytest.mark.parametrize(
    ("matrix", "settings", "message"),
    [
        (np.ones((2, 3)), {}, r"square matrix, but its shape is \(2, 3\)"),
        (np.ones(3), {}, "square"),
        ([[1, 0.5], [0.1, 1]], {}, r"symmetric, but its entry \[0, 1\] is 0.5 and \[1, 0\] is 0.1"),
        ([[1, 0], [0, np.nan]], {}, r"finite, but its entry \[1, 1\] is nan"),
        ([[1, 0], [0, -1]], {}, "positive variance"),
        ([["a"]], {}, "real numbers"),
        (np.eye(2), {"gamma": -1}, "gamma must be 0 or more"),
        (np.eye(2), {"gamma": np.nan}, "gamma must be 0 or more"),
        (np.eye(2), {"gamma": 1, "edges": 1}, "either"),
    ],
)
def test_a_bad_argument_is_named(matrix, settings, message):
    with pytest.raises(UserError, match=message):
        lssa(matrix, **settings)
