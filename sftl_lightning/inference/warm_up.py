"""Compiling the loops, or reading them from the cache, before anything is timed."""

from functools import cache

import numpy as np

from sftl_lightning.inference.intervals import Intervals, Widening
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.settings import DEFAULTS, Settings


@cache
def compile_loops() -> None:
    """One compilation serves every form, rank and kernel."""
    settings = Settings(lengthscale=1.0).filled(**DEFAULTS)
    posterior, times, objects = Posterior(settings, 2), np.zeros(1), np.array([[0, 1]])
    posterior.add_objects(posterior.newcomers(np.arange(2), np.zeros((2, posterior.rank))))
    Intervals(settings, Widening()).follow(posterior.learn(times, objects, times, np.ones(1, bool)))
    posterior.smoothed(objects, times)
