"""The mixture's likelihood and Eq. 11's gradient, worked out in the place of its logits.

Events are the last axis of every array, and every inner loop runs over them.
"""

import numpy as np

from streamkit.arrays import Floats32
from tcmbn_lightning.nn.kernels.compiled import ONE, ZERO, f32, kernel
from tcmbn_lightning.nn.kernels.layers import exp_nonpositive, softmax_columns

# A product of this many factors in [1/2, 1] cannot underflow, so one logarithm serves them all.
LABELS_PER_LOG = 120


@kernel()
def score(logits: Floats32, bias: Floats32, weights: Floats32, y: Floats32) -> tuple[Floats32, Floats32]:
    """log p(y) and p(k | y). In place, `logits` [K, M, events] become μ, and `weights` [K, events] become π."""
    components, labels, events = logits.shape
    posterior = weights.copy()
    product = np.ones(events, f32)
    for k in range(components):
        for m in range(labels):
            # log p(y_m | k) = y z - max(z, 0) + log sigmoid(|z|)
            offset = bias[k * labels + m]
            for n in range(events):
                z = logits[k, m, n] + offset
                tail = exp_nonpositive(-abs(z))
                larger = ONE / (ONE + tail)
                logits[k, m, n] = larger * (ONE if z > 0 else tail)
                posterior[k, n] += z * (y[m, n] - (ONE if z > 0 else ZERO))
                product[n] *= larger
            if (m + 1) % LABELS_PER_LOG == 0 or m + 1 == labels:
                for n in range(events):
                    posterior[k, n] += np.log(product[n])
                    product[n] = ONE
    joint_largest, joint_total = softmax_columns(posterior, ONE)
    prior_largest, prior_total = softmax_columns(weights, ONE)
    log_prob = np.empty(events, f32)
    for n in range(events):
        log_prob[n] = joint_largest[n] - prior_largest[n] + np.log(joint_total[n] / prior_total[n])
    return log_prob, posterior


@kernel()
def mixture_mean(means: Floats32, weights: Floats32) -> Floats32:
    components, labels, events = means.shape
    mean = np.zeros((labels, events), f32)
    for k in range(components):
        for m in range(labels):
            for n in range(events):
                mean[m, n] += weights[k, n] * means[k, m, n]
    return mean


@kernel()
def _knowledge_loss(
    mean: Floats32, events: int, members: Floats32, q: Floats32, weight: float
) -> tuple[float, Floats32]:
    """λ times Eq. 10, and its gradient by the mean."""
    loss, excess = 0.0, members @ mean
    for group in range(len(q)):
        for n in range(events):
            loss += weight * (excess[group, n] - q[group]) ** 2
            excess[group, n] = 2 * weight * (excess[group, n] - q[group])
    return loss, members.T @ excess


@kernel()
def differentiate(
    logits: Floats32,
    bias: Floats32,
    weights: Floats32,
    y: Floats32,
    events: int,
    knowledge: tuple[Floats32, Floats32, float],
    grad_bias: Floats32,
) -> float:
    """Eq. 11 over the first `events` columns.

    In place, `weights` and `logits` become their own gradients, and `grad_bias` is added to.
    """
    components, labels, padded = logits.shape
    log_prob, posterior = score(logits, bias, weights, y)
    posterior[:, events:] = weights[:, events:] = 0
    loss, mean = 0.0, np.zeros_like(y)
    grad_mean = mean
    if len(knowledge[1]):
        mean = mixture_mean(logits, weights)
        loss, grad_mean = _knowledge_loss(mean, events, *knowledge)

    pull = np.empty(padded, f32)
    for k in range(components):
        pull[:] = ONE
        for m in range(labels):
            total = ZERO
            for n in range(padded):
                mu = logits[k, m, n]
                grad = posterior[k, n] * (mu - y[m, n]) + grad_mean[m, n] * weights[k, n] * mu * (ONE - mu)
                logits[k, m, n] = grad
                total += grad
                pull[n] += grad_mean[m, n] * (mu - mean[m, n])
            grad_bias[k * labels + m] += total
        for n in range(padded):
            weights[k, n] = weights[k, n] * pull[n] - posterior[k, n]
    return loss - log_prob[:events].sum()
