"""SFTL as a LightningModule: one epoch, a chunk of whole timestamps a step."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from rich.table import Table

from sftl_lightning.callbacks.anomalies import Anomalies
from sftl_lightning.callbacks.chosen_settings import ChosenSettings
from sftl_lightning.callbacks.last_value import LastValue
from sftl_lightning.callbacks.online_curve import OnlineCurve
from sftl_lightning.callbacks.scoring import Scoring
from sftl_lightning.callbacks.trajectories import Trajectories
from sftl_lightning.data.entries import Columns
from sftl_lightning.data.module import Step, TensorData
from sftl_lightning.decomposition import Decomposition
from sftl_lightning.inference.warm_up import compile_loops
from sftl_lightning.limits import check_memory
from sftl_lightning.queries import answer_queries
from sftl_lightning.report import score_frame, tensor_report
from sftl_lightning.settings import Settings
from sftl_lightning.tuning.start import FEWEST_ENTRIES, HEAD_FACTOR
from streamkit.checkpoints import global_seed
from streamkit.console import console_table, show
from streamkit.errors import UserError
from streamkit.interfaces import StreamData, StreamModel
from streamkit.report.page import Report
from streamkit.run_folder import RunFolder
from streamkit.splits import Split


class SFTL(StreamModel):
    """Streaming factor trajectory learning. It takes the arguments of `Settings`.

    Several processes share out the tuning. Timestamps come in turn, so each then makes the same pass.
    """

    cpu_only = True
    state: Decomposition

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.given = Settings(**settings)
        self.save_hyperparameters(asdict(self.given))
        self.automatic_optimization = False
        self._position = self._entries_learned = 0
        self._last_value = LastValue()
        self._tuning_seconds = self._started = self._pass_seconds = 0.0

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.trainer.world_size > 1:
            # DDP refuses a module without weights.
            self.unused, self.strict_loading = torch.nn.Parameter(torch.zeros(())), False
            warnings.filterwarnings("ignore", message="It is recommended to use .*sync_dist")
        for by_design in (".*configure_optimizers. returned .None", "Total length of .list. across ranks is zero"):
            warnings.filterwarnings("ignore", message=by_design)
        self.given.check_for(self._data.columns.modes)
        if stage == "fit" and not hasattr(self, "state") and not self.trainer.ckpt_path:
            self._begin(self._data)

    def on_train_start(self) -> None:
        self._started, self._entries_learned = time.perf_counter(), 0

    def training_step(self, step: Step, batch_idx: int) -> dict[str, Any]:
        # Without a history, held-out entries can be answered only as the stream passes them.
        entries = step.entries.of_split(Split.TRAIN) if self.given.keep_history else step.entries
        answers = self.state.learn(entries)
        self._position = step.stop
        self._entries_learned += int((entries.records["split"] == Split.TRAIN).sum())
        return {"entries": entries, "answers": answers}

    def on_train_batch_end(self, *_: Any) -> None:
        self._pass_seconds = time.perf_counter() - self._started

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop = True

    def validation_step(self, step: Step, batch_idx: int) -> dict[str, Any]:
        entries = step.entries.of_split(Split.TEST if self.trainer.testing else Split.VAL)
        return {"entries": entries, "answers": self.state.predict(entries)}

    test_step = validation_step

    def configure_optimizers(self) -> None:
        """Every update is in closed form."""

    def configure_callbacks(self) -> list[Callback]:
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks = ChosenSettings(), Scoring(), OnlineCurve(), Anomalies(), Trajectories(), self._last_value
        return [own for own in callbacks if not any(isinstance(found, type(own)) for found in present)]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["state_dict"] = {}
        checkpoint["stream"] = self.state.state_dict()
        checkpoint["data"] = {"fingerprint": self._data.spool.fingerprint, "position": self._position}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.state = Decomposition.from_state_dict(checkpoint["stream"])
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        data, stored = self._data, checkpoint.get("data", {})
        same = stored.get("fingerprint") == data.spool.fingerprint
        self._position = data.start = stored["position"] if same else 0
        # The data's position says where to go on, so Lightning starts its loop afresh.
        checkpoint.pop("loops", None)
        if not same:
            checkpoint["callbacks"] = {}
        self._check_continues(data)

    def write_predictions(
        self, checkpoint: dict[str, Any], data: StreamData, output: Path, top_k: int | None
    ) -> list[str]:
        if top_k:
            raise UserError("--top_k is for events. A tensor answers each query with one value.")
        state, asked = Decomposition.from_state_dict(checkpoint["stream"]), data.hparams
        if not asked["path"] or asked["path"].endswith(".npy"):
            raise UserError(f"Give --data.path: a table of queries, with {', '.join(state.columns.names(False))}.")
        columns = Columns(asked["modes"], asked["time"], asked["value"])
        return answer_queries(state, Path(asked["path"]), columns, asked["time_format"], output)

    def fit_figures(self) -> dict[str, float]:
        return {
            "fit/seconds": self._tuning_seconds + self._pass_seconds,
            "fit/tuning_seconds": self._tuning_seconds,
            "train/entries_per_second": self._entries_learned / self._pass_seconds if self._pass_seconds else 0.0,
            **{name: float(score) for name, score in self.trainer.callback_metrics.items()},
        }

    def splits_to_score(self) -> list[str]:
        present = [split for split in (Split.VAL, Split.TEST) if self._data.spool.split_sizes[split]]
        return [split.name.lower() for split in present] if self.given.keep_history else []

    def score_table(self, metrics: Mapping[str, Any], split: str) -> Table:
        return console_table(score_frame(metrics), "#.4g")

    def report(self, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
        return tensor_report(run, metrics, self._last_value.compare())

    def _begin(self, data: TensorData) -> None:
        head, entries = data.head(HEAD_FACTOR * self.given.tuning_entries), int(data.spool.split_sizes[Split.TRAIN])
        check_memory(self.given, head, entries, head.object_count)
        compile_loops()
        if self.given.tuning_passes and entries >= FEWEST_ENTRIES:
            show(self.trainer, f"Tuning, which re-reads up to {self.given.tuning_entries:,} entries from the start.")
        started = time.perf_counter()
        self.state = Decomposition.begin(self.given, data.columns, head, global_seed(), self.trainer.world_size > 1)
        self._tuning_seconds = time.perf_counter() - started
        self.state.check_room(head, entries)

    def _check_continues(self, data: TensorData) -> None:
        """Refuse the data now, if any step of it would be refused."""
        for step in data.train_dataloader():
            self.state.check(step.entries, to_learn=True)
            if len(step.entries) and step.entries.times[-1] >= self.state.intervals.time:
                self.state.check_room(step.entries, len(data.spool) - data.start)
                return

    @property
    def _data(self) -> TensorData:
        return self.trainer.datamodule  # type: ignore[attr-defined]
