"""Compiling the loops, or reading them from the cache, before anything is timed."""

from functools import cache

import numpy as np

from sftl_lightning.inference.intervals import Intervals, Widening
from sftl_lightning.inference.kernels import in_order
from sftl_lightning.inference.posterior import Posterior
from sftl_lightning.inference.series_posterior import Priors, SeriesPosterior, Structure
from sftl_lightning.inference.settings import DEFAULTS, Settings
from sftl_lightning.stream.alarms import Alarms
from sftl_lightning.stream.series import SeriesTable
from sftl_lightning.stream.watching import Errors


@cache
def compile_loops() -> None:
    """One compilation serves every form, rank and kernel."""
    settings = Settings(lengthscale=1.0).filled(**DEFAULTS)
    posterior, times, objects = Posterior(settings, 2), np.zeros(1), np.array([[0, 1]])
    posterior.add_objects(posterior.newcomers(np.arange(2), np.zeros((2, posterior.rank))))
    Intervals(settings, Widening()).follow(posterior.learn(times, objects, times, np.ones(1, bool)))
    posterior.smoothed(objects, times)
    own, chains = SeriesPosterior(Structure(in_order([]), 0.0, 1.0, 0), 1.0), np.zeros(1, np.int64)
    own.add(Priors(np.ones((1, 3)), chains - 1, times[None]))
    own.evidence(times, chains, times)
    own.predict(times, chains)
    SeriesTable(["mode"]).follow(chains - 1, times, times)
    SeriesTable(["mode"]).excesses(chains - 1, times)
    Alarms().follow(Errors(chains - 1, times, times, times, times, times, chains))
