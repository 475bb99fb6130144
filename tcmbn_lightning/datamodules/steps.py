"""How large a step is, and into how many shards it is cut. Both follow from the data, never from the cores."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from lightning import Trainer

from streamkit.errors import UserError
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.features.batches import Windows

STEPS_AN_EPOCH, STEP_EVENTS, STEP_CELLS = 30, (32, 1024), 2**20
# A step has a shard for so many examples in an epoch. A large catalogue's is always worth sharing.
EXAMPLES_A_SHARD, MOST_SHARDS, CATALOGUE_SHARDS = 250_000, 8, 2
SNAPSHOTS_AN_ENTITY, FEWEST_SNAPSHOTS = 2, 8000
MAX_STEP_CELLS = 2**27


@dataclass(frozen=True)
class Steps:
    windows: Windows
    schema: Schema
    given_size: int | None
    trainer: Trainer | None

    @cached_property
    def examples(self) -> int:
        """In an epoch. Snapshots at near moments say much the same, so it draws only some."""
        clock, total = self.schema.clock, int(self.windows.bounds[-1])
        if not (clock and self.schema.horizon):
            return total
        return min(total, int(max(SNAPSHOTS_AN_ENTITY * clock.entities, FEWEST_SNAPSHOTS)))

    @property
    def size(self) -> int:
        """In windows. Left open, it gives an epoch about thirty steps, where these are neither tiny nor large."""
        even, processes = self.examples / STEPS_AN_EPOCH, self.trainer.world_size if self.trainer else 1
        events = min(np.clip(even, *STEP_EVENTS), STEP_CELLS / self.schema.width)
        events = min(events * self._growth * processes, max(even, events))
        return self.given_size or max(1, round(events * len(self.windows.starts) / max(self.windows.bounds[-1], 1)))

    @property
    def usual_events(self) -> int:
        lengths = self.windows.lengths + 1
        return round(lengths.sum() * min(self.size / max(len(lengths), 1), 1))

    @property
    def shards(self) -> int:
        if self.given_size or not (self._is_on_cpu and self.trainer and self.trainer.precision == "32-true"):
            return 1
        is_large = self.schema.core and self.examples >= STEPS_AN_EPOCH * STEP_EVENTS[1] / 4
        return max(self._growth, CATALOGUE_SHARDS if is_large else 1)

    @property
    def wants_threads(self) -> bool:
        """To make its batches."""
        return self.shards > 1 or not self._is_on_cpu

    def require_room(self) -> None:
        longest, labels = int(self.windows.lengths.max(initial=-1)) + 1, self.schema.width
        if (events := max(self.usual_events, longest)) * labels > MAX_STEP_CELLS:
            setting = "--data.window" if longest * labels > MAX_STEP_CELLS else "--data.batch_size"
            raise UserError(
                f"A step would hold {events:,} events × {labels:,} labels, and the limit is {MAX_STEP_CELLS:,}. "
                f"Lower {setting}, or --data.max_labels."
            )

    @property
    def _is_on_cpu(self) -> bool:
        return not self.trainer or self.trainer.strategy.root_device.type == "cpu"

    @property
    def _growth(self) -> int:
        """A large table's steps are so many times the usual."""
        times = int(np.clip(self.examples // EXAMPLES_A_SHARD // 2 * 2, 1, MOST_SHARDS))
        return times if "habits" in self.schema.features else 1
