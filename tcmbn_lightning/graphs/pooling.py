"""From a model and entities' histories to graphs: the next event's covariance (Eq. 12), averaged over chosen events."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from streamkit.arrays import Indices
from streamkit.errors import UserError, require
from streamkit.tables.times import read_time, shown_times
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import after
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.graphs.label_graph import MOST_LABELS, LabelGraph, Moments, Sparsity
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.nn.mixture import BernoulliMixture

MOST_EVENTS, DEFAULT_LABELS = 10_000, 300


@dataclass(frozen=True)
class Selection:
    """The events after which the model is asked what comes next. Each condition narrows the others.

    Its fields are the options of `lightning graph`.
    """

    positions: int | Sequence[int] = ()
    since: Any = None
    before: Any = None
    entity: Any = None
    max_labels: int = DEFAULT_LABELS

    def __post_init__(self) -> None:
        require(bool((np.array(self.positions) >= 1).all()), "positions", self.positions, "counted from 1")
        require(2 <= self.max_labels <= MOST_LABELS, "max_labels", self.max_labels, f"from 2 to {MOST_LABELS:,}")

    def chosen(self, events: Events, unit: str) -> Iterator[tuple[str, Indices]]:
        """Each graph's title, and its events."""
        places, words = np.arange(len(events.times)), []
        if self.entity is not None:
            if not len(found := np.flatnonzero(events.entities == str(self.entity))):
                raise UserError(
                    f"The data has no entity {str(self.entity)!r}. Its ids are like {events.entities[0]!r}."
                )
            # Quotes give it files of its own where file names ignore letter case.
            alike = list(map(str.casefold, events.entities)).count((name := str(self.entity)).casefold()) > 1
            places = places[slice(*events.starts[found[0] : found[0] + 2])]
            words = [f"entity {repr(name) if alike else name}"]
        times = events.times[places]
        for word, bound in {"since": self.since, "before": self.before}.items():
            if bound is not None:
                places = places[(events.times[places] < read_time(word, bound, unit)) == (word == "before")]
                words.append(f"{word} {bound}")
        if not len(places):
            first, last = shown_times([times.min(), times.max()], unit)
            raise UserError(f"There is no event for {', '.join(words)}. The times run from {first} to {last}.")
        positions = places + 1 - events.starts[np.searchsorted(events.starts, places, "right") - 1]
        for position in dict.fromkeys(np.ravel(self.positions).tolist()):
            if position not in positions:
                span = f"{positions.min():,} to {positions.max():,}"
                raise UserError(f"No chosen event is at position {position:,}. They run from {span}.")
            yield ", ".join([*words, f"position {position}"]), places[positions == position]
        if not np.size(self.positions):
            only_entity = self.entity is not None and len(words) == 1
            yield ", ".join(words) or "all events", places[-1:] if only_entity else places


def require_graph(model: EventModel) -> None:
    if not model.has_graph:
        raise UserError(f"{type(model).__name__} does not say which labels go together, so it has no graph.")


def model_graphs(
    model: EventModel, events: Events, window: int, selection: Selection, sparsity: Sparsity, most: int = MOST_EVENTS
) -> list[LabelGraph]:
    """Each from a sample of at most so many events."""
    require_graph(model)
    labels = np.sort(np.argsort(-np.array(model.schema.rates), kind="stable")[: selection.max_labels])
    labels = np.arange(min(model.schema.core, selection.max_labels)) if model.schema.core else labels
    return [
        sparsity.graph(title, pooled_moments(model, events, window, _sample(chosen, most), labels))
        for title, chosen in list(selection.chosen(events, model.schema.time_unit))
    ]


def _sample(chosen: Indices, most: int) -> Indices:
    return np.random.default_rng(0).choice(chosen, min(len(chosen), most, MOST_EVENTS), replace=False)


@torch.no_grad()
def pooled_moments(model: EventModel, events: Events, window: int, chosen: Indices, labels: Indices) -> Moments:
    """The mean over the chosen events of the moments of the event that follows."""
    schema, means, covariance = model.schema, np.zeros(len(labels)), np.zeros((len(labels), len(labels)))
    examples = after(events, np.sort(chosen))
    if schema.horizon and schema.clock:
        examples = examples._replace(as_of=examples.as_of + schema.clock.tick)
    for _, batch in Batches(events, examples, schema, window, reach="sampled").in_order(as_mixtures=True):
        mixture = model.together(batch.to(model.device))
        mixture = BernoulliMixture(mixture.log_weights, mixture.logits[..., labels], validate_args=False)
        means += mixture.mean.sum(0).numpy(force=True)
        covariance += mixture.total_covariance().numpy(force=True)
    names, groups = ([part[label] for label in labels] for part in (schema.shown, schema.groups))
    return Moments(names, groups, means / len(chosen), (covariance + covariance.T) / 2 / len(chosen), len(chosen))
