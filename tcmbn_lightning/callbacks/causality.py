"""Refuses a model that reads the events that it is asked to predict, and whose scores would mean nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from torch import Tensor

from streamkit.errors import UserError
from streamkit.splits import Split
from tcmbn_lightning.data.batches import make_batch
from tcmbn_lightning.data.events import Events, Indices
from tcmbn_lightning.data.windows import START, STOP

SEQUENCES, EVENTS = 16, 24
# Of a probability. Rounding stays well below it.
TOLERANCE = 1e-4


class Causality(Callback):
    """Checks before the first step, and again before scoring, since new weights can hide what a network reads."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if reads_ahead(pl_module, data.events, min(EVENTS, data.hparams["window"])):
            raise UserError(
                f"{type(pl_module).__name__} reads ahead: its prediction of an event changes with that event or later "
                "ones.\nThe encoder's row i may depend only on its own sequence, as `offsets` marks it, up to event i."
            )

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self.on_train_start(trainer, pl_module)

    on_test_start = on_validation_start


def reads_ahead(model: Any, events: Events, length: int) -> bool:
    """Whether changing the later half of some sequences moves the predictions made in their earlier half."""
    events = events.of_sequences(
        np.flatnonzero(events.lengths >= min(length, events.lengths.max()) / 2 + 1)[:SEQUENCES]
    )
    events, starts = replace(events, splits=np.full_like(events.splits, Split.TEST)), events.starts[:-1]
    lengths = np.minimum(events.lengths, length)
    windows = np.column_stack([starts, starts, starts + 1, starts + lengths])
    past_half = np.arange(len(events.times)) - (starts + lengths // 2).repeat(events.lengths)
    moved = (past_half + 1 - model.sees_next_time).clip(min=0) * model.schema.median_gap
    relabelled = (past_half >= 0).repeat(np.diff(events.label_starts))
    label_ids = ((events.label_ids + relabelled) % len(model.schema.labels)).astype(np.int32)
    targets = np.concatenate([np.arange(window[START] + 1, window[STOP]) for window in windows])
    before, after = (
        _probabilities(model, own, windows)[past_half[targets] <= 0]
        for own in (events, replace(events, times=events.times + moved, label_ids=label_ids))
    )
    return not torch.allclose(before, after, rtol=TOLERANCE, atol=TOLERANCE**2, equal_nan=True)


@torch.no_grad()
def _probabilities(model: Any, events: Events, windows: Indices) -> Tensor:
    batch, modes = (
        make_batch(events, windows, len(model.schema.labels), Split.TEST),
        {own: own.training for own in model.modules()},
    )
    with torch.random.fork_rng([model.device] * (model.device.type == "cuda")):
        probabilities = model.eval().validation_step(batch.to(model.device), 0)["probabilities"]
    for module, training in modes.items():
        module.training = training
    return probabilities.cpu()
