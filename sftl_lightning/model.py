"""SFTL as a LightningModule: one epoch, a chunk of whole timestamps a step."""

import time
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import torch
from lightning import Callback, Trainer
from rich.table import Table

from sftl_lightning.callbacks.anomalies import Anomalies
from sftl_lightning.callbacks.chosen_settings import ChosenSettings
from sftl_lightning.callbacks.last_value import LastValue
from sftl_lightning.callbacks.online_curve import OnlineCurve
from sftl_lightning.callbacks.scoring import Scoring
from sftl_lightning.callbacks.trajectories import Trajectories
from sftl_lightning.data.entries import Columns
from sftl_lightning.data.module import Step, TensorData
from sftl_lightning.decomposition import HISTORY_FULL, Decomposition
from sftl_lightning.inference.warm_up import compile_loops
from sftl_lightning.limits import check_new_stream
from sftl_lightning.queries import ADDED, answer_queries
from sftl_lightning.report import score_frame, tensor_report
from sftl_lightning.settings import Settings
from sftl_lightning.tuning.start import FEWEST_ENTRIES, HEAD_FACTOR
from streamkit.console import console_table
from streamkit.errors import UserError, require
from streamkit.report.page import Report
from streamkit.runs.progress import show
from streamkit.runs.run_folder import RunFolder
from streamkit.runs.task import StreamData, StreamModel
from streamkit.storage.checkpoints import global_seed
from streamkit.tables.overwriting import require_no_data
from streamkit.tables.splits import Split

REPEATED = "rows had been learned before, and were not learned again"
PAST = "held-out rows lie in the past of a stream without a history, and were not scored"


class Beginning(Callback):
    """Starts a stream unless a checkpoint has brought one, which `setup` is too early to know."""

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not hasattr(pl_module, "state"):
            pl_module.begin(trainer.datamodule)  # type: ignore[attr-defined]


class SFTL(StreamModel):
    """Streaming factor trajectory learning. It takes the arguments of `Settings`.

    Several processes share out the tuning. Timestamps come in turn, so each then makes the same pass.
    """

    cpu_only, settings_of = True, Settings
    may_become: ClassVar = {"keep_history": False}
    state: Decomposition

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.given = Settings(**settings)
        self.save_hyperparameters(asdict(self.given))
        self.automatic_optimization = False
        self._position = self._entries_learned = 0
        self._passed_over: Counter[str] = Counter()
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
        for name, most in {"min_epochs": 1, "min_steps": 0}.items():
            asked = getattr(self.trainer, name)
            require((asked or 0) <= most, f"--trainer.{name}", asked, "left out, since SFTL reads its data once")
        for name in ("max_epochs", "max_steps", "limit_train_batches") if stage == "fit" else ():
            require(getattr(self.trainer, name) != 0, f"--trainer.{name}", 0, "above 0, or nothing is learned")

    def on_train_start(self) -> None:
        self._started, self._entries_learned = time.perf_counter(), 0

    def training_step(self, step: Step, batch_idx: int) -> dict[str, Any]:
        # Without a history, held-out entries can be answered only as the stream passes them.
        entries = step.entries.of_split(Split.TRAIN) if self.state.settings.keep_history else step.entries
        repeated, past = self.state.latest.repeats(entries), self.state.latest.passed(entries)
        self._passed_over += Counter({REPEATED: int(repeated.sum()), PAST: int(past.sum())})
        entries = entries[~(repeated | past)]
        answers = self.state.learn(entries)
        self._position = step.stop
        self._entries_learned += int((entries.records["split"] == Split.TRAIN).sum())
        return {"entries": entries, "answers": answers}

    def on_train_batch_end(self, outputs: Any, step: Step, batch_idx: int) -> None:
        self._pass_seconds = time.perf_counter() - self._started
        # Lightning counts only an optimizer's steps.
        self.trainer.should_stop |= batch_idx + 1 == self.trainer.max_steps

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop = True
        show(self.trainer, *(f"{count:,} {reason}." for reason, count in self._passed_over.items()))
        if self._position < (total := len(self._data.spool)):
            show(self.trainer, f"Stopped after {self._position:,} of {total:,} entries. Resuming goes on from there.")

    def validation_step(self, step: Step, batch_idx: int) -> dict[str, Any]:
        entries = step.entries.of_split(Split.TEST if self.trainer.testing else Split.VAL)
        return {"entries": entries, "answers": self.state.predict(entries)}

    test_step = validation_step

    def configure_optimizers(self) -> None:
        """Every update is in closed form."""

    def configure_callbacks(self) -> list[Callback]:
        present = self.trainer.callbacks  # type: ignore[attr-defined]
        callbacks = (
            Beginning(),
            ChosenSettings(),
            Scoring(),
            OnlineCurve(),
            Anomalies(),
            Trajectories(),
            self._last_value,
        )
        return [own for own in callbacks if not any(isinstance(found, type(own)) for found in present)]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["state_dict"] = {}
        checkpoint["stream"] = self.state.state_dict()
        checkpoint["data"] = {"fingerprint": self._data.spool.fingerprint, "position": self._position}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.state = Decomposition.from_state_dict(checkpoint["stream"])
        if self._trainer is None or self.trainer.state.fn != "fit":
            return
        if self.state.settings.keep_history and not self.given.keep_history:
            self.state.forget_history()
        data, stored = self._data, checkpoint.get("data", {})
        same = stored.get("fingerprint") == data.spool.fingerprint
        self._position = data.start = stored["position"] if same else 0
        # The data's position says where to go on, so Lightning starts its loop afresh.
        checkpoint.pop("loops", None)
        if not same:
            checkpoint["callbacks"] = {}
        self._check_continues(data)

    def adopt(self, checkpoint: dict[str, Any], data: StreamData, command: str) -> None:
        assert isinstance(data, TensorData)
        if command != "fit" and checkpoint.get("data", {}).get("fingerprint") != data.spool.fingerprint:
            latest = float(checkpoint["stream"]["intervals"]["timeline"]["times"][-1])
            split = Split.TEST if command == "test" else Split.VAL
            if count := sum(int((own.of_split(split).times <= latest).sum()) for own in data.chunks()):
                data.notes.append(
                    f"this is not the stream's own table: {count:,} scored entries lie in its past, and any that it "
                    "has learned are not left out"
                )

    def write_predictions(
        self, checkpoint: dict[str, Any], data: StreamData, output: Path, top_k: int | None
    ) -> list[str]:
        if top_k:
            raise UserError("--top_k is for events. A tensor answers each query with one value.")
        state, asked = Decomposition.from_state_dict(checkpoint["stream"]), data.hparams
        if not asked["path"] or asked["path"].endswith(".npy"):
            raise UserError(f"Give --data.path: a table of queries, with {', '.join(state.columns.names(False))}.")
        columns = Columns(asked["modes"], asked["time"], asked["value"])
        require_no_data(output, state.columns.names(with_value=True), ADDED)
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
        return [split.name.lower() for split in present] if self.state.settings.keep_history else []

    def score_table(self, metrics: Mapping[str, Any], split: str) -> Table:
        return console_table(score_frame(metrics), "#.4g")

    def report(self, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
        return tensor_report(run, metrics, self._last_value.compare(self._data.spool))

    def begin(self, data: TensorData) -> None:
        head, entries = data.head(HEAD_FACTOR * self.given.tuning_entries), int(data.spool.split_sizes[Split.TRAIN])
        check_new_stream(self.given, head, entries, data.chunks())
        compile_loops()
        if self.given.tuning_passes and entries >= FEWEST_ENTRIES:
            show(self.trainer, f"Tuning, which re-reads up to {self.given.tuning_entries:,} entries from the start.")
        started = time.perf_counter()
        self.state = Decomposition.begin(self.given, data.columns, head, global_seed(), self.trainer.world_size > 1)
        self._tuning_seconds = time.perf_counter() - started
        self._make_room(data)

    def _check_continues(self, data: TensorData) -> None:
        """Refuse the data now, if any step of it would be refused."""
        for entries in data.chunks():
            self.state.check(entries, to_learn=True)
            if len(entries) and entries.times[-1] >= self.state.latest.time:
                break
        self._make_room(data)

    def _make_room(self, data: TensorData) -> None:
        chunks = islice(data.chunks(), self.trainer.max_steps if self.trainer.max_steps > 0 else None)
        if not self.state.has_room(data.head(1), len(data.spool) - data.start, chunks):
            show(self.trainer, HISTORY_FULL)
            data.notes.append(HISTORY_FULL)
            self.state.forget_history()

    @property
    def _data(self) -> TensorData:
        return self.trainer.datamodule  # type: ignore[attr-defined]
