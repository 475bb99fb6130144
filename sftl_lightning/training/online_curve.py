"""How the error of each entry's forecast moves along the stream."""

from typing import Any

import numpy as np
from lightning import Callback, Trainer

from sftl_lightning.stream.scores import ErrorSums
from streamkit.report.pictures import picture
from streamkit.runs.run_folder import RunFolder
from streamkit.tables.splits import Split
from streamkit.tables.times import shown_times
from streamkit.tables.write import write_csv

POINTS, FEWEST_ENTRIES = 100, 50


class OnlineCurve(Callback):
    """Writes `online.csv` and `online.png`, a point for each equal share of the entries, and logs the points."""

    def __init__(self) -> None:
        self._sums, self._times = np.zeros((4, POINTS)), np.zeros(POINTS)

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        entries = outputs["entries"]
        learned = entries.records["split"] == Split.TRAIN
        total = int(trainer.datamodule.entries.split_sizes[Split.TRAIN])
        places = int(self._sums[0].sum()) + np.arange(learned.sum())
        points = places * min(max(total // FEWEST_ENTRIES, 1), POINTS) // total
        terms = outputs["answers"].terms(entries.values)[:, learned]
        self._sums += [np.bincount(points, own, POINTS) for own in terms]
        self._times[points] = entries.times[learned]

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        sums = self._sums[:, self._sums[0] > 0]
        times = shown_times(self._times[: sums.shape[1]], pl_module.state.time_unit)
        own, so_far = ([ErrorSums(*point) for point in table.T] for table in (sums, sums.cumsum(axis=1)))
        rows = [
            {"entries": int(total.count), "time": time, **point.scores(), **total.scores("running_")}
            for time, point, total in zip(times, own, so_far, strict=True)
        ]
        for logger in trainer.loggers:
            for row in rows:
                logger.log_metrics({f"curve/{name}": row[name] for name in ("rmse", "coverage90")}, row["entries"])
        if run := RunFolder.of(trainer):
            write_csv(run.path / "online.csv", rows)
            with picture(run.path / "online.png", 8, 5) as figure:
                _draw(figure, times, rows, pl_module.state.columns)

    def state_dict(self) -> dict[str, Any]:
        return {"sums": self._sums.tolist(), "times": self._times.tolist()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._sums, self._times = np.array(state_dict["sums"]), np.array(state_dict["times"])


def _draw(figure: Any, times: Any, rows: list[dict[str, Any]], columns: Any) -> None:
    error, coverage = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    for axes, score in ((error, "rmse"), (coverage, "coverage90")):
        axes.plot(times, [row[score] for row in rows], ".-", color="C0", alpha=0.5, linewidth=1, label="at the time")
        axes.plot(times, [row[f"running_{score}"] for row in rows], color="C1", label="so far")
    error.set_title("Each entry's forecast, made before it was learned")
    error.set(ylabel=f"RMSE of {columns.value}", ylim=(0, None))
    error.legend(frameon=False)
    coverage.axhline(0.9, color="grey", linestyle=":")
    coverage.set(ylabel="Share in 90% interval", xlabel=columns.time)
