"""The series' own parts and the observation model, beside a dense GP and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sftl_lightning.inference.kernels import Term, in_order
from sftl_lightning.inference.observation import Normal, modelled, observed
from sftl_lightning.inference.series_posterior import Priors, SeriesPosterior, Structure

ORIGIN, SPAN = 2.0, 15.0
TERMS = in_order(
    [
        Term("rough", 0.7),
        Term("rough", 9),
        Term("smooth", 1.5),
        Term("smooth", 6),
        Term("wave", 30, 8, 2),
        Term("wave", 4, 1, 1),
    ]
)


def covariance(term, left, right):
    gaps = np.abs(left[:, None] - right)
    x = gaps / term.lengthscale
    return {
        "level": np.ones_like(x),
        "slope": np.outer(left - ORIGIN, right - ORIGIN) / SPAN**2,
        "rough": np.exp(-x),
        "smooth": (1 + x) * np.exp(-x),
        "wave": np.exp(-x) * np.cos(2 * np.pi * gaps * term.harmonic / term.period),
    }[term.kind]


def kernel(variances, left, right):
    return sum(variance * covariance(term, left, right) for variance, term in zip(variances, TERMS, strict=False))


def regression(prior, cross, noises, values, diagonal):
    weights = np.linalg.solve(prior + np.diag(noises), cross)
    return values @ weights, diagonal - (cross * weights).sum(axis=0)


def posterior_of(variances, courses=None, loadings=None):
    courses = np.full(len(variances), -1) if courses is None else np.array(courses)
    loadings = np.zeros((len(courses), 1)) if loadings is None else loadings
    rank = loadings.shape[1]
    posterior = SeriesPosterior(Structure(TERMS, ORIGIN, SPAN, rank * int(courses.max() + 1), rank), np.inf)
    posterior.add(Priors(variances, courses, loadings))
    return posterior


def drawn(seed, chains=1, count=40):
    random = np.random.default_rng(seed)
    times = np.sort(random.uniform(0, 20, count)).round(1)
    return random.uniform(0.1, 1, (chains, len(TERMS) + 1)), times, random.normal(0, 0.5, count)


@given(st.integers(0, 1000), st.sampled_from([None, *range(len(TERMS))]))
def test_each_term_and_their_sum_filter_and_smooth_as_a_dense_gp(seed, alone):
    (variances,), times, values = drawn(seed)
    variances[:-1] *= alone is None or np.arange(len(TERMS)) == alone
    posterior, asked = posterior_of(variances[None]), np.r_[np.linspace(-2, 25, 30), times[::5]]
    forecasts = posterior.learn(times, np.zeros(40, int), values, np.ones(40, bool)).means

    def dense(rows, at):
        own, noises = times[rows], np.full(rows.sum(), variances[-1])
        prior = kernel(variances, own, own), kernel(variances, own, at)
        return regression(*prior, noises, values[rows], kernel(variances, at, at).diagonal())

    np.testing.assert_allclose(
        posterior.smoothed(asked, np.zeros(len(asked), int))[:2], dense(times < 99, asked), atol=1e-8
    )
    np.testing.assert_allclose(forecasts, [dense(times < time, time[None])[0][0] for time in times], atol=1e-8)


def test_the_evidence_is_the_slope_of_the_dense_likelihood():
    (variances,), times, values = drawn(0)
    times = times + np.arange(40) / 1000
    squares, traces = posterior_of(variances[None]).evidence(times, np.zeros(40, int), values)

    def likelihood(own):
        return stats.multivariate_normal(cov=kernel(own, times, times) + own[-1] * np.eye(40)).logpdf(values)

    slopes = [
        (likelihood(variances + step) - likelihood(variances - step)) / 2e-6 for step in 1e-6 * np.eye(len(variances))
    ]
    np.testing.assert_allclose((squares - traces)[0] / 2, slopes, atol=1e-6)


@pytest.mark.parametrize("rank", [1, 3])
def test_a_timestamp_updates_courses_and_their_series_as_their_joint_gaussian(rank):
    variances, _, values = drawn(1, chains=rank + 4, count=4)
    loadings, time = np.random.default_rng(0).normal(size=(rank + 4, rank)), np.array([3.0])
    posterior = posterior_of(variances, [-1] * rank + [0] * 4, loadings)
    posterior.learn(time.repeat(4), rank + np.arange(4), values, np.ones(4, bool))
    prior = np.diag([kernel(own, time, time).item() for own in variances])
    seen = np.column_stack([loadings[rank:], np.eye(4)])
    expected = regression(seen @ prior @ seen.T, seen @ prior, variances[rank:, -1], values, prior.diagonal())
    np.testing.assert_allclose(posterior.smoothed(time.repeat(rank + 4), np.arange(rank + 4))[:2], expected, atol=1e-9)


def test_a_lasting_jump_is_a_new_level_of_the_dense_gp():
    (variances,), _, values = drawn(2)
    times, variances = np.arange(40) / 2, variances * np.r_[np.full(len(TERMS), 1e-3), 1]
    posterior, long = posterior_of(variances[None]), np.r_[np.linspace(-90, -1, 400), times]
    values = np.r_[np.random.default_rng(0).normal(0, 0.5, 400), values + 6 * (times >= 12)]
    posterior.learn(long, np.zeros(440, int), values, np.ones(440, bool))
    (row,) = np.flatnonzero(posterior.history.jumps[:440])
    later = long >= long[row]
    prior = kernel(variances, long, long) + posterior.history.jumps[row] * np.outer(later, later)
    expected = regression(prior, prior, np.full(440, variances[-1]), values, prior.diagonal())
    np.testing.assert_allclose(posterior.smoothed(long, np.zeros(440, int))[:2], expected, atol=1e-7)
    assert (long[row], expected[0][-1]) == (13.5, pytest.approx(6, abs=0.7))


@given(st.floats(4, 50), st.floats(0.05, 0.6))
def test_counts_have_the_moments_and_quantiles_of_a_squared_gaussian(mean, std):
    roots = stats.norm(mean, std)
    expected = roots.expect(lambda root: root**2 - 3 / 8, lb=mean - 9 * std, ub=mean + 9 * std)
    spread = np.sqrt(roots.expect(lambda root: (root**2 - 3 / 8 - expected) ** 2, lb=mean - 9 * std, ub=mean + 9 * std))
    found = np.ravel(observed(Normal(np.array([mean]), np.array([std])), counts=True))
    np.testing.assert_allclose(found[:2], [expected, spread], rtol=1e-6)
    np.testing.assert_allclose(found[2:], roots.ppf([0.05, 0.95]) ** 2 - 3 / 8, atol=0.75)


def test_any_value_comes_back_from_its_root():
    values = np.array([-7.5, -0.1, 0, 1, 1e6])
    np.testing.assert_allclose(observed(Normal(modelled(values, True), np.zeros(5)), True).means, values, atol=1e-9)
