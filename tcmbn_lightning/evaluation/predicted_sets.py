"""From each label's probability to the one set that is predicted, and how good such sets are."""

import torch
from torch import Tensor

from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batch import Columns, weighted

# Where all labels are about as unlikely, expected F1 rises until every one of them is predicted.
MOST_OVER_EXPECTED = 1.5
SET_SCORES = "predicted_f1", "predicted_precision", "predicted_recall", "predicted_size", "actual_size"


def predicted_sets(probabilities: Tensor, schema: Schema, columns: Columns | None = None) -> Tensor:
    """[events, labels]: of a group that has a q, its q most probable labels; of the others, as many as suit F1 best."""
    chosen = torch.zeros_like(probabilities, dtype=torch.bool)
    for group, q in schema.q.items():
        if q:
            members = schema.members(group)
            chosen[:, members] = _from(own := probabilities[:, members], own.topk(q).values[:, -1:], q)
    if not schema.q:
        return _best_for_f1(probabilities, 0 if schema.horizon else 1, columns)
    if others := [label for label, group in enumerate(schema.groups) if group not in schema.q]:
        chosen[:, others] = _best_for_f1(probabilities[:, others], fewest=0)
    return chosen


def set_sums(chosen: Tensor, targets: Tensor) -> Tensor:
    """Over events: the sums of F1, of the labels rightly predicted, of those predicted, and of those that came."""
    right, predicted, actual = ((chosen * targets).sum(1), chosen.sum(1), targets.sum(1))
    f1 = (2 * right / (predicted + actual)).nan_to_num(1)
    return torch.stack([part.sum(dtype=torch.float64) for part in (f1, right, predicted, actual)])


def set_scores(sums: Tensor, events: int) -> dict[str, float]:
    f1, right, predicted, actual = sums.tolist()
    figures = f1 / events, right / max(predicted, 1), right / max(actual, 1), predicted / events, actual / events
    return dict(zip(SET_SCORES, figures, strict=True))


def _best_for_f1(probabilities: Tensor, fewest: int, columns: Columns | None = None) -> Tensor:
    """The top k have an expected F1 of about 2 × their probabilities' sum / (k + the expected size)."""
    expected = weighted(probabilities, columns).sum(1, keepdim=True).nan_to_num()
    most = torch.maximum((MOST_OVER_EXPECTED * expected).floor(), expected.round())
    most = most.clamp(fewest, probabilities.shape[1])
    top = probabilities.topk(max([1, *most.long().unique().tolist()])).values
    sizes = torch.arange(1, top.shape[1] + 1, device=top.device)
    best = (top.cumsum(1) / (sizes + expected)).masked_fill(sizes > most, -1).argmax(1, keepdim=True)
    return _from(probabilities, top.gather(1, best), best + 1) & (most > 0)


def _from(probabilities: Tensor, lowest: Tensor, size: Tensor | int) -> Tensor:
    """The `size` labels of the `lowest` probability or more. Of tied labels, the earlier come first."""
    above, tied = probabilities > lowest, probabilities == lowest
    return above | (tied & (tied.cumsum(1, dtype=torch.int32) <= size - above.sum(1, keepdim=True)))
