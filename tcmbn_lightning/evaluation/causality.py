"""Refuses a model that reads the events that it is asked to predict, and whose scores would mean nothing."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from streamkit.arrays import Indices, offsets_of
from streamkit.errors import UserError
from streamkit.private import is_hooked
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import predicting
from tcmbn_lightning.features.batches import Batches

SEQUENCES, EVENTS, CUTS = 12, 24, 4
# Of a probability. Rounding stays well below it.
TOLERANCE = 1e-4


class Causality(Callback):
    """Checks before the first step, and again before scoring, since new weights can hide what a network reads."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not _is_ours(pl_module) and reads_ahead(pl_module, data.events, min(EVENTS, data.window)):
            raise UserError(
                f"{type(pl_module).__name__} reads ahead: its prediction of an event changes with that event or later "
                "ones.\nThe encoder's row i may depend only on its own sequence, as `offsets` marks it, up to event i."
            )

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_train_start(trainer, pl_module)

    on_test_start = on_validation_start


def reads_ahead(model: Any, events: Events, length: int) -> bool:
    """Whether an event is predicted otherwise from its whole sequence than from the events before it alone."""
    events = events.of_sequences(np.argsort(-events.lengths.clip(max=length), kind="stable")[:SEQUENCES])
    events = events.first(events.lengths.clip(max=length))
    predicted = np.delete(np.arange(len(events.times)), events.starts[:-1])
    seen = _probabilities(model, events, predicted, length)
    if not torch.equal(seen, _probabilities(model, events, predicted, length)):
        return False  # It draws at random, so a difference would prove nothing.
    rows, none = events.lengths - 1, np.zeros(len(events.entities), np.int64)
    for cut in range(CUTS):
        kept = 1 + (CUTS * np.arange(len(rows)) + cut) % rows
        times = events.times[events.starts[:-1] + kept - (not model.sees_next_time)]
        shortened = events.first(kept).extended(times, none, none[:0])
        unseen = _probabilities(model, shortened, shortened.starts[1:] - 1, length)
        if not torch.allclose(seen[offsets_of(rows)[:-1] + kept - 1], unseen, TOLERANCE, TOLERANCE / 100):
            return True
    return False


def _is_ours(model: Any) -> bool:
    """The tests hold this package's networks to the rule, as long as nothing in them is changed."""
    layers = all(type(own).__module__.startswith(("tcmbn_lightning.", "torch.nn.")) for own in model.modules())
    return layers and not any(map(is_hooked, model.modules()))


@torch.no_grad()
def _probabilities(model: Any, events: Events, targets: Indices, window: int) -> Tensor:
    batches = Batches(events, predicting(events, targets), model.schema, window)
    batch = batches.of(np.arange(len(batches.sizes)))
    modes = {module: module.training for module in model.modules()}
    probabilities = model.eval().validation_step(batch.to(model.device), 0)["probabilities"]
    for module, training in modes.items():
        module.training = training
    return probabilities.cpu()
