"""The most likely set of a mixture of Bernoullis, by branch and bound."""

import numpy as np

from streamkit.arrays import Flags, Floats
from streamkit.compiling import jit

MOST_BRANCHES = 1_000_000


@jit()
def most_likely_set(log_modes: Floats, logits: Floats) -> Flags:
    """The best set that is not empty, or the best found in `MOST_BRANCHES` steps.

    Args:
        log_modes: [K], log π_k plus the log-probability of component k's own best set.
        logits: [M, K].
    """
    # A choice that goes against a component costs it the odds, so the sum over components only falls along a branch.
    modes = np.exp(log_modes - log_modes.max())
    absent, present = np.exp(-np.maximum(logits, 0)), np.exp(np.minimum(logits, 0))
    singles = (np.exp(logits - np.maximum(logits, 0).sum(0)) * modes).sum(1)
    best, chosen = singles.max(), np.arange(len(logits)) == singles.argmax()
    # A label that no component favours can be in the best set only alone.
    costs = ((1 - absent) * modes).sum(1)
    order = np.argsort(-costs)[: np.count_nonzero(costs)]
    bounds, tried = np.empty((len(order) + 1, len(modes))), np.zeros(len(order) + 1, np.int64)
    bounds[0], held, depth = modes, np.zeros(len(order), np.bool_), 0
    for _ in range(MOST_BRANCHES):
        if depth == len(order) and held.any():
            best, chosen[:] = bounds[depth].sum(), False
            chosen[order] = held
        while depth >= 0 and (depth == len(order) or tried[depth] == 2):
            depth -= 1
        if depth < 0:
            break
        label = order[depth]
        held[depth] = ((present[label] - absent[label]) @ bounds[depth] > 0) != (tried[depth] == 1)
        tried[depth] += 1
        bounds[depth + 1] = bounds[depth] * (present[label] if held[depth] else absent[label])
        if bounds[depth + 1].sum() > best:
            depth += 1
            tried[depth] = 0
    return chosen
