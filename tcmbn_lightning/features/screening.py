"""Leaves out the features that show no link with what comes. With few entities, a network would learn their noise.

The test is of each slot's covariance with each outcome. Chance is what flipping whole entities' signs gives.
"""

from dataclasses import replace

import numpy as np
import torch

from streamkit.arrays import Floats, Floats32, Indices
from streamkit.tables.splits import Split
from tcmbn_lightning.data.dataset import Dataset
from tcmbn_lightning.data.examples import Examples
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batch import Batch, spread
from tcmbn_lightning.features.batches import Batches
from tcmbn_lightning.features.described import NOW, USUAL

MOST_EXAMPLES, MOST_LABELS, MOST_SLOTS, MOST_ROWS = 20_000, 64, 64, 6
FEWEST_GROUPS, MOST_GROUPS, FLIPS = 30, 512, 1000
# The chance that a feature of pure noise is kept, on each of two statistics.
LEVEL, TINY = 0.001, 1e-6
# With so many entities for each slot noise does no harm, and a feature may matter only together with others.
ENTITIES_A_SLOT = 200


def screened(dataset: Dataset) -> Dataset:
    if not (inputs := dataset.schema.inputs) or not inputs.columns:
        return dataset
    examples = dataset.examples(Split.TRAIN)
    if not examples.size or len(np.unique(examples.entities)) >= ENTITIES_A_SLOT * (
        inputs.of_entities.slots + inputs.of_events.slots
    ):
        return dataset
    examples = examples.take(np.sort(np.random.default_rng(0).permutation(examples.size)[:MOST_EXAMPLES]))
    own = inputs.of_events.of_features(
        [name for name in inputs.of_events.features if f"event.{name}" in inputs.columns]
    )
    tested = replace(inputs, of_events=own)
    of_entities, of_events, outcomes = _sample(
        replace(dataset, schema=replace(dataset.schema, inputs=tested)), examples
    )
    groups, idle = _groups(examples.entities), set[tuple[str, str]]()
    for role, vocabulary, slots in (("entity", inputs.of_entities, of_entities), ("event", own, of_events)):
        for number, feature in enumerate(vocabulary.features):
            cells = slots[..., np.array(vocabulary.slot_features) == number].reshape(len(slots), -1)
            if f"{role}.{feature}" in inputs.columns and not is_linked(cells, outcomes, groups):
                idle.add((role, feature))
    entity_terms, event_terms = (
        vocabulary.of_features([name for name in vocabulary.features if (role, name) not in idle])
        for role, vocabulary in (("entity", inputs.of_entities), ("event", inputs.of_events))
    )
    inputs = replace(inputs, of_entities=entity_terms, of_events=event_terms)
    return replace(dataset, schema=replace(dataset.schema, inputs=inputs))


def is_linked(cells: Floats32, outcomes: Floats32, groups: Indices) -> bool:
    """Whether any column goes with any outcome, by the sum of the squared scores or by the largest."""
    cells = cells[:, np.argsort(-cells.var(0), kind="stable")[:MOST_SLOTS]]
    cells, order = cells - cells.mean(0), np.argsort(groups, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    sums = np.stack([cells[own].T @ outcomes[own] for own in parts])
    # A slot without any case of a rare label seems to have no spread, so each gets at least its outcome's usual one.
    spreads, sizes = np.linalg.norm(sums, axis=0), cells.std(0)[:, None]
    usual = sizes * np.linalg.norm(spreads, axis=0) / (np.linalg.norm(sizes) + TINY)
    sums = (sums / (np.maximum(spreads, usual) + TINY)).reshape(len(parts), -1)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (FLIPS, len(sums)))
    signs[0] = 1
    squares = np.square(signs @ sums)
    return any((own >= own[0]).mean() <= LEVEL for own in (squares.sum(1), squares.max(1)))


def _groups(entities: Indices) -> Indices:
    """Sets of examples that are about independent: of whole entities or, where those are few, runs of time."""
    owners = np.unique(entities, return_inverse=True)[1]
    return (
        owners % MOST_GROUPS
        if owners.max() >= FEWEST_GROUPS
        else np.arange(len(owners)) * 4 * FEWEST_GROUPS // len(owners)
    )


def _sample(dataset: Dataset, examples: Examples) -> tuple[Floats32, Floats32, Floats32]:
    """The slots of entities and of events, and the outcomes beyond what the entities' pace explains."""
    events, schema = dataset.events, replace(dataset.schema, features=("counts", "habits"))
    common, parts = np.argsort(-np.array(schema.rates), kind="stable")[:MOST_LABELS], []
    common = np.arange(MOST_LABELS) if schema.core else common
    for own, batch in Batches(events, examples, schema, len(events.times) + 2, reach="sampled").in_order():
        assert batch.described
        slots = batch.described.of_entities.numpy(), batch.described.of_events.numpy()[:, [NOW, USUAL]]
        parts.append(
            (*slots, batch.habits.of_entities.numpy(), own.until > own.latest, _outcomes(batch, schema, common))
        )
    of_entities, of_events, habits, came, outcomes = map(np.concatenate, zip(*parts, strict=True))
    # An event of more rows has more categories and a less extreme mean, whatever they hold.
    sizes = np.diff(events.label_starts)[examples.latest].clip(max=MOST_ROWS)
    habits = np.column_stack([habits, np.eye(MOST_ROWS + 1)[sizes]])
    outcomes[came], outcomes[~came] = _unexplained(outcomes[came], habits[came]), 0
    return of_entities, of_events, np.column_stack([outcomes, _unexplained(came[:, None], habits)]).astype(np.float32)


def _outcomes(batch: Batch, schema: Schema, common: Indices) -> Floats:
    """Where an event came: the common labels, the number of labels, the share of repeats, the gap and the amount."""
    held, is_repeat = batch.targets.numpy(), batch.counts.labels.dense().numpy() > 0
    sizes, gaps = held.sum(1), batch.gaps.numpy().clip(0) / schema.training_gap * (not schema.horizon)
    outcomes = [held[:, common], np.log1p(sizes), (held * is_repeat).sum(1) / sizes.clip(1), np.log1p(gaps)]
    if batch.amounts and schema.inputs:
        known, sums = batch.amounts
        means = spread(torch.tensor(schema.inputs.amounts), batch.columns).expand(len(held), -1)
        ratios = (sums / means[known.rows, known.labels]).nan_to_num().numpy()
        total, count = (np.bincount(known.rows, own, len(held)) for own in (ratios, known.values))
        outcomes.append(np.log1p(total / count.clip(1)))
    return np.column_stack(outcomes).astype(float)


def _unexplained(outcomes: np.ndarray, by: np.ndarray) -> np.ndarray:
    return outcomes - by @ np.linalg.solve(by.T @ by + np.eye(by.shape[1]), by.T @ outcomes)
