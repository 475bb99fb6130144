"""TCMBNPlus's encoder: it is handed the counts that a transformer spends its training learning to make."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from tcmbn_lightning.data.batches import Batch
from tcmbn_lightning.nn.kernels import counts

PAIR_WIDTH = 32
# The features by which a label that has occurred adds to the context, and their weights.
CHANNELS = {counts.NOW: 1.0, counts.RECENCY: 0.5, counts.SEEN: 0.2, counts.GROUP_SHARE: 0.5}
# Before any training, a label's log-odds are those of its smoothed shares, in these parts.
FIRST_GUESS = 0.8, 0.4, 0.4
RAREST = 1e-4


class History(NamedTuple):
    context: Tensor
    """[events, width + event features]"""
    tilts: Tensor
    """[events, labels]: each label's log-odds, against its rate in training."""


class CountingEncoder(nn.Module):
    """One network reads the whole history into a context. Another, shared by all labels, reads each label's own.

    The second runs only for pairs of an event and a label that the entity has had, which at many labels are few.

    Args:
        groups: each label's group, as a number.
    """

    rates: Tensor
    unit: Tensor
    groups: Tensor

    def __init__(self, groups: list[int], width: int, dropout: float, label_dropout: float) -> None:
        super().__init__()
        labels, self.dropout, self.label_dropout = len(groups), dropout, label_dropout
        self.context_width = width + counts.EVENT_FEATURES
        self.register_buffer("rates", torch.full([labels], 0.5))
        self.register_buffer("unit", torch.ones((), dtype=torch.float32))
        self.register_buffer("groups", torch.tensor(groups))
        self.from_labels = nn.Linear(labels * len(CHANNELS), width, bias=False)
        self.from_event = nn.Linear(counts.EVENT_FEATURES, width)
        self.norm = nn.LayerNorm(width)
        self.into_inner, self.out_of_inner = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.to_tilts, self.to_unseen = nn.Linear(width, labels), nn.Linear(self.context_width, 2)

        self.pair_from_counts = nn.Linear(counts.PAIR_FEATURES, PAIR_WIDTH, bias=False)
        self.pair_from_context = nn.Linear(self.context_width, PAIR_WIDTH)
        self.pair_inner = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)
        self.label_inputs, self.label_outputs = (nn.Parameter(torch.zeros(labels, PAIR_WIDTH)) for _ in range(2))
        self.shared_output = nn.Parameter(torch.randn(PAIR_WIDTH) / 100)
        self.direct = nn.Parameter(torch.zeros(counts.PAIR_FEATURES))
        with torch.no_grad():
            self.direct[list(counts.SHARES)] = torch.tensor(FIRST_GUESS)
            self.from_labels.weight.normal_(std=0.05)
            self.to_tilts.weight /= 10
            for parameter in (self.to_tilts.bias, *self.to_unseen.parameters()):
                parameter.zero_()

    def set_scales(self, rates: np.ndarray, median_gap: float) -> None:
        self.rates[:] = torch.from_numpy(rates).clamp(RAREST, 1 - RAREST)
        self.unit.fill_(median_gap)

    def forward(self, batch: Batch) -> History:
        """For the batch's scored rows."""
        of_events, of_pairs, rows, labels = self._features(batch)
        shape, cells = (len(of_events), len(self.rates)), rows * len(self.rates) + labels

        weights = of_pairs[:, list(CHANNELS)] * of_pairs.new_tensor(list(CHANNELS.values()))
        weights = weights * self._drop(weights.new_ones(len(weights), 1), self.label_dropout)
        bag = weights.new_zeros(shape[0] * shape[1], len(CHANNELS)).index_copy_(0, cells, weights)
        x = self._drop(
            self.from_labels(bag.view(shape[0], shape[1] * len(CHANNELS))) + self.from_event(of_events), self.dropout
        )
        x = x + self.out_of_inner(self._drop(gelu(self.into_inner(self.norm(x))), self.dropout))
        context = torch.cat([x, of_events], 1)

        hidden = self.pair_from_context(context).index_select(0, rows) + (2 * self.label_inputs).index_select(0, labels)
        hidden = self.pair_inner((hidden + self.pair_from_counts(of_pairs)).relu_()).relu_()
        outputs = (self.label_outputs + self.shared_output).index_select(0, labels)
        seen = (hidden * outputs).sum(1) + of_pairs @ self.direct
        unseen = self.to_unseen(context) @ torch.stack([torch.ones_like(self.rates), self.rates.logit() / 3])
        tilts = unseen.to(seen.dtype).flatten().index_copy(0, cells, seen).view(shape)
        return History(context, tilts + self.to_tilts(x))

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        """On the CPU, torch's own dropout takes three times as long."""
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate) if self.training else x

    def _features(self, batch: Batch) -> list[Tensor]:
        wanted = np.full(len(batch.times), batch.scored is None)
        if batch.scored is not None:
            wanted[batch.scored.numpy(force=True)] = True
        source, scales = batch.source, (self.rates.float().numpy(force=True), self.groups.numpy(force=True))
        arrays = source.times, source.label_starts, source.label_ids
        *features, rows, labels = map(
            torch.from_numpy, counts.describe(batch.windows, wanted, *arrays, *scales, self.unit.item())
        )
        return [
            *(part.to(self.direct) for part in features),
            rows.to(self.direct.device),
            labels.to(self.direct.device),
        ]
