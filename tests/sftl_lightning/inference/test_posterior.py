"""The compiled loops against a dense GP."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sftl_lightning.inference.forms import slopes_of
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.settings import DEFAULTS, Settings
from tests.sftl_lightning.inference.dense import NU, DenseSFTL

SIZE = 3
close = {"rtol": 1e-7, "atol": 1e-8}


def compare(seed, modes, timestamps=9, **given_settings):
    random = np.random.default_rng(seed)
    settings = Settings(**given_settings).filled(
        lengthscale=random.uniform(0.5, 4, modes),
        variance=random.uniform(0.05, 0.5, modes),
        offset_variance=random.uniform(0, 0.3, modes),
        lead_mode=random.integers(modes),
        core_variance=0.05,
        noise_memory=20,
        noise_rate=0.3,
    )
    posterior = Posterior(settings.filled(**DEFAULTS), modes)
    posterior.add_objects(
        posterior.newcomers(np.arange(modes).repeat(SIZE), random.normal(size=(modes * SIZE, posterior.rank)))
    )
    prior_means = {
        divmod(n, SIZE): posterior.objects.prior_means[n, : posterior.ranks[n // SIZE]] for n in range(modes * SIZE)
    }
    dense, firsts = DenseSFTL(posterior.settings, modes, prior_means), SIZE * np.arange(modes)

    times = np.cumsum(random.uniform(0.1, 1, timestamps)).repeat(random.integers(1, 4, timestamps))
    indices, values = random.integers(SIZE, size=(len(times), modes)), random.normal(size=len(times))
    values[len(values) // 2] = 500
    chunk = posterior.learn(times, indices + firsts, values, np.ones(len(times), bool))
    expected = [dense.learn(time, indices[times == time], values[times == time]) for time in np.unique(times)]
    np.testing.assert_allclose([chunk.means, chunk.variances], np.concatenate(expected, axis=1), **close)
    assert chunk.noises[-1] == pytest.approx(dense.noise)

    # Before, at, between and after the observations, in no order.
    asked = random.permutation(np.r_[-50, -0.3, times[::4], random.uniform(0, times[-1], 5), times[-1] + [0, 0.2, 99]])
    indices = random.integers(SIZE, size=(len(asked), modes))
    expected = np.transpose([dense.entry(*query) for query in zip(indices, asked, strict=True)])
    np.testing.assert_allclose(posterior.smoothed(indices + firsts, asked), expected, **close)
    np.testing.assert_allclose(posterior.smoothed(indices + firsts, asked, spread=False)[0], expected[0], **close)
    for mode in range(modes):
        moments = posterior.factor_moments(posterior.objects, indices[:, mode] + firsts[mode], asked)
        factors = [dense.factor((mode, index), time) for index, time in zip(indices[:, mode], asked, strict=True)]
        expected = [mean for mean, _ in factors], [np.sqrt(np.diag(covariance)) for _, covariance in factors]
        np.testing.assert_allclose(posterior.factor_marginals(moments, mode), expected, **close)


@pytest.mark.parametrize("kernel", NU)
@pytest.mark.parametrize(
    ("modes", "form", "rank"),
    [(2, "cp", 1), (3, "cp", 3), (4, "cp", 2), (2, "tucker", [3, 2]), (3, "tucker", [2, 4, 3]), (4, "tucker", 2)],
)
def test_filter_smoother_and_interpolation_equal_a_dense_gp(modes, form, rank, kernel):
    compare(0, modes, form=form, rank=rank, kernel=kernel)


def test_a_core_that_is_refreshed_only_now_and_then_equals_the_dense_one():
    compare(1, 2, timestamps=45, form="tucker", rank=2)


def test_static_factors_equal_the_dense_ones():
    compare(2, 3, rank=2, variance=0, offset_variance=0.3)


@given(st.integers(0, 10**6), st.integers(2, 3), st.integers(1, 3), st.sampled_from(list(NU)), st.integers(1, 4))
def test_any_small_stream_equals_a_dense_gp(seed, modes, rank, kernel, sweeps):
    compare(seed, modes, timestamps=4, form=("cp", "tucker")[seed % 2], rank=rank, kernel=kernel, sweeps=sweeps)


def test_every_modes_tucker_message_implies_the_same_value():
    random = np.random.default_rng(0)
    posterior = Posterior(Settings("tucker", [2, 4, 3], lengthscale=1, core_variance=1).filled(**DEFAULTS), 3)
    posterior.add_objects(posterior.newcomers(np.arange(3), random.normal(size=(3, 4))))
    posterior.learn(np.arange(9.0), np.tile(np.arange(3), (9, 1)), random.normal(size=9), np.ones(9, bool))
    moments = posterior.factor_moments(posterior.objects, np.arange(3), np.full(3, 4.5))
    implied = []
    for mode in range(3):
        _slopes(posterior.form, moments, np.arange(3), mode, slopes := np.empty(moments.shape[1]))
        implied.append(np.add.reduceat(slopes * moments[mode], [0, 4]))
    np.testing.assert_allclose(implied[1:], [implied[0]] * 2, rtol=1e-12)


def test_the_slides_plain_prior_is_reachable_and_stays_at_zero():
    settings = Settings(lengthscale=1, prior_mean=0, prior_spread=0, offset_variance=0, noise_memory=np.inf)
    posterior = Posterior(settings.filled(**DEFAULTS), 2)
    posterior.add_objects(posterior.newcomers(np.arange(2), np.ones((2, 5))))
    chunk = posterior.learn(np.arange(9.0), np.tile([0, 1], (9, 1)), np.ones(9), np.ones(9, bool))
    assert not chunk.means.any()


@numba.njit
def _slopes(form, moments, rows, mode, slopes):
    slopes_of(form, moments, rows, mode, slopes)
