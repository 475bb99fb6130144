"""Each label's probabilities counted in fixed bins, so that scoring a large split takes no memory for its events."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from torch import Tensor

from streamkit.arrays import Floats, Floats32

LOGITS = -24, 12
FINE_BINS, COARSE_BINS, MOST_FINE_LABELS = 8192, 2048, 500


def bin_edges(thresholds: Floats, labels: int) -> Floats32:
    """Even in the log-odds, and with one at each threshold, so that only the AUC is approximate."""
    logits = np.linspace(*LOGITS, FINE_BINS if labels <= MOST_FINE_LABELS else COARSE_BINS)
    return np.union1d(expit(logits).astype(np.float32), rounded_down(thresholds))


def rounded_down(values: Floats) -> Floats32:
    """A float32 exceeds the result exactly where it exceeds the value."""
    nearest = values.astype(np.float32)
    return np.where(nearest > values, np.nextafter(nearest, np.float32(0)), nearest)


def add_counts(counts: Tensor, edges: Tensor, probabilities: Tensor, targets: Tensor) -> None:
    """`counts` is [labels, 2, edges + 1], for the absent and the present. Bin b lies above b of the edges."""
    rows = 2 * torch.arange(len(counts), device=counts.device) + targets.long()
    cells = (rows * counts.shape[2] + torch.bucketize(probabilities.contiguous(), edges)).flatten()
    counts.view(-1).index_add_(0, cells, counts.new_ones(len(cells)))


def read_counts(counts: NDArray[np.int32], first_above: NDArray[np.intp]) -> tuple[float, np.ndarray, np.ndarray]:
    """One label's AUC, in which a bin's pairs count half; and how many it predicts, and rightly, from each bin on."""
    absent, present = counts.astype(float)
    pairs = absent.sum() * present.sum()
    auc = present @ (absent.cumsum() - absent / 2) / pairs if pairs else np.nan
    predicted, correct = (own[::-1].cumsum()[::-1][first_above] for own in (absent + present, present))
    return auc, predicted, correct
