"""Products with each label's own weights. Labels past a table's end have its last row."""

import torch
from torch import Tensor
from torch.nn.functional import linear

from tcmbn_lightning.features.batch import Columns, rows_of
from tcmbn_lightning.nn.kernels.compiled import kernels_apply
from tcmbn_lightning.nn.kernels.lookups import Dots, Rectified, Sums


def by_column(x: Tensor, weights: Tensor, biases: Tensor, columns: Columns | None) -> Tensor:
    """[examples, width] and [labels, width] → [examples, labels]"""
    if not columns:
        return linear(x, weights, biases)
    shared = linear(x, rows_of(weights, columns.shared), rows_of(biases, columns.shared))
    if not len(columns.labels):
        return shared
    return columns.joined(shared, dots(x, columns.rows, weights, columns.labels) + rows_of(biases, columns.labels))


def dots(x: Tensor, rows: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """[pairs]: x[row] · table[label]"""
    if kernels_apply(x):
        return Dots.apply(x, rows, table, labels.clamp(max=len(table) - 1))
    return torch.linalg.vecdot(x.index_select(0, rows).to(table.dtype), rows_of(table, labels))


def sums(examples: int, rows: Tensor, weights: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """[examples, width]: the sum of weight × table[label] over each row's pairs."""
    if kernels_apply(table):
        return Sums.apply(examples, rows, weights, table, labels.clamp(max=len(table) - 1))
    return table.new_zeros(examples, table.shape[1]).index_add(0, rows, weights[:, None] * rows_of(table, labels))


def rectified(units: Tensor, x: Tensor, rows: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    """[pairs, width]: relu(units + x[row] + table[label]). It may overwrite the units."""
    if kernels_apply(units):
        return Rectified.apply(units, x, rows, table, labels.clamp(max=len(table) - 1))
    return (units + x.index_select(0, rows) + rows_of(table, labels)).relu_()
