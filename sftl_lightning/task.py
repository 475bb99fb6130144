"""All that a tensor's run does beside SFTL's steps."""

import time
import warnings
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from rich.console import RenderableType

from sftl_lightning.data.module import SCORED_AT_ONCE, TensorData
from sftl_lightning.data.queries import answer_queries, answer_schedule, variables_of
from sftl_lightning.inference.observation import ANSWER_COLUMNS
from sftl_lightning.report.comparison import Comparison
from sftl_lightning.report.sections import console_scores, tensor_report
from sftl_lightning.report.series_picture import SeriesPicture
from sftl_lightning.stream.decomposition import HISTORY_FULL, Decomposition
from sftl_lightning.stream.leaps import refuse_leap
from sftl_lightning.stream.limits import check_new_stream
from sftl_lightning.stream.repeats import LATE
from sftl_lightning.stream.storing import restored, stored
from sftl_lightning.stream.warm_up import compile_loops
from sftl_lightning.stream.watching import KINDS
from sftl_lightning.training.alarm_table import AlarmTable
from sftl_lightning.training.anomalies import Anomalies
from sftl_lightning.training.back_test import BackTest
from sftl_lightning.training.chosen_settings import ChosenSettings
from sftl_lightning.training.model import SFTL
from sftl_lightning.training.one_pass import OnePass
from sftl_lightning.training.online_curve import OnlineCurve
from sftl_lightning.training.scoring import Scoring
from sftl_lightning.training.trajectories import Trajectories
from sftl_lightning.tuning.start import FEWEST_ENTRIES, HEAD_FACTOR, new_stream
from streamkit.errors import UserError, require
from streamkit.report.page import Report
from streamkit.runs.progress import show
from streamkit.runs.run_folder import RunFolder
from streamkit.runs.task import Task
from streamkit.storage.checkpoints import global_seed
from streamkit.tables.overwriting import require_no_data
from streamkit.tables.splits import Split
from streamkit.tables.write import write_frames


class TensorTask(Task[SFTL, TensorData], serves=SFTL):
    def __init__(self, model: SFTL) -> None:
        super().__init__(model)
        self._pass, self._back_test, self._tuning_seconds = OnePass(), BackTest(), 0.0
        self._comparison: Comparison | None = None
        self._tuned_on_back_test = False

    def callbacks(self) -> list[Callback]:
        recording = ChosenSettings(), Scoring(), OnlineCurve(), Anomalies(), AlarmTable(), Trajectories()
        return [Beginning(), *recording, SeriesPicture(), self._back_test, self._pass]

    def preview(self, checkpoint: dict[str, Any], stage: str) -> None:
        if stage != "fit" and not self._is_own_table(checkpoint):
            latest = float(checkpoint["stream"]["intervals"]["timeline"]["times"][-1])
            split = Split.TEST if stage == "test" else Split.VAL
            if count := sum(int((own.of_split(split).times <= latest).sum()) for own in self.data.chunks()):
                self.notes.append(
                    f"this is not the stream's own table: {count:,} scored entries lie in its past, and any that it "
                    "has learned are not left out"
                )

    def set_up(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            # DDP refuses a module without weights.
            self.model.unused, self.model.strict_loading = torch.nn.Parameter(torch.zeros(())), False
            warnings.filterwarnings("ignore", message="It is recommended to use .*sync_dist")
        for by_design in (".*configure_optimizers. returned .None", "Total length of .list. across ranks is zero"):
            warnings.filterwarnings("ignore", message=by_design)
        self.model.given.check_for(self.data.columns.modes)
        for name, most in {"min_epochs": 1, "min_steps": 0}.items():
            asked = getattr(self.trainer, name)
            require((asked or 0) <= most, f"--trainer.{name}", asked, "left out, since SFTL reads its data once")
        for name in ("max_epochs", "max_steps", "limit_train_batches") if stage == "fit" else ():
            require(getattr(self.trainer, name) != 0, f"--trainer.{name}", 0, "above 0, or nothing is learned")

    def begin(self) -> None:
        given, data = self.model.given, self.data
        size, entries = HEAD_FACTOR * given.tuning_entries, int(data.entries.split_sizes[Split.TRAIN])
        self._refuse_leap(None)
        # Where the back-test is all that is held out, tuning stops before it.
        first_origin = [*data.origins, len(data.entries)][0]
        if given.tuning_passes and entries == len(data.entries) and first_origin >= FEWEST_ENTRIES:
            size = min(size, first_origin)
        head = data.head(size)
        check_new_stream(given, head, entries, data.chunks())
        compile_loops()
        if given.tuning_passes and entries >= FEWEST_ENTRIES:
            show(self.trainer, "Tuning, which re-reads the start of the stream.")
        started = time.perf_counter()
        self.model.begun = new_stream(given, data.columns, head, global_seed(), self.trainer.world_size > 1)
        self._tuning_seconds = time.perf_counter() - started
        self._tuned_on_back_test = len(head) > first_origin and self.model.state.tuned_on > 0
        self._make_room()

    def save(self, checkpoint: dict[str, Any]) -> None:
        super().save(checkpoint)
        checkpoint["state_dict"], checkpoint["stream"] = {}, stored(self.model.state)
        checkpoint["data"] = {"fingerprint": self.data.fingerprint(), "position": self.model.position}

    def restore(self, checkpoint: dict[str, Any], stage: str | None) -> None:
        super().restore(checkpoint, stage)
        state = self.model.begun = restored(checkpoint["stream"])
        if stage != "fit":
            return
        if state.settings.keep_history and not self.model.given.keep_history:
            state.forget_history()
        same = self._is_own_table(checkpoint)
        self.model.position = self.data.start = checkpoint["data"]["position"] if same else 0
        # The data's position says where to go on, so Lightning starts its loop afresh.
        checkpoint.pop("loops", None)
        if not same:
            checkpoint["callbacks"] = {}
        # Data that does not fit the stream is refused before anything is learned.
        state.check(next(self.data.chunks()), to_learn=True)
        if not same:
            self._refuse_leap(state)
        self._make_room()

    def fit_figures(self) -> dict[str, float]:
        seconds, kinds = self._pass.seconds, self.model.state.alarms.episodes()["kind"]
        return {
            "fit/seconds": self._tuning_seconds + seconds,
            "fit/tuning_seconds": self._tuning_seconds,
            "train/entries_per_second": self._pass.entries_learned / (seconds - self._back_test.seconds)
            if seconds
            else 0.0,
            "data/rows_late": int(self._pass.skipped[LATE]),
            **{f"alarms/{kind}": int((kinds == n).sum()) for n, kind in enumerate(KINDS)},
            **{name: float(score) for name, score in self.trainer.callback_metrics.items()},
        }

    def splits_to_score(self) -> list[str]:
        present = [split for split in (Split.VAL, Split.TEST) if self.data.entries.split_sizes[split]]
        return [split.name.lower() for split in present] if self.model.state.settings.keep_history else []

    def compare(self, split: str) -> dict[str, Any]:
        found = Comparison.of(self.model.state, self.data.entries, self._back_test, self._tuned_on_back_test)
        if found and (run := RunFolder.of(self.trainer)):
            write_frames(run.path / "backtest.csv", [found.by_series])
        self._comparison = found
        return found.metrics() if found else {}

    def score_table(self, metrics: Mapping[str, Any], split: str) -> RenderableType:
        return console_scores(metrics, self._comparison)

    def report(self, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
        return tensor_report(run, metrics, self._comparison, self.model.state.episodes())

    def predict(self, checkpoint: dict[str, Any], output: Path, options: Mapping[str, Any]) -> list[str]:
        if given := [
            name for name, own in options.items() if own is not None and name not in ("horizon", "grid", "wide")
        ]:
            raise UserError(f"--{given[0]} is for events. A tensor answers each query with one value.")
        state, asked, table = restored(checkpoint["stream"]), self.data.hparams, self.data.table
        require_no_data(output, state.columns.names(with_value=True), ANSWER_COLUMNS[:2])
        for variable in variables_of(state)[:1] if table.is_wide else ():
            require_no_data(output, [*table.keys, variable], [f"{variable}_std"])
        if options["horizon"] is not None or options["grid"] is not None:
            if asked["path"] != checkpoint["settings"]["data"]["init_args"].get("path"):
                raise UserError(
                    "--horizon and --grid read no table. To learn from it first, give it to lightning fit --ckpt_path."
                )
            return answer_schedule(state, options, table, output)
        if not asked["path"] or asked["path"].endswith(".npy"):
            needed = ", ".join(state.columns.names(with_value=False))
            raise UserError(f"Give --data.path: a table of queries, with {needed}. Or give --horizon or --grid.")
        require(table.is_wide or not options["wide"], "--wide", True, "given with --horizon or --grid")
        return answer_queries(state, Path(asked["path"]), table, output)

    def _is_own_table(self, checkpoint: dict[str, Any]) -> bool:
        return checkpoint.get("data", {}).get("fingerprint") == self.data.fingerprint()

    def _refuse_leap(self, state: Decomposition | None) -> None:
        if not self.data.hparams["allow_leap"]:
            chunks = (self.data.entries.read(*span) for span in self.data.entries.spans(0, SCORED_AT_ONCE))
            refuse_leap(state, chunks, int(self.data.entries.split_sizes[Split.TRAIN]), "--data.allow_leap true")

    def _make_room(self) -> None:
        state, data, steps = self.model.state, self.data, self.trainer.max_steps
        chunks = islice(data.chunks(), steps if steps > 0 else None)
        if not state.has_room(data.head(1), len(data.entries) - data.start, chunks):
            show(self.trainer, HISTORY_FULL)
            self.notes.append(HISTORY_FULL)
            state.forget_history()


class Beginning(Callback):
    """Starts a stream unless a checkpoint has brought one, which `set_up` is too early to know."""

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not pl_module.begun:
            pl_module.task.begin()
