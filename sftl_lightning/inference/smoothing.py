"""Factors at any time, given all the data: the RTS smoother in its adjoint form, which inverts nothing.

The history holds only corrections, so an object's filter is replayed on demand. A query joins that chain as a step
with nothing to correct. The adjoint (λ, Λ) is laid out like a state, Λ above λ.
"""

from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import blanks, compiled_loop, inlined
from sftl_lightning.inference.kalman import Scratch, advance, condition, factor_covariance, project, weigh
from sftl_lightning.inference.matern import Dynamics
from sftl_lightning.inference.matrices import clear, dot, multiply, pack_moments, set_scaled
from sftl_lightning.inference.records import History, Objects
from streamkit.arrays import Floats, Indices


class Queries(NamedTuple):
    """In order of object, then time."""

    objects: Indices
    times: Floats
    moments: Floats
    """Filled in with packed rows."""


class Chain(NamedTuple):
    """Room for one object's steps, the latest first."""

    steps: Indices
    """A row of the history, or ~q for query q."""
    times: Floats
    crosses: Floats
    state: Floats
    moved: Floats
    mean: Floats
    product: Floats

    @classmethod
    def of(cls, length: int, rank: int, size: int) -> Chain:
        floats = blanks(length, (length, rank, size), (size + 1, size), (size + 1, size), rank, (rank, size))
        return cls(np.empty(length, np.int64), *floats)


@compiled_loop()
def smooth(
    prior: Dynamics, objects: Objects, history: History, queries: Queries, chain: Chain, scratch: Scratch, spread: bool
) -> None:
    """Without `spread`, only the means are right, in about half the time."""
    stop = 0
    while stop < len(queries.objects):
        start, number = stop, queries.objects[stop]
        while stop < len(queries.objects) and queries.objects[stop] == number:
            stop += 1
        replayed = objects.steps[number] if queries.times[start] < objects.times[number] else 0
        length = replayed + stop - start
        _merge(history, objects.latest[number], replayed, queries, start, stop, chain)
        _forwards(prior, objects, number, replayed > 0, history, queries, length, chain, scratch)
        _backwards(prior, objects.modes[number], history, queries, length, chain, scratch, spread)


@inlined()
def _merge(history: History, step: int, replayed: int, queries: Queries, start: int, stop: int, chain: Chain) -> None:
    for place in range(replayed + stop - start):
        if replayed and (stop == start or history.times[step] > queries.times[stop - 1]):
            chain.steps[place], chain.times[place] = step, history.times[step]
            step, replayed = history.previous[step], replayed - 1
        else:
            stop -= 1
            chain.steps[place], chain.times[place] = ~stop, queries.times[stop]


@inlined()
def _forwards(
    prior: Dynamics,
    objects: Objects,
    number: int,
    replay: bool,
    history: History,
    queries: Queries,
    length: int,
    chain: Chain,
    scratch: Scratch,
) -> None:
    """Record H P at every step, and each query's filtered mean."""
    mode, state = objects.modes[number], chain.state
    time = -np.inf if replay else objects.times[number]
    for row in range(len(state)):
        set_scaled(state[row], 0.0 if replay else 1.0, objects.states[number, row])
    for place in range(length - 1, -1, -1):
        step, cross = chain.steps[place], chain.crosses[place]
        # A query must leave the state alone, or its rounding would depend on the other queries.
        moved = state if step >= 0 else chain.moved
        advance(prior.series, prior.rates[mode] * (chain.times[place] - time), state, moved, True, scratch)
        mean = chain.mean if step >= 0 else queries.moments[~step]
        project(prior.stationary[mode], objects.prior_means[number], moved, cross, mean)
        if step >= 0:
            condition(state, cross, history.corrections[step], state, scratch)
            time = chain.times[place]


@inlined()
def _backwards(
    prior: Dynamics,
    mode: int,
    history: History,
    queries: Queries,
    length: int,
    chain: Chain,
    scratch: Scratch,
    spread: bool,
) -> None:
    adjoint, time = chain.state, np.inf
    for row in range(len(adjoint)):
        clear(adjoint[row])
    for place in range(length):
        step, cross = chain.steps[place], chain.crosses[place]
        moved = adjoint if step >= 0 else chain.moved
        x = prior.rates[mode] * (time - chain.times[place])
        advance(prior.transposed_series, x, adjoint, moved, spread, scratch)
        if step >= 0:
            _absorb(adjoint, cross, history.corrections[step], chain.product, scratch, spread)
            time = chain.times[place]
        else:
            _answer(moved, cross, queries.moments[~step], chain, scratch.square)


@inlined()
def _absorb(
    adjoint: Floats, cross: Floats, correction: Floats, product: Floats, scratch: Scratch, spread: bool
) -> None:
    """λ = Hᵀg + E λ and Λ = HᵀC H + E Λ Eᵀ, with E = I - HᵀG and G = C H P."""
    rank, size = cross.shape
    weigh(correction, cross, scratch)
    C, G = scratch.square, scratch.wide
    for r in range(rank):
        product[0, r] = correction[r] - dot(G[r], adjoint[size])
    for r in range(rank):
        adjoint[size, r] += product[0, r]
        adjoint[size, rank + r] += product[0, r]
    if not spread:
        return
    # With U = G Λ - (C + G Λ Gᵀ) H / 2, the change in Λ is -HᵀU - UᵀH.
    U = product
    multiply(G, adjoint[:size], U)
    for i in range(rank):
        for j in range(rank):
            C[i, j] += dot(U[i], G[j])
        for j in range(rank):
            U[i, j] -= C[i, j] / 2
            U[i, rank + j] -= C[i, j] / 2
    for r in range(rank):
        for column in range(size):
            for row in (r, rank + r):
                adjoint[row, column] -= U[r, column]
                adjoint[column, row] -= U[r, column]


@inlined()
def _answer(adjoint: Floats, cross: Floats, moments: Floats, chain: Chain, covariance: Floats) -> None:
    """The mean gains H P λ, and the covariance loses H P Λ P Hᵀ."""
    rank, size = cross.shape
    factor_covariance(cross, covariance)
    multiply(cross, adjoint[:size], chain.product)
    for i in range(rank):
        chain.mean[i] = moments[i] + dot(cross[i], adjoint[size])
        for j in range(i + 1):
            covariance[i, j] -= dot(chain.product[i], cross[j])
    pack_moments(chain.mean, covariance, moments)
