"""Causal attention over unpadded sequences, with dropout, in memory linear in their length.

Queries go in tiles. The backward pass reads the weights of as many as were kept, and recomputes the others.
Within a tile, arrays are [keys, queries], so that every inner loop runs over the queries.
"""

import numpy as np

from streamkit.arrays import Floats32, Indices
from tcmbn_lightning.nn.kernels.compiled import Arrays, f32, kernel, whole_vectors
from tcmbn_lightning.nn.kernels.layers import add_to, dropout, softmax_columns

TILE = 32
MAX_KEPT_WEIGHTS = 2**20


@kernel()
def _columns(source: Floats32, start: int, stop: int, column: int, width: int) -> Floats32:
    """A contiguous copy of a block, with zero rows added up to whole vectors."""
    block = np.zeros((whole_vectors(stop - start), width), f32)
    for i in range(stop - start):
        row = source[start + i, column:]
        for c in range(width):
            block[i, c] = row[c]
    return block


@kernel()
def _of_head(qkv: Floats32, start: int, stop: int, head: int, heads: int, d_k: int, d_v: int) -> Arrays:
    q = _columns(qkv, start, stop, head * d_k, d_k)
    k = _columns(qkv, start, stop, (heads + head) * d_k, d_k)
    v = _columns(qkv, start, stop, 2 * heads * d_k + head * d_v, d_v)
    return q, k, v


@kernel()
def _put_columns(target: Floats32, start: int, stop: int, column: int, block: Floats32) -> None:
    for i in range(stop - start):
        row = target[start + i, column:]
        for c in range(block.shape[1]):
            row[c] = block[i, c]


@kernel()
def _room(kept: Floats32, used: int, keys: int, tile: int) -> tuple[Floats32, bool]:
    """Where a tile's weights go, and whether that is within `kept`."""
    fits = used + keys * tile <= len(kept)
    return (kept[used : used + keys * tile] if fits else np.empty(keys * tile, f32)).reshape(keys, tile), fits


@kernel()
def _weigh(queries: Floats32, keys: Floats32, weights: Floats32) -> None:
    """Eq. 4's softmax for queries that stand at the last positions of the keys."""
    np.dot(keys, queries.T, weights)
    count, tile = weights.shape
    for j in range(tile):
        for i in range(j):
            weights[count - tile + j, i] = -np.inf
    softmax_columns(weights, f32(queries.shape[1] ** -0.5))


@kernel()
def attend(qkv: Floats32, offsets: Indices, heads: int, d_k: int, rate: float, counter: int) -> Arrays:
    """[events, heads × (2 d_k + d_v)] → [events, heads × d_v], and the kept weights."""
    d_v = qkv.shape[1] // heads - 2 * d_k
    output = np.empty((len(qkv), heads * d_v), f32)
    kept, used = np.empty(MAX_KEPT_WEIGHTS, f32), 0
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        for head in range(heads):
            q, k, v = _of_head(qkv, start, stop, head, heads, d_k, d_v)
            attended = np.empty_like(v)
            for first in range(0, len(q), TILE):
                last = min(first + TILE, len(q))
                weights, _ = _room(kept, used, last, last - first)
                _weigh(q[first:last], k[:last], weights)
                np.dot(dropout(weights, rate, counter + used).T, v[:last], attended[first:last])
                used += weights.size
            _put_columns(output, start, stop, head * d_v, attended)
    return output, kept


@kernel()
def _through_softmax(grad: Floats32, weights: Floats32, dropped: Floats32, scale: f32) -> None:
    """Turn the gradient of the dropped weights into that of the scores, in place."""
    count, tile = grad.shape
    total = np.zeros(tile, f32)
    for j in range(count):
        for i in range(tile):
            grad[j, i] *= dropped[j, i]
            total[i] += grad[j, i]
    for j in range(count):
        for i in range(tile):
            grad[j, i] = scale * (grad[j, i] - weights[j, i] * total[i])


@kernel()
def attend_backward(
    grad: Floats32, qkv: Floats32, kept: Floats32, offsets: Indices, heads: int, d_k: int, rate: float, counter: int
) -> Floats32:
    d_v = qkv.shape[1] // heads - 2 * d_k
    grad_qkv, used = np.empty_like(qkv), 0
    for sequence in range(len(offsets) - 1):
        start, stop = offsets[sequence], offsets[sequence + 1]
        for head in range(heads):
            q, k, v = _of_head(qkv, start, stop, head, heads, d_k, d_v)
            grad_attended = _columns(grad, start, stop, head * d_v, d_v)
            grad_q, grad_k, grad_v = np.empty_like(q), np.zeros_like(k), np.zeros_like(v)
            for first in range(0, len(q), TILE):
                last = min(first + TILE, len(q))
                weights, was_kept = _room(kept, used, last, last - first)
                if not was_kept:
                    _weigh(q[first:last], k[:last], weights)
                dropped = dropout(weights, rate, counter + used)
                used += weights.size
                add_to(grad_v, dropped @ grad_attended[first:last])
                grad_scores = v[:last] @ grad_attended[first:last].T
                _through_softmax(grad_scores, weights, dropped, f32(d_k**-0.5))
                np.dot(grad_scores.T, k[:last], grad_q[first:last])
                add_to(grad_k, grad_scores @ q[first:last])
            _put_columns(grad_qkv, start, stop, head * d_k, grad_q)
            _put_columns(grad_qkv, start, stop, (heads + head) * d_k, grad_k)
            _put_columns(grad_qkv, start, stop, 2 * heads * d_k + head * d_v, grad_v)
    return grad_qkv
