"""Refuses a model that reads the events that it is asked to predict, and whose scores would mean nothing."""

from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from streamkit.arrays import offsets_of, ranges
from streamkit.errors import UserError
from streamkit.private import is_hooked
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.examples import Examples, after, predicting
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
    longest = np.sort(np.argsort(-events.lengths.clip(max=length), kind="stable")[:SEQUENCES])
    longest = longest[events.lengths[longest] > 1]
    counts = events.lengths[longest].clip(max=length) - 1
    examples = predicting(events, ranges(events.starts[longest] + 1, counts))
    seen = _probabilities(model, events, examples, length)
    if not torch.equal(seen, _probabilities(model, events, examples, length)):
        return False  # It draws at random, so a difference would prove nothing.
    examples = examples if model.sees_next_time else after(events, examples.latest)
    for cut in range(CUTS):
        # A batch holds no event past its last example's moment.
        alone = offsets_of(counts)[:-1] + (CUTS * np.arange(len(counts)) + cut) % counts
        unseen = _probabilities(model, events, examples.take(alone), length)
        if not torch.allclose(seen[alone], unseen, TOLERANCE, TOLERANCE / 100):
            return True
    return False


def _is_ours(model: Any) -> bool:
    """The tests hold this package's networks to the rule, as long as nothing in them is changed."""
    layers = all(type(own).__module__.startswith(("tcmbn_lightning.", "torch.nn.")) for own in model.modules())
    return layers and not any(map(is_hooked, model.modules()))


@torch.no_grad()
def _probabilities(model: Any, events: Events, examples: Examples, window: int) -> Tensor:
    batches = Batches(events, examples, model.schema, window, events.times[:1])
    batch = batches.of(np.arange(len(batches.sizes)))
    modes = {module: module.training for module in model.modules()}
    probabilities = model.eval().validation_step(batch.to(model.device), 0)["probabilities"]
    for module, training in modes.items():
        module.training = training
    return probabilities.cpu()
