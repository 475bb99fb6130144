"""Products with each label's own weights, over all labels or over a batch's columns."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from tcmbn_lightning.features.batch import Columns, rows_of


def by_column(x: Tensor, weights: Tensor, biases: Tensor, columns: Columns | None) -> Tensor:
    """[examples, width] and [labels, width] → [examples, labels]"""
    if not columns:
        return linear(x, weights, biases)
    shared = linear(x, rows_of(weights, columns.shared), rows_of(biases, columns.shared))
    own = torch.linalg.vecdot(x.index_select(0, columns.rows).to(weights.dtype), rows_of(weights, columns.labels))
    return columns.joined(shared, own + rows_of(biases, columns.labels))
