"""The paper's scores: ROC-AUC and F1 weighted by support, and Hamming loss, at one threshold for all labels."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from streamkit.arrays import Flags, Floats
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.evaluation.histograms import add_counts, bin_edges, read_counts, rounded_down
from tcmbn_lightning.evaluation.predicted_sets import predicted_sets, set_scores, set_sums
from tcmbn_lightning.features.batch import Columns

THRESHOLDS = np.arange(100) / 100
RANKS = 5, 10
CALIBRATION_BINS, SUREST = 20, 1e-6


@dataclass
class LabelScores:
    """Counts by label, from which each score follows. A label is predicted where its probability > the threshold."""

    events: int
    nll: float
    """The mean over events."""
    support: Floats
    """[labels]"""
    auc: Floats
    """[labels]; NaN for a label with one class."""
    predicted: Floats
    """[thresholds, labels]"""
    correct: Floats
    """[thresholds, labels]: the true positives."""
    pooled: dict[str, float] = field(default_factory=dict)
    """The scores that are not averages over labels."""

    @property
    def f1(self) -> Floats:
        """[thresholds, labels]"""
        return 2 * self.correct / np.maximum(self.predicted + self.support, 1)

    @property
    def weighted_f1(self) -> Floats:
        """[thresholds]"""
        return (self.f1 * self.support).sum(axis=1) / max(self.support.sum(), 1)

    @property
    def best_threshold(self) -> float:
        return float(THRESHOLDS[self.weighted_f1.argmax()])

    def summary(self, threshold: float) -> dict[str, float]:
        """Without a threshold, which is then NaN, there is no F1 and no Hamming loss."""
        ranked = ~np.isnan(self.auc)
        wrong = _at(self.predicted - 2 * self.correct, threshold) + self.support
        auc = float(np.average(self.auc[ranked], weights=self.support[ranked])) if ranked.any() else np.nan
        f1, hamming = float(_at(self.weighted_f1, threshold)), float(wrong.mean() / max(self.events, 1))
        return {"auc": auc, "f1": f1, "hamming": hamming, "nll": self.nll, **self.pooled}

    def by_label(self, threshold: float) -> dict[str, Floats]:
        predicted, correct = _at(self.predicted, threshold), _at(self.correct, threshold)
        precision, recall = correct / np.maximum(predicted, 1), correct / np.maximum(self.support, 1)
        return {"auc": self.auc, "f1": _at(self.f1, threshold), "precision": precision, "recall": recall}


def label_scores(probabilities: NDArray[np.floating], targets: Flags, nll: float) -> LabelScores:
    """Exact scores from [events, labels] arrays, by one sort a label. Tied pairs count half towards the AUC."""
    events, labels = targets.shape
    support, auc = targets.sum(axis=0).astype(float), np.full(labels, np.nan)
    predicted, correct = np.empty((2, len(THRESHOLDS), labels))
    for label in range(labels):
        column = probabilities[:, label].copy()
        positives, everything = np.sort(column[targets[:, label]]), np.sort(column)
        predicted[:, label] = events - everything.searchsorted(THRESHOLDS, "right")
        correct[:, label] = len(positives) - positives.searchsorted(THRESHOLDS, "right")
        if 0 < len(positives) < events:
            below = (everything.searchsorted(positives, "left") + everything.searchsorted(positives, "right")).sum() / 2
            auc[label] = (below - len(positives) ** 2 / 2) / (len(positives) * (events - len(positives)))
    return LabelScores(events, nll, support, auc, predicted, correct)


def ranking_sums(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Over the events that hold a label: the sums of recall at each rank, of NDCG at each rank, and of 1."""
    sizes, deepest = targets.sum(1), min(max(RANKS), targets.shape[1])
    hits = targets.gather(1, probabilities.topk(deepest).indices)[sizes > 0]
    sizes, discounts = sizes[sizes > 0], 1 / torch.arange(2, deepest + 2, device=hits.device).log2()
    recalls = [(hits[:, :k].sum(1) / sizes).sum() for k in RANKS]
    ideals = [discounts.cumsum(0)[sizes.clamp(max=k).long() - 1] for k in RANKS]
    gains = [((hits * discounts)[:, :k].sum(1) / ideal).sum() for k, ideal in zip(RANKS, ideals, strict=True)]
    return torch.stack([*recalls, *gains, sizes.new_tensor(len(sizes))])


def log_losses(probabilities: Tensor, targets: Tensor) -> Tensor:
    """Of each cell. None costs more than a chance of one in a million does."""
    chances = probabilities.float()
    return -chances.where(targets.bool(), 1 - chances).clamp_(min=SUREST).log_()


def calibration_sums(probabilities: Tensor, targets: Tensor) -> Tensor:
    """[bins]: for equal ranges of probability, how many more labels were expected than came."""
    bins = (probabilities * CALIBRATION_BINS).nan_to_num_().clamp_(0, CALIBRATION_BINS - 1).to(torch.uint8)
    return bins.flatten().bincount((probabilities - targets).flatten().double(), CALIBRATION_BINS)


class NextEventScores(Metric):
    """`label_scores`, pooled over batches and processes. A process may bring no events at all.

    Args:
        binned_labels: the number of labels, to count probabilities in bins; or 0, to keep them all.
        schema: with it, the predicted sets are scored too.
        scored: only so many of the first labels get the scores that are by label.
    """

    full_state_update = False
    probabilities: list[Tensor]
    targets: list[Tensor]
    total_nll: Tensor
    ranking: Tensor
    calibration: Tensor
    sets: Tensor
    counts: Tensor
    edges: Tensor

    def __init__(self, binned_labels: int = 0, schema: Schema | None = None, scored: int | None = None) -> None:
        super().__init__(compute_with_cache=False)
        self._schema, self._scored = schema, scored
        self.add_state("sets", torch.zeros(4, dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("probabilities", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")
        self.register_buffer("edges", torch.from_numpy(bin_edges(THRESHOLDS, binned_labels)), persistent=False)
        self.add_state("counts", torch.zeros(binned_labels, 2, len(self.edges) + 1, dtype=torch.int32), "sum")
        self.add_state("total_nll", torch.zeros(()), dist_reduce_fx="sum")
        for name, size in {"ranking": 2 * len(RANKS) + 1, "calibration": CALIBRATION_BINS}.items():
            self.add_state(name, torch.zeros(size), dist_reduce_fx="sum")

    def update(self, probabilities: Tensor, targets: Tensor, log_prob: Tensor, columns: Columns | None = None) -> None:
        chances, held = (own[:, : self._scored].float().contiguous() for own in (probabilities, targets))
        if len(self.counts):
            add_counts(self.counts, self.edges, chances, held)
        else:
            self.probabilities.append(chances)
            self.targets.append(held.to(torch.uint8))
        self.total_nll -= log_prob.sum()
        self.ranking += ranking_sums(probabilities, targets.float())
        self.calibration += calibration_sums(chances, held)
        if self._schema:
            self.sets += set_sums(predicted_sets(probabilities.float(), self._schema, columns), targets)

    def compute(self) -> LabelScores:
        scores = self._from_bins() if len(self.counts) else self._from_events()
        names = [f"{score}_at_{k}" for score in ("recall", "ndcg") for k in RANKS]
        pooled = dict(zip(names, (self.ranking[:-1] / self.ranking[-1]).tolist(), strict=True))
        pooled["calibration_error"] = float(self.calibration.abs().sum()) / max(scores.events * len(scores.auc), 1)
        pooled |= set_scores(self.sets, max(scores.events, 1)) if self._schema else {}
        return replace(scores, nll=float(self.total_nll) / max(scores.events, 1), pooled=pooled)

    def _from_events(self) -> LabelScores:
        probabilities, targets = (dim_zero_cat(state).cpu().numpy() for state in (self.probabilities, self.targets))
        return label_scores(probabilities, targets.view(bool), np.nan)

    def _from_bins(self) -> LabelScores:
        counts, edges = self.counts.cpu().numpy(), self.edges.cpu().numpy()
        first_above = edges.searchsorted(rounded_down(THRESHOLDS), "right")
        auc, predicted, correct = map(np.array, zip(*(read_counts(own, first_above) for own in counts), strict=True))
        return LabelScores(int(counts[0].sum()), np.nan, counts[:, 1].sum(1).astype(float), auc, predicted.T, correct.T)


def _at(by_threshold: Floats, threshold: float) -> Floats:
    return by_threshold[0] * np.nan if np.isnan(threshold) else by_threshold[np.abs(THRESHOLDS - threshold).argmin()]
