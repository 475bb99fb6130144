"""The entries that were furthest from their forecasts."""

from typing import Any

import numpy as np
import pandas as pd
from lightning import Callback, Trainer

from streamkit.runs.run_folder import RunFolder
from streamkit.tables.splits import Split
from streamkit.tables.times import shown_times

KEPT = 100


class Anomalies(Callback):
    """Writes the largest to `anomalies.csv`. Without a history no observation is kept, so it has only row numbers."""

    def __init__(self) -> None:
        self._largest: list[dict[str, Any]] = []

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        entries, answers = outputs["entries"], outputs["answers"]
        scores = np.where(entries.records["split"] == Split.TRAIN, answers.anomalies(entries.values), 0)
        bar = self._largest[-1]["anomaly"] if len(self._largest) == KEPT else 0
        above = np.flatnonzero(scores > bar)
        for entry in above[np.argsort(-scores[above])[:KEPT]]:
            row, time, _, codes, value = entries.records[entry].item()
            found = {"anomaly": float(scores[entry]), "row": row + 1}
            if pl_module.state.settings.keep_history:
                objects = {mode: names[code] for (mode, names), code in zip(entries.names.items(), codes, strict=True)}
                forecast = {"mean": float(answers.means[entry]), "std": float(answers.stds[entry])}
                found |= {"objects": objects, "time": time, "value": value, **forecast}
            self._largest.append(found)
        self._largest = sorted(self._largest, key=lambda found: -found["anomaly"])[:KEPT]

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        if run := RunFolder.of(trainer):
            table = pd.json_normalize(self._largest, max_level=1)
            if "time" in table:
                table["time"] = shown_times(table["time"], pl_module.state.time_unit)
            run.write_table("anomalies", table.to_dict("records"))

    def state_dict(self) -> dict[str, Any]:
        return {"largest": self._largest}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._largest = state_dict["largest"]
