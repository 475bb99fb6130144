"""The part of TCMBNPlus's encoder that reads features. It starts as if there were none."""

import torch
from torch import Tensor, nn

from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batch import Batch, Counts, Described
from tcmbn_lightning.features.described import CHANNELS
from tcmbn_lightning.nn.effects import fitted_effects
from tcmbn_lightning.nn.kinship import Kinship
from tcmbn_lightning.nn.lookups import by_column
from tcmbn_lightning.nn.noise import uniform_like

# Share of an example's features that training takes for gaps.
GAPS = 0.1
# Of the features of events, so many count in full. More count as much together.
FULL_TERMS = 8


class AttributeEncoder(nn.Module):
    effects: Tensor
    entity_features: Tensor

    def __init__(self, schema: Schema, width: int, pair_width: int) -> None:
        super().__init__()
        assert schema.inputs
        inputs, rates = schema.inputs, schema.rates
        of_entities, of_events = inputs.of_entities, inputs.of_events
        self.from_entity = nn.Parameter(torch.zeros(of_entities.slots, width))
        self.from_events = nn.Parameter(torch.zeros(len(CHANNELS) * of_events.slots, width))
        self.from_wait = nn.Parameter(torch.zeros(int(bool(inputs.targets)), width))
        self.register_buffer("effects", torch.zeros(of_entities.slots, schema.weight_rows))
        self.register_buffer(
            "entity_features", torch.tensor(of_entities.slot_features, dtype=torch.int64), persistent=False
        )
        self.effect_weights = nn.Parameter(torch.ones(len(of_entities.features)))
        self.kinship = Kinship(inputs, rates, width, pair_width) if inputs.of_labels.terms else None
        self.to_seen_share = nn.Parameter(torch.zeros(pair_width))

    @torch.no_grad()
    def start_from(self, batch: Batch, entities: Tensor) -> None:
        """From training examples that had an event."""
        if batch.described and len(self.effects):
            owned = self.effects.shape[1] - bool(batch.columns)
            at_risk = (batch.counts.labels.dense()[:, :owned] == 0).float()
            came = batch.targets[:, :owned] * at_risk
            by_entity = came.new_zeros(int(entities.max()) + 1, came.shape[1]).index_add_(0, entities, came)
            repeats = (by_entity.square().sum(0) + 1) / (by_entity.sum(0) + 1)
            self.effects[:, :owned] = fitted_effects(
                batch.described.of_entities, self.entity_features, came, at_risk, repeats
            )

    def context(self, described: Described) -> Tensor:
        """[examples, width]"""
        x, of_entities, of_events = described.waited[:, None][:, : len(self.from_wait)] @ self.from_wait, *described[:2]
        if len(self.from_entity):
            if self.training:
                kept = uniform_like(x.new_empty(len(x), len(self.effect_weights))) >= GAPS
                of_entities = of_entities * kept.index_select(1, self.entity_features)
            x = x + of_entities @ self.from_entity
        if len(self.from_events):
            terms = of_events[:, 1].sum(1, keepdim=True)
            x = x + of_events.flatten(1) @ self.from_events * (FULL_TERMS / terms.clamp(min=FULL_TERMS)).sqrt()
        return x

    def tilts(self, described: Described, x: Tensor, counts: Counts, trust: float) -> Tensor | None:
        """[examples, labels]: for a label that the entity has never had. Its own history says more of the others."""
        tilts = self.kinship(x, counts, described.moments, trust) if self.kinship else None
        if not len(self.effects):
            return tilts
        slots = described.of_entities * self.effect_weights[self.entity_features]
        effects = by_column(slots, self.effects.T, self.effects.new_zeros(self.effects.shape[1]), counts.columns)
        return effects if tilts is None else effects + tilts
