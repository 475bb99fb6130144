"""The stream's episodes, as a table in the run's folder."""

from typing import Any

from lightning import Callback, Trainer

from streamkit.runs.run_folder import RunFolder
from streamkit.tables.write import write_frames


class AlarmTable(Callback):
    """Writes `alarms.csv`."""

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if run := RunFolder.of(trainer):
            write_frames(run.path / "alarms.csv", [pl_module.state.episodes()])
