"""What a label borrows from its kind: from the labels that share a category, a word or a range with it."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from streamkit.arrays import offsets_of
from tcmbn_lightning.data.schema import Inputs
from tcmbn_lightning.features.batch import Counts

# An entity's share of a kind is drawn towards everyone's, as by so many made-up cases.
PRIOR_CASES, FIRST_WEIGHT = 0.3, 0.6


class SparseMatrix(nn.Module):
    """A fixed matrix. Its product, and that product's gradient, are one lookup each."""

    def __init__(self, matrix: csr_array) -> None:
        super().__init__()
        for side, own in enumerate((matrix, matrix.T.tocsr())):
            parts = own.indices.astype(np.int64), own.indptr[:-1].astype(np.int64), own.data.astype(np.float32)
            for number, part in enumerate(parts):
                self.register_buffer(f"part_{side}_{number}", torch.from_numpy(part), persistent=False)

    def forward(self, dense: Tensor, transposed: bool = False) -> Tensor:
        parts = list(self.buffers())
        return _Product.apply(dense, *(parts[3:] + parts[:3] if transposed else parts))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, dense: Tensor, *parts: Tensor) -> Tensor:
        context.transposed = parts[3:]
        return _times(dense, *parts[:3])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return _times(gradient, *context.transposed), *[None] * 6


def _times(dense: Tensor, columns: Tensor, starts: Tensor, values: Tensor) -> Tensor:
    if not dense.shape[1]:
        return values.new_zeros(len(starts), 0)
    return embedding_bag(columns, dense.to(values.dtype).contiguous(), starts, mode="sum", per_sample_weights=values)


class Kinship(nn.Module):
    """No weight belongs to one label, so it serves labels that training never saw."""

    shares: Tensor
    features: Tensor
    dates: Tensor

    def __init__(self, inputs: Inputs, rates: list[float], width: int, pair_width: int) -> None:
        super().__init__()
        vocabulary, (role, hidden) = inputs.of_labels, inputs.hidden or ("", "")
        features = np.array(vocabulary.slot_features)
        slots, weights = np.array([own for label in inputs.label_slots for own in label]).reshape(-1, 2).T
        is_shown = np.array([(role, hidden) != ("label", name) for name in vocabulary.features])[features]
        starts = offsets_of(np.array(list(map(len, inputs.label_slots))))
        slots = slots.astype(np.int64)
        matrix = csr_array((weights * is_shown[slots], slots, starts), (len(rates), vocabulary.slots))
        self.of_labels = SparseMatrix(matrix)
        shares = (np.array(rates) @ matrix / sum(rates)).astype(np.float32)
        self.register_buffer("shares", torch.from_numpy(shares)[:, None], persistent=False)
        self.register_buffer("features", torch.from_numpy(features), persistent=False)
        self.weights = nn.Parameter(torch.full([len(vocabulary.features)], FIRST_WEIGHT / len(vocabulary.features)))
        self.to_kinds = nn.Linear(width, vocabulary.slots)
        self.to_pairs = nn.Parameter(torch.zeros(vocabulary.slots, pair_width))
        for parameter in self.to_kinds.parameters():
            nn.init.zeros_(parameter)

        terms = zip(vocabulary.terms, vocabulary.knots, strict=True)
        self._ages = [knots for (_, kind, _), knots in terms if kind == "date"]
        dates = [
            [np.nan] * len(own) if (role, hidden) == ("label", name) else own
            for name, own in inputs.label_dates.items()
        ]
        self.register_buffer("dates", torch.tensor(dates, dtype=torch.float64), persistent=False)
        self.by_age = nn.ParameterList(torch.zeros(len(knots) + 2) for knots in self._ages)

    def forward(self, x: Tensor, counts: Counts, moments: Tensor, trust: float) -> Tensor:
        """[examples, labels]: log-odds, by how much of each kind the entity has had, and by its context."""
        rows, labels, held, (examples, width) = counts.labels
        had = held.new_zeros(width, examples).index_put_((labels, rows), held.log1p())
        lifts = self.of_labels(had, transposed=True).add_(PRIOR_CASES)
        lifts = lifts.div_(self.shares * had.sum(0) + PRIOR_CASES).log_()
        of_kinds = torch.addmm(self.to_kinds.bias[:, None], self.to_kinds.weight, x.T, beta=trust, alpha=trust)
        tilts = self.of_labels(of_kinds + lifts * self.weights[self.features, None]).T
        for dates, knots, by_age in zip(self.dates, self._ages, self.by_age, strict=True):
            ages = (moments[:, None] - dates).nan_to_num(-1)
            tilts = tilts + by_age[torch.bucketize(ages, ages.new_tensor([0, *knots]), right=True)]
        return tilts

    def pair_inputs(self) -> Tensor:
        """[labels, pair width]"""
        return self.of_labels(self.to_pairs)
