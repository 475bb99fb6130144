"""TCMBNPlus's encoder: it is handed the counts that a transformer spends its training learning to make."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, gelu

from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.amounts import AMOUNT_FEATURES
from tcmbn_lightning.features.batch import Counts, Described, Habits, Trends
from tcmbn_lightning.features.habits import ENTITY_FEATURES, PAIR_FEATURES, Scales
from tcmbn_lightning.features.spans import ENTITY_SPANS, PAIR_SPANS
from tcmbn_lightning.features.trends import CHANGES, LEVEL, LEVEL_SCALE, TREND_FEATURES
from tcmbn_lightning.nn.attributes import AttributeEncoder

PAIR_WIDTH = 32
# Where entities have had fewer than one label in so many, it is quicker to look their vectors up.
SPARSE = 12
# With fewer events a label, its own weights would learn one season by heart and drown its trend, so they count less.
EVENTS_A_LABEL = 30
# The features by which a label that has occurred adds to the context, and their weights.
CHANNELS = {"in_last": 1.0, "recency": 0.5, "seen": 0.2, "group_share": 0.5}
# Before any training, a label's log-odds are those of its smoothed shares, in these parts.
FIRST_GUESS = {"share": 0.8, "slow_share": 0.4, "quick_share": 0.4}
FIRST_GUESS_IN_HORIZON = {"own_rate": 1.6}


class Encoded(NamedTuple):
    context: Tensor
    """[examples, width + entity features]"""
    tilts: Tensor
    """[examples, labels]: each label's log-odds, against its rate in training."""
    pairs: tuple[Tensor, Tensor, Tensor] | None = None
    """Of the labels that each example has had: their places among the flattened tilts, hidden units and features."""

    def of_rows(self, rows: Tensor) -> Encoded:
        return Encoded(self.context.index_select(0, rows), self.tilts.index_select(0, rows))


class CountingEncoder(nn.Module):
    """One network reads the whole history into a context. Another, shared by all labels, reads each label's own.

    The second runs only for pairs of an event and a label that the entity has had, which at many labels are few.
    On a shared clock, the labels' recent shares take the place of their rates in training.
    """

    rates: Tensor
    channels: Tensor
    channel_weights: Tensor

    def __init__(self, schema: Schema, width: int, dropout: float, label_dropout: float) -> None:
        super().__init__()
        rates, has_horizon = torch.from_numpy(Scales.of(schema).rates[0]), bool(schema.horizon)
        self.trust = min(1, schema.clock.events / len(rates) / EVENTS_A_LABEL) if schema.clock else 1
        labels, self.dropout, self.label_dropout = len(rates), dropout, label_dropout
        of_entities, of_pairs = ENTITY_FEATURES + ENTITY_SPANS * has_horizon, PAIR_FEATURES + PAIR_SPANS * has_horizon
        if schema.inputs and schema.inputs.amounts:
            of_entities, of_pairs = of_entities + AMOUNT_FEATURES, of_pairs + AMOUNT_FEATURES
        self.context_width, self.pair_features = width + len(of_entities), len(of_pairs)
        self.register_buffer("rates", rates, persistent=False)
        self.register_buffer("channels", torch.tensor(list(map(PAIR_FEATURES.index, CHANNELS))), persistent=False)
        self.register_buffer("channel_weights", torch.tensor(list(CHANNELS.values())), persistent=False)
        self.from_labels = nn.Linear(labels * len(CHANNELS), width, bias=False)
        self.from_event = nn.Linear(len(of_entities), width)
        self.norm = nn.LayerNorm(width)
        self.into_inner, self.out_of_inner = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.to_tilts, self.to_unseen = nn.Linear(width, labels), nn.Linear(self.context_width, 2)

        self.pair_from_counts = nn.Linear(len(of_pairs), PAIR_WIDTH, bias=False)
        self.pair_from_context = nn.Linear(self.context_width, PAIR_WIDTH)
        self.pair_inner = nn.Linear(PAIR_WIDTH, PAIR_WIDTH)
        self.label_inputs, self.label_outputs = (nn.Parameter(torch.zeros(labels, PAIR_WIDTH)) for _ in range(2))
        self.shared_output = nn.Parameter(torch.randn(PAIR_WIDTH) / 100)
        self.direct = nn.Parameter(torch.zeros(len(of_pairs)))
        if schema.clock:
            self.pair_from_trends = nn.Linear(len(TREND_FEATURES), PAIR_WIDTH, bias=False)
            self.from_trends = nn.Parameter(torch.zeros(2, len(TREND_FEATURES[CHANGES])))
        self.attributes = AttributeEncoder(schema.inputs, schema.rates, width, PAIR_WIDTH) if schema.inputs else None
        with torch.no_grad():
            for name, part in (FIRST_GUESS_IN_HORIZON if has_horizon else FIRST_GUESS).items():
                self.direct[of_pairs.index(name)] = part
            self.from_labels.weight.normal_(std=0.05)
            self.to_tilts.weight /= 10
            for parameter in (self.to_tilts.bias, *self.to_unseen.parameters()):
                parameter.zero_()

    def forward(
        self, counts: Counts, habits: Habits, trends: Trends | None = None, described: Described | None = None
    ) -> Encoded:
        (of_entities, of_pairs), rows, labels = habits, counts.labels.rows, counts.labels.labels
        shape, cells = (len(of_entities), len(self.rates)), rows * len(self.rates) + labels

        weights = self._label_weights(of_pairs)
        weights = weights * self._drop(weights.new_ones(len(weights), 1), self.label_dropout)
        x = self._mixed(self._label_sums(weights, counts) + self._own(habits, described))
        context = torch.cat([x, of_entities], 1)

        attributes, label_inputs = self.attributes, 2 * self.label_inputs
        if attributes and attributes.kinship:
            label_inputs = label_inputs + attributes.kinship.pair_inputs()
        hidden = self.pair_from_context(context).index_select(0, rows) + label_inputs.index_select(0, labels)
        hidden, tilts = hidden + self.pair_from_counts(of_pairs), self.to_tilts(x)
        if trends:
            table, moments = trends.of_labels, trends.moments
            hidden = hidden + self.pair_from_trends(table[moments.index_select(0, rows), :, labels])
            (shifts, of_unseen), levels = (self.from_trends @ table[:, CHANGES]).unbind(1), table[:, LEVEL]
            shifts = shifts + LEVEL_SCALE * levels - self.rates.logit()
            tilts = shifts.index_select(0, moments).add(tilts, alpha=self.trust)
            intercept, slope = self.to_unseen(context).chunk(2, 1)
            unseen = intercept + slope * levels.index_select(0, moments) + of_unseen.index_select(0, moments)
        else:
            levels = self.rates.logit() / LEVEL_SCALE
            unseen = self.to_unseen(context) @ torch.stack([torch.ones_like(levels), levels])
        hidden = self.pair_inner(hidden.relu_()).relu_()
        outputs = (self.label_outputs + self.shared_output).index_select(0, labels)
        seen = (hidden * outputs).sum(1) + of_pairs @ self.direct
        if attributes and described and (further := attributes.tilts(described, x, counts, self.trust)) is not None:
            unseen, shares = unseen + further, hidden @ attributes.to_seen_share
            seen = seen + shares * further.detach().flatten().index_select(0, cells).to(seen.dtype)
        own = unseen.to(seen.dtype).flatten().index_copy(0, cells, seen).view(shape)
        return Encoded(context, own + tilts, (cells, hidden, of_pairs))

    def influences(self, counts: Counts, habits: Habits, described: Described | None) -> Tensor:
        """[pairs, width]: what the context would lose without each. Times `to_tilts`, that is each label's tilt."""
        rows, vectors = counts.labels.rows, self.from_labels.weight.T.unflatten(0, (-1, len(CHANNELS)))
        parts = torch.einsum("pc,pcw->pw", self._label_weights(habits.of_pairs), vectors[counts.labels.labels])
        whole = self._own(habits, described).index_add(0, rows, parts)
        return self.trust * (self._mixed(whole)[rows] - self._mixed(whole[rows] - parts))

    def _own(self, habits: Habits, described: Described | None) -> Tensor:
        """What the context has beside the labels."""
        x = self.from_event(habits.of_entities)
        return x + self.attributes.context(described) if self.attributes and described else x

    def _label_sums(self, weights: Tensor, counts: Counts) -> Tensor:
        (rows, labels, _, (examples, width)), channels = counts.labels, len(CHANNELS)
        if SPARSE * len(rows) > examples * width:
            bag = weights.new_zeros(examples * width, channels).index_copy_(0, rows * width + labels, weights)
            return self.from_labels(bag.view(examples, width * channels))
        columns = (channels * labels[:, None] + torch.arange(channels, device=rows.device)).flatten()
        starts = channels * torch.searchsorted(rows, torch.arange(examples, device=rows.device))
        vectors = self.from_labels.weight.T.contiguous()
        return embedding_bag(columns, vectors, starts, mode="sum", per_sample_weights=weights.flatten())

    def _label_weights(self, of_pairs: Tensor) -> Tensor:
        return of_pairs.index_select(1, self.channels) * self.channel_weights

    def _mixed(self, x: Tensor) -> Tensor:
        x = self._drop(x, self.dropout)
        return x + self.out_of_inner(self._drop(gelu(self.into_inner(self.norm(x))), self.dropout))

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        """On the CPU, torch's own dropout takes three times as long."""
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate) if self.training else x
