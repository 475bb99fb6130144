"""CP and Tucker: how factors make an entry's value f.

E f is linear in each factor's mean, and E f² in each factor's second moment. So, with the other modes held, an entry
has a packed row of slopes: E f = slopes[:R]·moments[:R], and E f² = slopes[R:]·moments[R:].
"""

from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import compiled_loop, helper
from sftl_lightning.inference.matrices import add_scaled, clear, dot, set_scaled
from streamkit.arrays import Floats, Indices


class CoreMoment(NamedTuple):
    """E w, which meets the factors' means, or E w wᵀ, which meets their packed second moments."""

    start: int
    """Where that part of a packed row starts."""
    sizes: Indices
    """Its length for each mode."""
    unfolded: Floats
    """[M, Π sizes]: a copy for each mode, with that mode's axis last."""
    evidence: Floats
    """[Π sizes]: Σ τ y ⊗ū, or Σ τ ⊗S, over the entries learned."""
    scratch: Floats


class Form(NamedTuple):
    rank: int
    tucker: bool
    diagonal: Floats
    """[W]: CP's core. It is 2 where a packed entry stands for two of a matrix's, and otherwise 1."""
    first: CoreMoment
    second: CoreMoment


def cp_form(rank: int) -> Form:
    rows, columns = np.tril_indices(rank)
    unused = CoreMoment(0, np.empty(0, np.int64), np.empty((0, 0)), np.empty(0), np.empty((0, 0)))
    return Form(rank, False, np.r_[np.ones(rank), 2.0 - (rows == columns)], unused, unused)


@helper()
def slopes_of(form: Form, moments: Floats, rows: Indices, mode: int, slopes: Floats) -> None:
    """The slopes in one mode, for an entry whose factors have these rows of `moments`."""
    if form.tucker:
        clear(slopes)
        _contract(form.first, moments, rows, mode, slopes)
        _contract(form.second, moments, rows, mode, slopes)
        return
    set_scaled(slopes, 1.0, form.diagonal)
    for other in range(len(rows)):
        if other != mode:
            factor = moments[rows[other]]
            for i in range(len(slopes)):
                slopes[i] *= factor[i]


@helper()
def _contract(core: CoreMoment, moments: Floats, rows: Indices, mode: int, slopes: Floats) -> None:
    source, turn = core.unfolded[mode], 0
    for other in range(len(rows)):
        if other != mode:
            length = len(source) // core.sizes[other]
            target = core.scratch[turn][:length]
            clear(target)
            for i in range(core.sizes[other]):
                add_scaled(target, moments[rows[other], core.start + i], source[i * length :])
            source, turn = target, 1 - turn
    set_scaled(slopes[core.start : core.start + len(source)], 1.0, source)


@helper()
def add_evidence(core: CoreMoment, weight: float, moments: Floats, rows: Indices) -> None:
    """Add the outer product of an entry's factors to what is known of the core."""
    product, turn = core.scratch[0][:1], 1
    product[0] = weight
    for mode in range(len(rows) - 1, 0, -1):
        length = len(product)
        longer = core.scratch[turn][: length * core.sizes[mode]]
        for i in range(core.sizes[mode]):
            set_scaled(longer[i * length : (i + 1) * length], moments[rows[mode], core.start + i], product)
        product, turn = longer, 1 - turn
    length = len(product)
    for i in range(core.sizes[0]):
        add_scaled(core.evidence[i * length : (i + 1) * length], moments[rows[0], core.start + i], product)


@compiled_loop()
def entry_moments(form: Form, moments: Floats, rows: Indices, slopes: Floats, means: Floats, variances: Floats) -> None:
    """E f and Var f for each entry of `rows`, which is [entries, M]."""
    for entry in range(len(rows)):
        slopes_of(form, moments, rows[entry], len(rows[entry]) - 1, slopes)
        factor = moments[rows[entry, -1]]
        means[entry] = dot(slopes[: form.rank], factor)
        variances[entry] = max(dot(slopes[form.rank :], factor[form.rank :]) - means[entry] ** 2, 0.0)
