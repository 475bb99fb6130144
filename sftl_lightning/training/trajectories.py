"""Pictures of factor trajectories with their 90% bands."""

import textwrap
from typing import Any

import numpy as np
from lightning import Callback, Trainer

from sftl_lightning.data import simulation
from sftl_lightning.inference.intervals import Z90
from sftl_lightning.stream.decomposition import Decomposition
from streamkit.report.pictures import picture
from streamkit.runs.run_folder import RunFolder
from streamkit.tables.times import shown_times

OBJECTS_A_MODE, TIMES = 3, 400
CAPTION = (
    "A line for each component, with its 90% band. The data fix only the factors' products: "
    "multiplying one mode by any function of time and dividing another by it fits as well."
)


class Trajectories(Callback):
    """Draws each mode's most observed objects in `trajectories.png`. Without a history there is nothing to draw."""

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        run, state = RunFolder.of(trainer), pl_module.state
        if not (run and state.settings.keep_history and state.factors.posterior.entry_count):
            return
        times = np.linspace(state.factors.posterior.history.times[0], state.latest.time, TIMES)
        shown = {mode: _most_observed(state, mode) for mode in state.columns.modes}
        columns = max(map(len, shown.values()))
        with picture(run.path / "trajectories.png", max(3.8 * columns, 7), 2.3 * len(shown) + 0.6) as figure:
            grid = figure.subplots(len(shown), columns, sharex=True, sharey="row", squeeze=False)
            figure.supxlabel(textwrap.fill(CAPTION, 100), fontsize="small", color="dimgrey")
            for number, (row, (mode, names)) in enumerate(zip(grid, shown.items(), strict=True)):
                means, stds = state.factors.trajectories(mode, names, times)
                for axes, name, mean, std in zip(row, names, means, stds, strict=False):
                    axes.set_title(f"{mode[:20]} = {name[:30]}")
                    _draw_bands(axes, shown_times(times, state.time_unit), mean, std)
                for axes in row[len(names) :]:
                    axes.set_axis_off()
                if trainer.datamodule.is_simulation:  # type: ignore[attr-defined]
                    _draw_truth(row, times, simulation.true_factors(number, names, times), means[:, :, 0])


def _most_observed(state: Decomposition, mode: str) -> np.ndarray:
    names = state.factors.names(mode)
    steps = state.factors.posterior.objects.steps[state.factors.find(mode, names)]
    return names[np.sort(np.argsort(-steps, kind="stable")[:OBJECTS_A_MODE])]


def _draw_bands(axes: Any, times: Any, means: np.ndarray, stds: np.ndarray) -> None:
    for mean, std in zip(means.T, stds.T, strict=True):
        (line,) = axes.plot(times, mean, linewidth=1)
        axes.fill_between(times, mean - Z90 * std, mean + Z90 * std, color=line.get_color(), alpha=0.2, linewidth=0)


def _draw_truth(row: Any, times: np.ndarray, truths: np.ndarray, learned: np.ndarray) -> None:
    factor = (truths * learned).sum() / (truths**2).sum()
    for axes, truth in zip(row, truths, strict=True):
        axes.plot(times, factor * truth, "k--", linewidth=1, label=f"true factor × {factor:.2f}")
    row[0].legend(frameon=False)
