"""SFTL as a LightningModule: one epoch, a chunk of whole timestamps a step."""

from dataclasses import asdict
from typing import Any, ClassVar

from sftl_lightning.data.module import Batch
from sftl_lightning.inference.settings import Settings
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.repeats import LATE
from streamkit.errors import UserError
from streamkit.runs.task import StreamModel
from streamkit.tables.splits import Split

REPEATED = "rows had been learned before, and were not learned again"
PAST = "held-out rows lie in the past of a stream without a history, and were not scored"


class SFTL(StreamModel):
    """Streaming factor trajectory learning. It takes the arguments of `Settings`.

    Several processes share out the tuning. Timestamps come in turn, so each then makes the same pass.
    """

    cpu_only, settings_of = True, Settings
    may_become: ClassVar = {"keep_history": False}

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.given = Settings(**settings)
        self.save_hyperparameters(asdict(self.given))
        self.automatic_optimization = False
        self.begun: Decomposition | None = None
        self.position = 0
        """How many of the data's entries the pass has behind it."""

    @property
    def state(self) -> Decomposition:
        if not self.begun:
            raise UserError("The stream has learned nothing yet. Fit it, or give a checkpoint.")
        return self.begun

    def training_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        # Without a history, held-out entries can be answered only as the stream passes them.
        entries = batch.entries.of_split(Split.TRAIN) if self.state.settings.keep_history else batch.entries
        repeated, late = self.state.latest.repeats(entries), self.state.latest.late(entries)
        held_out = entries.records["split"] != Split.TRAIN
        skipped = {REPEATED: repeated.sum(), LATE: (late & ~held_out).sum(), PAST: (late & held_out).sum()}
        answers = self.state.learn(entries := entries[~(repeated | late)])
        self.position = batch.stop
        return {"entries": entries, "answers": answers, "skipped": skipped}

    def validation_step(self, batch: Batch, batch_idx: int) -> dict[str, Any]:
        entries = batch.entries.of_split(Split.TEST if self.trainer.testing else Split.VAL)
        return {"entries": entries, "answers": self.state.predict(entries)}

    test_step = validation_step

    def configure_optimizers(self) -> None:
        """Every update is in closed form."""
