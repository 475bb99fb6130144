"""A chain at any time, given all the data, and the evidence for its variances. As in `smoothing.py`, the filter is
replayed from the history, and the adjoint (λ, Λ) is laid out like a state."""

from typing import NamedTuple

import numpy as np

from sftl_lightning.inference.compiled import blanks, compiled_loop, inlined, vector_helper
from sftl_lightning.inference.kernels import (
    Kernel,
    Step,
    add_process_terms,
    kept_row,
    leave_unexplained,
    mean_of,
    move,
    move_state,
    multiply,
    set_features,
    set_transition,
)
from sftl_lightning.inference.matrices import clear, dot
from sftl_lightning.inference.series_filter import Chains, Steps, condition, look_ahead
from streamkit.arrays import Floats, Indices


class Questions(NamedTuple):
    """In order of chain, then time. The last three are filled in."""

    chains: Indices
    times: Floats
    means: Floats
    variances: Floats
    widths: Floats


class Replay(NamedTuple):
    """Room for one chain's steps, and for the questions among them."""

    rows: Indices
    crosses: Floats
    asked: Floats
    state: Floats
    vector: Floats

    @classmethod
    def of(cls, steps: int, questions: int, kernel: Kernel) -> Replay:
        size = len(kernel.rates)
        return cls(np.empty(steps, np.int64), *blanks((steps, size), (questions + 1, size), kernel.state_size, size))


@compiled_loop()
def smooth_series(
    kernel: Kernel, chains: Chains, history: Steps, questions: Questions, replay: Replay, step: Step
) -> None:
    stop = 0
    while stop < len(questions.chains):
        start, later, chain = stop, stop, questions.chains[stop]
        while stop < len(questions.chains) and questions.chains[stop] == chain:
            later += questions.times[stop] < chains.times[chain]
            stop += 1
        for n in range(later, stop):
            state, time = chains.states[chain], chains.times[chain]
            _ask(kernel, chains.variances[chain], state, time, questions, n, replay.asked[0], replay.vector, step)
            questions.widths[n] = chains.widths[chain]
        if later > start:
            _forwards(kernel, chains, chain, history, questions, start, later, replay, step)
            _backwards(kernel, chains.steps[chain], history, questions, start, later, replay, step)


@vector_helper()
def _ask(
    kernel: Kernel,
    variances: Floats,
    state: Floats,
    time: float,
    questions: Questions,
    n: int,
    cross: Floats,
    weights: Floats,
    step: Step,
) -> None:
    """Answer from a filtered state."""
    set_features(kernel, questions.times[n], step.features)
    set_transition(kernel, questions.times[n] - time, step)
    look_ahead(kernel, variances, state, step, weights, cross)
    questions.means[n], questions.variances[n] = dot(weights, mean_of(kernel, state)), dot(step.features, cross)


@inlined()
def _forwards(
    kernel: Kernel,
    chains: Chains,
    chain: int,
    history: Steps,
    questions: Questions,
    start: int,
    stop: int,
    replay: Replay,
    step: Step,
) -> None:
    row, time, width, n = chains.latest[chain], -np.inf, 1.0, start
    state, variances = replay.state, chains.variances[chain]
    for place in range(chains.steps[chain] - 1, -1, -1):
        replay.rows[place], row = row, history.previous[row]
    clear(state)
    for place in range(chains.steps[chain]):
        row, cross = replay.rows[place], replay.crosses[place]
        while n < stop and questions.times[n] < history.times[row]:
            _ask(kernel, variances, state, time, questions, n, replay.asked[n - start], replay.vector, step)
            questions.widths[n] = width
            n += 1
        set_features(kernel, history.times[row], step.features)
        set_transition(kernel, history.times[row] - time, step)
        move_state(kernel, step, state, 0, step.features, cross)
        leave_unexplained(kernel, variances, step.features, cross)
        cross[0] += history.jumps[row]
        condition(kernel, state, cross, history.gains[row], history.precisions[row], history.jumps[row])
        time, width = history.times[row], history.widths[row]


@inlined()
def _backwards(
    kernel: Kernel, steps: int, history: Steps, questions: Questions, start: int, stop: int, replay: Replay, step: Step
) -> None:
    adjoint, time, n = replay.state, np.inf, stop - 1
    clear(adjoint)
    for place in range(steps - 1, -1, -1):
        row = replay.rows[place]
        set_transition(kernel, time - history.times[row], step)
        _absorb(kernel, adjoint, history, row, replay.crosses[place], replay.vector, step)
        time = history.times[row]
        while n >= start and (place == 0 or questions.times[n] >= history.times[replay.rows[place - 1]]):
            cross = replay.asked[n - start]
            set_transition(kernel, time - questions.times[n], step)
            move(kernel, step, cross, 0)
            questions.means[n] += dot(cross, mean_of(kernel, adjoint))
            multiply(kernel, adjoint, cross, replay.vector)
            questions.variances[n] -= dot(cross, replay.vector)
            n -= 1
        if n < start:
            break


@vector_helper()
def _absorb(
    kernel: Kernel, adjoint: Floats, history: Steps, row: int, cross: Floats, vector: Floats, step: Step
) -> tuple[float, float]:
    """Move the adjoint back by `step`, and take in a correction. Returns that value's entries of K⁻¹y and of K⁻¹."""
    h, size, precision, slopes = step.features, len(cross), history.precisions[row], mean_of(kernel, adjoint)
    set_features(kernel, history.times[row], h)
    move_state(kernel, step, adjoint, 1, cross, vector)
    residual = history.gains[row] - precision * dot(cross, slopes)
    diagonal = precision + precision**2 * dot(cross, vector)
    for i in range(size):
        vector[i] = precision * vector[i] - diagonal / 2 * h[i]
        slopes[i] += residual * h[i]
    for i in range(size):
        changed, left, right = kept_row(kernel, adjoint, i), h[i], vector[i]
        for j in range(len(changed)):
            changed[j] -= left * vector[j] + right * h[j]
    return residual, diagonal


@compiled_loop()
def weigh_evidence(
    kernel: Kernel, chains: Chains, history: Steps, replay: Replay, step: Step, squares: Floats, traces: Floats
) -> None:
    """The log likelihood's slope in each coordinate's variance, and lastly the noise's, is (squares - traces) / 2.

    `replay.crosses` are the filter's, by row of the history.
    """
    adjoint = replay.state
    for chain in range(len(squares)):
        clear(adjoint)
        set_transition(kernel, np.inf, step)
        row = chains.latest[chain]
        for place in range(chains.steps[chain] - 1, -1, -1):
            residual, diagonal = _absorb(kernel, adjoint, history, row, replay.crosses[row], replay.vector, step)
            squares[chain, -1] += residual**2
            traces[chain, -1] += diagonal
            time, row = history.times[row], history.previous[row]
            set_transition(kernel, time - history.times[row] if place else np.inf, step)
            add_process_terms(kernel, step, adjoint, squares[chain, :-1], traces[chain, :-1])
