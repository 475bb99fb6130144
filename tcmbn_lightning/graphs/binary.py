"""CMBN-LSSA: the graph of yes-or-no data that has no times."""

import math
import os

import numpy as np
import torch
from numpy.typing import ArrayLike

from streamkit.arrays import Flags
from streamkit.errors import require
from streamkit.tables.frames import Frame
from streamkit.tables.layout import Layout
from tcmbn_lightning.graphs.label_graph import MOST_LABELS, LabelGraph, Moments, Scale, Sparsity
from tcmbn_lightning.nn.em import fit_mixture
from tcmbn_lightning.nn.mixture import BernoulliMixture
from tcmbn_lightning.sources.binary_table import read_binary

COMPONENTS, EM_STEPS, PRIOR_ROWS = 64, 100, 0.1
TITLE = "label graph"


def binary_graph(
    table: str | os.PathLike | Frame | ArrayLike,
    gamma: float | None = None,
    edges: int | None = None,
    scale: Scale | None = None,
    components: int | None = None,
    seed: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
    columns: str | list[str] | None = None,
) -> LabelGraph:
    """Fit a mixture of Bernoullis to the rows, and give its covariance to LSSA.

    Args:
        table: a file, frame or array with a column for each label: 0 and 1, ±1, true and false, or yes and no.
            A text file may instead list a basket on each line.
        gamma, edges, scale: see `Sparsity`. By default no edge is weaker than the sampling error.
        components: of the mixture; by default 64.
        encoding, sheet, columns: of a file, as for `fit`.
    """
    sparsity = Sparsity(gamma, edges, scale)
    require(components is None or components >= 2, "components", components, "at least 2")
    labels, rows = read_binary(
        table, MOST_LABELS, Layout.of({"encoding": encoding, "sheet": sheet, "columns": columns})
    )
    moments = mixture_moments(labels, rows, components or COMPONENTS, seed)
    # A correlation's standard error is 1 / √rows, and more labels bring larger errors among them.
    return sparsity.graph(TITLE, moments, noise=math.sqrt(math.log(len(labels)) / len(rows)))


def mixture_moments(labels: list[str], rows: Flags, components: int, seed: int = 0) -> Moments:
    """With no history to read, CMBN is a plain mixture, whose likelihood EM raises faster than gradients do."""
    sets = torch.from_numpy(rows).double()
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        weights, means = fit_mixture(sets, sets.mean(0).clamp(1e-6, 1 - 1e-6), components, EM_STEPS, PRIOR_ROWS)
    mixture, varies = BernoulliMixture(weights.log(), means.logit()), rows.any(0) & ~rows.all(0)
    covariance = mixture.covariance.numpy() * np.outer(varies, varies)
    return Moments(labels, [None] * len(labels), rows.mean(0), covariance, len(rows))
