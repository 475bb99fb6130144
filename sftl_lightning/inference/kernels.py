"""The prior on a series' own part: a sum of terms, as one linear system whose value is h(t)ᵀx(t).

With τ the time between two values, and s a time since the origin, in spans, the terms' kernels are

    level   1                              rough   exp(-τ/ℓ)
    slope   s s′                           smooth  (1 + τ/ℓ) exp(-τ/ℓ)
                                           wave    exp(-τ/ℓ) cos(2πτ · harmonic/period)

The state has the level, the slope, two coordinates for each smooth term, and then the others. A wave's two coordinates
weigh a cosine and a sine in h, so the transition A only shrinks them. A smooth term has A = e⁻ˣ [[1, x], [0, 1]] and
P∞ = [[1, 1], [1, 2]].

A state is one row: the covariance that the data has explained, X = P∞ - P, and then the mean. Of X only the lower
triangle is kept, and the whole corner that the smooth terms mix.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import blanks, inlined, vector_helper
from sftl_lightning.inference.matrices import clear
from streamkit.arrays import Floats, Indices

SIZES = {"level": 1, "slope": 1, "smooth": 2, "rough": 1, "wave": 2}
FIRST_SMOOTH = 2


class Term(NamedTuple):
    kind: Literal["level", "slope", "smooth", "rough", "wave"]
    lengthscale: float = math.inf
    period: float = math.inf
    harmonic: int = 0


def in_order(terms: Sequence[Term]) -> list[Term]:
    return sorted({Term("level"), Term("slope"), *terms}, key=lambda term: (list(SIZES).index(term.kind), *term[1:]))


def owners(terms: Sequence[Term]) -> Indices:
    """The term that each coordinate belongs to."""
    return np.arange(len(terms)).repeat([SIZES[term.kind] for term in terms])


class Kernel(NamedTuple):
    rates: Floats
    frequencies: Floats
    first_rough: int
    first_wave: int
    origin: float
    span: float

    @classmethod
    def of(cls, terms: Sequence[Term], origin: float, span: float) -> Kernel:
        """Of terms that are `in_order`."""
        each = [terms[owner] for owner in owners(terms)]
        rates, frequencies = np.array(
            [(1 / term.lengthscale, 2 * np.pi * term.harmonic / term.period) for term in each]
        ).T.copy()
        smooth, waves = (sum(term.kind == kind for term in each) for kind in ("smooth", "wave"))
        return cls(rates, frequencies, FIRST_SMOOTH + smooth, len(each) - waves, float(origin), float(span))

    @property
    def state_size(self) -> int:
        size, corner = len(self.rates), self.first_rough
        return (size * (size + 1) + corner * (corner - 1)) // 2 + size


class Step(NamedTuple):
    """Room for h at one time, and for A: its diagonal, and each smooth term's x."""

    features: Floats
    decays: Floats
    shears: Floats

    @classmethod
    def of(cls, kernel: Kernel) -> Step:
        return cls(*blanks(*[len(kernel.rates)] * 3))


@vector_helper()
def set_features(kernel: Kernel, time: float, h: Floats) -> None:
    elapsed = time - kernel.origin
    for i in range(kernel.first_wave):
        h[i] = 0.0 if FIRST_SMOOTH < i < kernel.first_rough and i % 2 else 1.0
    h[1] = elapsed / kernel.span
    for i in range(kernel.first_wave, len(h), 2):
        h[i], h[i + 1] = math.cos(kernel.frequencies[i] * elapsed), math.sin(kernel.frequencies[i] * elapsed)


@vector_helper()
def set_transition(kernel: Kernel, elapsed: float, step: Step) -> None:
    """After an infinite wait, as before a series' first value, not even the level is left."""
    x, decay = -1.0, 0.0
    for i in range(len(kernel.rates)):
        own = 200.0 if elapsed == np.inf else min(kernel.rates[i] * elapsed, 200.0)
        if own != x:
            x, decay = own, math.exp(-own)
        step.decays[i], step.shears[i] = decay, x


@vector_helper()
def move(kernel: Kernel, step: Step, vector: Floats, back: int) -> None:
    """A v in place, or Aᵀv where `back` is 1."""
    for i in range(FIRST_SMOOTH, kernel.first_rough, 2):
        vector[i + back] += step.shears[i] * vector[i + 1 - back]
    for i in range(len(vector)):
        vector[i] *= step.decays[i]


@inlined()
def kept_row(kernel: Kernel, matrix: Floats, i: int) -> Floats:
    corner = kernel.first_rough
    start = i * corner if i < corner else (i * (i + 1) + corner * (corner - 1)) // 2
    return matrix[start : start + max(i + 1, corner)]


@inlined()
def mean_of(kernel: Kernel, state: Floats) -> Floats:
    return state[len(state) - len(kernel.rates) :]


@inlined()
def _multiply_row(row: Floats, i: int, corner: int, vector: Floats, product: Floats) -> None:
    total, weight = 0.0, vector[i] if i >= corner else 0.0
    for j in range(len(row)):
        total += row[j] * vector[j]
        product[j] += row[j] * weight
    product[i] = total


@vector_helper()
def multiply(kernel: Kernel, matrix: Floats, vector: Floats, product: Floats) -> None:
    clear(product)
    for i in range(len(vector)):
        _multiply_row(kept_row(kernel, matrix, i), i, kernel.first_rough, vector, product)


@vector_helper()
def move_state(kernel: Kernel, step: Step, state: Floats, back: int, vector: Floats, product: Floats) -> None:
    """The same for a state, whose X becomes A X Aᵀ. `product` is set to the new X times `vector`."""
    size, decays, corner = len(vector), step.decays, kernel.first_rough
    clear(product)
    for i in range(FIRST_SMOOTH, corner, 2):
        changed, other, x = kept_row(kernel, state, i + back), kept_row(kernel, state, i + 1 - back), step.shears[i]
        for j in range(corner):
            changed[j] += x * other[j]
    for i in range(size):
        row, decay = kept_row(kernel, state, i), decays[i]
        for j in range(FIRST_SMOOTH, corner, 2):
            row[j + back] += step.shears[j] * row[j + 1 - back]
        for j in range(len(row)):
            row[j] *= decay * decays[j]
        _multiply_row(row, i, corner, vector, product)
    move(kernel, step, mean_of(kernel, state), back)


@vector_helper()
def leave_unexplained(kernel: Kernel, variances: Floats, h: Floats, cross: Floats) -> None:
    """From X h to P h = P∞ h - X h, in place."""
    for i in range(len(h)):
        cross[i] = variances[i] * (1.0 if FIRST_SMOOTH <= i < kernel.first_rough else h[i]) - cross[i]


@vector_helper()
def add_process_terms(kernel: Kernel, step: Step, adjoint: Floats, squares: Floats, traces: Floats) -> None:
    """Add λᵀQλ and tr ΛQ for each coordinate, where Q = P∞ - A P∞ Aᵀ at a variance of 1."""
    slopes = mean_of(kernel, adjoint)
    for i in range(len(squares)):
        x, kept, row = step.shears[i], step.decays[i] ** 2, kept_row(kernel, adjoint, i)
        if not FIRST_SMOOTH <= i < kernel.first_rough:
            squares[i] += (1 - kept) * slopes[i] ** 2
            traces[i] += (1 - kept) * row[i]
        elif i % 2 == 0:
            first, both, second = max(1 - kept * (1 + 2 * x + 2 * x * x), 0.0), 1 - kept * (1 + 2 * x), 2 - 2 * kept
            squares[i] += first * slopes[i] ** 2 + 2 * both * slopes[i] * slopes[i + 1] + second * slopes[i + 1] ** 2
            traces[i] += first * row[i] + 2 * both * row[i + 1] + second * kept_row(kernel, adjoint, i + 1)[i + 1]
