"""Tucker's static core w, with the prior N(superdiagonal ones, v I)."""

import math
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from sftl_lightning.inference.forms import CoreMoment, Form, cp_form
from streamkit.arrays import Indices

# More threads gain nothing at this size, stall when a core is busy, and round differently.
one_blas_thread = partial(ThreadpoolController().limit, limits=1, user_api="blas")


def tucker_form(ranks: Sequence[int], variance: float) -> Form:
    """A mode of less than the largest rank leaves its last coordinates unused."""
    rank, sizes = max(ranks), np.array(ranks)
    form = cp_form(rank)._replace(tucker=True, first=_blank(0, sizes), second=_blank(rank, sizes * (sizes + 1) // 2))
    refresh_core(form, variance)
    return form


def refresh_core(form: Form, variance: float) -> None:
    """Work out the core's moments from all the evidence so far. They are NaN where that has overflowed."""
    ranks = tuple(form.first.sizes)
    places = _packed_places(ranks)
    precision, natural = form.second.evidence[places], form.first.evidence.reshape(ranks).copy()
    precision[np.diag_indices_from(precision)] += 1 / variance
    natural[(np.arange(min(ranks)),) * len(ranks)] += 1 / variance
    with one_blas_thread():
        cholesky, failed = lapack.dpotrf(precision.T, overwrite_a=True)
        mean, _ = lapack.dpotrs(cholesky, natural.ravel())
        upper, _ = lapack.dpotri(cholesky, overwrite_c=True)
    if failed:
        mean[:] = np.nan
    # `places` is symmetric, so twice the upper triangle stands for the whole covariance.
    upper[np.diag_indices_from(upper)] /= 2
    _unfold(form.first, mean)
    _unfold(form.second, np.bincount(places.ravel(), (2 * upper.T + np.outer(mean, mean)).ravel()))


def _blank(start: int, sizes: Indices) -> CoreMoment:
    total = math.prod(sizes)
    return CoreMoment(start, sizes, np.zeros((len(sizes), total)), np.zeros(total), np.empty((2, total)))


def _unfold(core: CoreMoment, flat: np.ndarray) -> None:
    for mode, copy in enumerate(core.unfolded):
        copy[:] = np.moveaxis(flat.reshape(core.sizes), mode, -1).ravel()


@cache
def _packed_places(ranks: tuple[int, ...]) -> Indices:
    """For each entry of S¹ ⊗ … ⊗ Sᴹ, its place in the outer product of the packed S."""
    places = np.zeros((1, 1), np.int64)
    for rank in ranks:
        row, column = np.sort(np.indices((rank, rank)), axis=0)[::-1]
        own = row * (row + 1) // 2 + column
        places = np.kron(places, np.full_like(own, own.max() + 1)) + np.kron(np.ones_like(places), own)
    return places
