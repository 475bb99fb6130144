"""RMSE, MAE and the coverage of 90% intervals."""

from collections import defaultdict
from dataclasses import astuple
from typing import Any

from lightning import Callback, LightningModule, Trainer

from sftl_lightning.stream.scores import ErrorSums
from streamkit.tables.splits import Split

PREFIXES = {Split.TRAIN: "online/", Split.VAL: "val/", Split.TEST: "test/"}


class Scoring(Callback):
    """Logs them under `val/` and `test/`, and under `online/` for training entries, each before it was learned."""

    def __init__(self) -> None:
        self._sums: defaultdict[str, ErrorSums] = defaultdict(ErrorSums)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        entries = outputs["entries"]
        terms = outputs["answers"].terms(entries.values)
        for split, prefix in PREFIXES.items():
            self._sums[prefix].add(terms[:, entries.records["split"] == split])

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for prefix, sums in self._sums.items():
            pl_module.log_dict(sums.scores(prefix))

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._sums.clear()

    on_validation_start = on_test_start
    on_validation_batch_end = on_test_batch_end = on_train_batch_end  # type: ignore[assignment]
    on_validation_epoch_end = on_test_epoch_end = on_train_epoch_end

    def state_dict(self) -> dict[str, Any]:
        return {prefix: astuple(sums) for prefix, sums in self._sums.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._sums.update({prefix: ErrorSums(*sums) for prefix, sums in state_dict.items()})
