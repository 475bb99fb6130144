"""Whether the model beats the best simple rival on each score, how far that can be trusted, and all of it in words."""

import math
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from streamkit.arrays import Flags, Floats, Floats32
from streamkit.report.page import Verdict
from streamkit.report.resampling import resampled_sums, units_of
from tcmbn_lightning.evaluation.comparison import MODEL, Comparison
from tcmbn_lightning.evaluation.rivals import RIVALS

TOPICS = {
    "hits": "its top suggestions",
    "log_loss": "its probabilities",
    "auc": "AUC",
    "active_log_loss": "who comes back",
}
# Expecting this many times too many labels, or too few, counts against a model whatever its rivals do.
MISCALIBRATED = 1.25


class Gain(NamedTuple):
    """Over the best rival on that score, signed so that more is better, with its 95% interval."""

    rival: str
    size: float
    low: float
    high: float


def gains_of(found: Comparison) -> dict[str, Gain]:
    ours = found.scores[MODEL]
    return {} if math.isnan(ours["auc"]) else {score: gain(found, score) for score in TOPICS if score in ours}


def verdict(found: Comparison, gains: dict[str, Gain], name: str, remarks: str) -> Verdict:
    ours = found.scores[MODEL]
    if not gains:
        return Verdict(
            "Too little data to tell", f"No label is both present and absent in the scored split. {remarks}".strip()
        )
    ahead, behind = (
        [TOPICS[score] for score, own in gains.items() if sign * own.size > 0 < own.low * own.high] for sign in (1, -1)
    )
    level = [TOPICS[score] for score in gains if TOPICS[score] not in ahead + behind]
    came = found.targets.sum(1).numpy()
    excess = (
        np.array(interval(found, (found.terms[MODEL]["labels_expected"] - came) / len(came))) + ours["labels_expected"]
    )
    behind += ["calibration"] * bool(excess[0] > came.mean() * MISCALIBRATED or excess[1] < came.mean() / MISCALIBRATED)
    detail = f"{_in_words(found, gains, came.mean())} {remarks}".strip()
    if ahead and behind:
        return Verdict(
            f"Mixed: {name} is ahead of the simple rivals on {_listed(ahead)}, and behind on {_listed(behind)}", detail
        )
    if behind:
        return Verdict(f"{name} is behind the simple rivals on {_listed(behind)}", detail, "worse")
    if ahead and level:
        headline = f"{name} is ahead of the simple rivals on {_listed(ahead)}, and level on {_listed(level)}"
        return Verdict(headline, detail, "better" if TOPICS["hits"] in ahead else "unclear")
    if ahead:
        return Verdict(f"{name} beats the simple rivals on {_listed(ahead)}", detail, "better")
    return Verdict(f"{name} cannot be told apart from the simple rivals", detail)


def gain(found: Comparison, score: str) -> Gain:
    """The interval is a bootstrap over entities; for the AUC, of its first-order change."""
    pair, sign = (MODEL, found.best_rival(score)), -1 if "loss" in score else 1
    size = sign * (found.scores[pair[0]][score] - found.scores[pair[1]][score])
    if score == "auc":
        ours, theirs = (
            auc_influences(
                found.forecasts[own].labels.numpy()[:, : found.scored], found.targets.numpy()[:, : found.scored]
            )
            for own in pair
        )
    else:
        ours, theirs = (found.terms[own][score] / len(found.entities) for own in pair)
    low, high = interval(found, sign * (ours - theirs))
    return Gain(RIVALS[pair[1]], size, size + low, size + high)


def auc_influences(probabilities: Floats32, targets: Flags) -> Floats:
    """[events]: how the weighted AUC moves with each event's weight (DeLong's placements)."""
    influences, weighted_sum, holdings = np.zeros(len(targets)), 0.0, np.zeros(len(targets))
    for column, held in zip(probabilities.T, targets.T, strict=True):
        present, absent = held.sum(), (~held).sum()
        if present and absent:
            ranks = rankdata(column)
            outranked = (ranks[held] - rankdata(column[held])) / absent
            outranking = 1 - (ranks[~held] - rankdata(column[~held])) / present
            influences[held] += outranked
            influences[~held] += (outranking - outranked.mean()) * present / absent
            weighted_sum += outranked.sum()
            holdings += held
    support = max(holdings.sum(), 1)
    return (influences - holdings * weighted_sum / support) / support


def interval(found: Comparison, terms: Floats) -> tuple[float, float]:
    """How far their sum moves, down and up."""
    (changes,) = resampled_sums(units_of(found.entities, "entities")[0], terms - terms.mean())
    low, high = np.quantile(changes, [0.025, 0.975])
    return low, high


def _in_words(found: Comparison, gains: dict[str, Gain], came: float) -> str:
    ours, hits, count = found.scores[MODEL], gains["hits"], found.suggestions
    words = (
        f"Of {count} suggestion{'s' * (count > 1)} {ours['hits']:.2f} came true on average, against "
        f"{ours['hits'] - hits.size:.2f} by {hits.rival.lower()}, the best simple rival. "
    )
    if "active_expected" in ours:
        expected, total = ours["active_expected"] * len(found.came), len(found.came)
        words += f"It expected {expected:,.0f} of {total:,} entities back, and {found.came.sum():,} came. "
    return words + f"It expected {ours['labels_expected']:.2f} labels for each, and {came:.2f} came."


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
