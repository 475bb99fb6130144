"""Refuses a model that reads the events that it is asked to predict, and whose scores would mean nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning.data.batches import make_batch
from tcmbn_lightning.data.events import Events, offsets_of
from tcmbn_lightning.data.windows import windows_of
from tcmbn_lightning.nn.kernels.compiled import is_hooked

SEQUENCES, EVENTS, CUTS = 12, 24, 4
# Of a probability. Rounding stays well below it.
TOLERANCE = 1e-4


class Causality(Callback):
    """Checks before the first step, and again before scoring, since new weights can hide what a network reads."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not _is_ours(pl_module) and reads_ahead(pl_module, data.events, min(EVENTS, data.hparams["window"])):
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
    whole = replace(events, splits=np.full_like(events.splits, Split.TEST))
    seen = _probabilities(model, whole, length)
    if not torch.equal(seen, _probabilities(model, whole, length)):
        return False  # It draws at random, so a difference would prove nothing.
    rows, none = events.lengths - 1, np.zeros(len(events.entities), np.int64)
    for cut in range(CUTS):
        kept = 1 + (CUTS * np.arange(len(rows)) + cut) % rows
        times = events.times[events.starts[:-1] + kept - (not model.sees_next_time)]
        unseen = _probabilities(model, events.first(kept).extended(times, none, none[:0]), length)
        if not torch.allclose(seen[offsets_of(rows)[:-1] + kept - 1], unseen, TOLERANCE, TOLERANCE / 100):
            return True
    return False


def _is_ours(model: Any) -> bool:
    """The tests hold this package's networks to the rule, as long as nothing in them is changed."""
    layers = all(type(own).__module__.startswith(("tcmbn_lightning.", "torch.nn.")) for own in model.modules())
    return layers and not any(map(is_hooked, model.modules()))


@torch.no_grad()
def _probabilities(model: Any, events: Events, window: int) -> Tensor:
    batch = make_batch(events, windows_of(events, Split.TEST, window), len(model.schema.labels), Split.TEST)
    modes = {module: module.training for module in model.modules()}
    probabilities = model.eval().validation_step(batch.to(model.device), 0)["probabilities"]
    for module, training in modes.items():
        module.training = training
    return probabilities.cpu()
