"""TCMBNPlus's encoder: it is handed the counts that a transformer spends its training learning to make."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from tcmbn_lightning.features.batch import Counts, Habits
from tcmbn_lightning.features.habits import ENTITY_FEATURES, PAIR_FEATURES

PAIR_WIDTH = 32
# The features by which a label that has occurred adds to the context, and their weights.
CHANNELS = {"in_last": 1.0, "recency": 0.5, "seen": 0.2, "group_share": 0.5}
# Before any training, a label's log-odds are those of its smoothed shares, in these parts.
FIRST_GUESS = {"share": 0.8, "slow_share": 0.4, "quick_share": 0.4}


class Encoded(NamedTuple):
    context: Tensor
    """[examples, width + entity features]"""
    tilts: Tensor
    """[examples, labels]: each label's log-odds, against its rate in training."""


class CountingEncoder(nn.Module):
    """One network reads the whole history into a context. Another, shared by all labels, reads each label's own.

    The second runs only for pairs of an event and a label that the entity has had, which at many labels are few.

    Args:
        rates: each label's, strictly between 0 and 1.
    """

    rates: Tensor
    channels: Tensor
    channel_weights: Tensor

    def __init__(self, rates: Tensor, width: int, dropout: float, label_dropout: float) -> None:
        super().__init__()
        labels, self.dropout, self.label_dropout = len(rates), dropout, label_dropout
        self.context_width = width + len(ENTITY_FEATURES)
        self.register_buffer("rates", rates, persistent=False)
        self.register_buffer("channels", torch.tensor(list(map(PAIR_FEATURES.index, CHANNELS))), persistent=False)
        self.register_buffer("channel_weights", torch.tensor(list(CHANNELS.values())), persistent=False)
        self.from_labels = nn.Linear(labels * len(CHANNELS), width, bias=False)
        self.from_event = nn.Linear(len(ENTITY_FEATURES), width)
        self.norm = nn.LayerNorm(width)
        self.into_inner, self.out_of_inner = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.to_tilts, self.to_unseen = nn.Linear(width, labels), nn.Linear(self.context_width, 2)

        self.pair_from_counts = nn.Linear(len(PAIR_FEATURES), PAIR_WIDTH, bias=False)
        self.pair_from_context = nn.Linear(self.context_width, PAIR_WIDTH)
        self.pair_inner = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)
        self.label_inputs, self.label_outputs = (nn.Parameter(torch.zeros(labels, PAIR_WIDTH)) for _ in range(2))
        self.shared_output = nn.Parameter(torch.randn(PAIR_WIDTH) / 100)
        self.direct = nn.Parameter(torch.zeros(len(PAIR_FEATURES)))
        with torch.no_grad():
            for name, part in FIRST_GUESS.items():
                self.direct[PAIR_FEATURES.index(name)] = part
            self.from_labels.weight.normal_(std=0.05)
            self.to_tilts.weight /= 10
            for parameter in (self.to_tilts.bias, *self.to_unseen.parameters()):
                parameter.zero_()

    def forward(self, counts: Counts, habits: Habits) -> Encoded:
        (of_entities, of_pairs), rows, labels = habits, counts.labels.rows, counts.labels.labels
        shape, cells = (len(of_entities), len(self.rates)), rows * len(self.rates) + labels

        weights = of_pairs.index_select(1, self.channels) * self.channel_weights
        weights = weights * self._drop(weights.new_ones(len(weights), 1), self.label_dropout)
        bag = weights.new_zeros(shape[0] * shape[1], len(CHANNELS)).index_copy_(0, cells, weights)
        x = self.from_labels(bag.view(shape[0], shape[1] * len(CHANNELS))) + self.from_event(of_entities)
        x = self._drop(x, self.dropout)
        x = x + self.out_of_inner(self._drop(gelu(self.into_inner(self.norm(x))), self.dropout))
        context = torch.cat([x, of_entities], 1)

        hidden = self.pair_from_context(context).index_select(0, rows) + (2 * self.label_inputs).index_select(0, labels)
        hidden = self.pair_inner((hidden + self.pair_from_counts(of_pairs)).relu_()).relu_()
        outputs = (self.label_outputs + self.shared_output).index_select(0, labels)
        seen = (hidden * outputs).sum(1) + of_pairs @ self.direct
        unseen = self.to_unseen(context) @ torch.stack([torch.ones_like(self.rates), self.rates.logit() / 3])
        tilts = unseen.to(seen.dtype).flatten().index_copy(0, cells, seen).view(shape)
        return Encoded(context, tilts + self.to_tilts(x))

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        """On the CPU, torch's own dropout takes three times as long."""
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate) if self.training else x
