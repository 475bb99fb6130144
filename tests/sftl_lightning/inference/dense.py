"""SFTL written for clarity, with a dense GP where the product has a Kalman filter, and explicit Kronecker products."""

from collections import defaultdict
from functools import reduce

import numpy as np
from sklearn.gaussian_process.kernels import Matern

NU = {"matern12": 0.5, "matern32": 1.5, "matern52": 2.5}


class DenseSFTL:
    """Objects are (mode, index). `prior_means` has a vector of the mode's rank for each."""

    def __init__(self, settings, modes, prior_means):
        self.settings, self.modes, self.prior_means = settings, modes, prior_means
        self.ranks = settings.by_mode("rank", modes)
        self.messages = defaultdict(list)
        self.shape = self.rate = 0.0
        core = np.zeros(self.ranks)
        core[(np.arange(self.ranks.min()),) * modes] = 1
        variance = settings.core_variance if settings.form == "tucker" else 0
        self.core, self.core_covariance = core.ravel(), variance * np.eye(core.size)
        if variance:
            self.core_precision, self.core_natural = np.eye(core.size) / variance, self.core / variance
        self.entries = self.entries_at_refresh = 0

    @property
    def noise(self):
        return (self.settings.noise_rate + self.rate) / (self.settings.noise_shape + self.shape)

    def factor(self, key, time):
        """The GP posterior at `time`, given the object's Gaussian messages."""
        mean, rank = self.prior_means[key], self.ranks[key[0]]
        v0, v1, length = (
            self.settings.by_mode(n, self.modes)[key[0]] for n in ("offset_variance", "variance", "lengthscale")
        )
        times = np.array([*(at for at, _, _ in self.messages[key]), time])[:, None]
        prior = np.kron(v0 + v1 * Matern(length, nu=NU[self.settings.kernel])(times), np.eye(rank))
        precision, natural = np.zeros_like(prior), np.zeros(len(prior))
        for n, (_, own_precision, own_natural) in enumerate(self.messages[key]):
            block = slice(n * rank, (n + 1) * rank)
            precision[block, block], natural[block] = own_precision, own_natural - own_precision @ mean
        covariance = np.linalg.solve(np.eye(len(prior)) + prior @ precision, prior)
        return mean + (covariance @ natural)[-rank:], covariance[-rank:, -rank:]

    def entry(self, indices, time):
        return self._value([self.factor(key, time) for key in enumerate(indices)])

    def learn(self, time, indices, values):
        """One timestamp. Returns each entry's forecast mean and variance."""
        keys = [list(enumerate(row)) for row in indices]
        before = {key: self.factor(key, time) for row in keys for key in row}
        means, variances = np.transpose([self._value([before[key] for key in row]) for row in keys])
        variances = variances + self.noise
        limits = self.settings.outlier_limit * np.sqrt(variances)
        values = np.clip(values, means - limits, means + limits)

        now, messages = dict(before), {}
        shape, rate = np.exp(-len(values) / self.settings.noise_memory) * np.array([self.shape, self.rate])
        order = sorted(range(self.modes), key=lambda mode: mode != self.settings.lead_mode)
        for _ in range(self.settings.sweeps):
            for key in sorted(before, key=lambda key: order.index(key[0])):
                own = [
                    (y, *self._message([now[k] for k in row], key[0]))
                    for row, y in zip(keys, values, strict=True)
                    if key in row
                ]
                precision, natural = sum(Z for _, _, Z in own) / self.noise, sum(y * z for y, z, _ in own) / self.noise
                J = np.linalg.inv(before[key][1])
                V = np.linalg.inv(J + precision)
                now[key] = V @ (J @ before[key][0] + natural), V
                messages[key] = time, precision, natural
            fitted, spread = np.transpose([self._value([now[key] for key in row]) for row in keys])
            self.shape, self.rate = shape + len(values) / 2, rate + ((values - fitted) ** 2 + spread).sum() / 2
        for key, message in messages.items():
            self.messages[key].append(message)
        if self.settings.form == "tucker":
            self._learn_core([[now[key] for key in row] for row in keys], values)
        return means, variances

    def _learn_core(self, factors, values):
        for row, value in zip(factors, values, strict=True):
            first, second = _kronecker_moments(row)
            self.core_precision = self.core_precision + second / self.noise
            self.core_natural = self.core_natural + value * first / self.noise
        self.entries += len(values)
        if self.entries > self.entries_at_refresh * 17 // 16:
            self.core_covariance, self.entries_at_refresh = np.linalg.inv(self.core_precision), self.entries
            self.core = self.core_covariance @ self.core_natural

    def _value(self, factors):
        first, second = _kronecker_moments(factors)
        mean = self.core @ first
        return mean, ((self.core_covariance + np.outer(self.core, self.core)) * second).sum() - mean**2

    def _message(self, factors, mode):
        order = np.moveaxis(np.arange(self.core.size).reshape(self.ranks), mode, 0).reshape(self.ranks[mode], -1)
        first, second = _kronecker_moments(factors[:mode] + factors[mode + 1 :])
        moment = self.core_covariance + np.outer(self.core, self.core)
        return self.core[order] @ first, np.einsum("aibj,ij->ab", moment[order[:, :, None, None], order], second)


def _kronecker_moments(factors):
    return reduce(np.kron, [u for u, _ in factors]), reduce(np.kron, [V + np.outer(u, u) for u, V in factors])
