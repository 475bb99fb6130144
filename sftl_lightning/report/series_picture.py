"""Series drawn with their readings, bands, alarms and forecasts."""

import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback

from sftl_lightning.inference.observation import Answers
from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.stream.entries import Entries, object_name
from sftl_lightning.stream.schedules import all_series, first_time, usual_steps
from streamkit.arrays import Floats, Indices
from streamkit.errors import UserError
from streamkit.report.pictures import picture
from streamkit.runs.run_folder import RunFolder
from streamkit.tables.moments import plain_span, read_span
from streamkit.tables.times import shown_times

MOST_SERIES, COLUMNS, MOST_POINTS, MOST_DOTS, MOST_READINGS = 12, 3, 600, 3000, 10**6
STEPS_AHEAD, PAST_HORIZONS = 24, 4


class SeriesPicture(Callback):
    """Draws `forecast.png`."""

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        state, entries = pl_module.state, trainer.datamodule.entries
        if (run := RunFolder.of(trainer)) and len(state.series.learned) and not state.series.is_full:

            def since(time: float) -> Entries:
                return entries.read(max(entries.place_after(time), len(entries) - MOST_READINGS), len(entries))

            draw_series(state, chosen_series(state, {}), None, since, run.path / "forecast.png")


def chosen_series(state: Decomposition, only: Mapping[str, Any]) -> Indices:
    """Of those with these objects, some well observed ones from all over the list."""
    numbers = all_series(state)
    for mode, given in only.items():
        state.factors.number_of(mode)
        numbers = numbers[np.isin(state.series.names(numbers)[mode], [*map(object_name, np.ravel(given))])]
    if not len(numbers):
        raise UserError(f"The stream has no series with {dict(only)}.")
    if len(numbers) > MOST_SERIES:
        counts = state.series.rows.counts[numbers]
        numbers = numbers[counts >= 0.8 * np.sort(counts)[-MOST_SERIES]]
    return numbers[np.unique(np.linspace(0, len(numbers) - 1, MOST_SERIES).round().astype(int))]


def draw_series(
    state: Decomposition,
    numbers: Indices,
    horizon: Any,
    readings_since: Callable[[float], Entries | None],
    path: str | os.PathLike | None,
) -> Any:
    """Returns the figure."""
    step, now, unit = float(np.median(usual_steps(state, numbers))), state.latest.time, state.time_unit
    began = first_time(state)
    if horizon is None:
        ahead = max(STEPS_AHEAD * step, np.min(state.settings.cycles or 0), (now - began) / 200)
        ahead = min(ahead, max((now - began) / 2, step))
    else:
        ahead = read_span(plain_span(horizon), unit, "horizon")
    start, step = max(now - PAST_HORIZONS * ahead, began), max(step, (1 + PAST_HORIZONS) * ahead / MOST_POINTS)
    past = int((now - start) / step) * state.settings.keep_history
    times = now + step * np.arange(-past, max(round(ahead / step), 1) + 1)
    answers = state.predict(state.series.queries(numbers.repeat(len(times)), np.tile(times, len(numbers)), unit))
    readings, episodes = readings_since(start), state.alarms.episodes()
    of_readings = state.series.find(readings) if readings else None
    columns = min(COLUMNS, math.ceil(len(numbers) / 3))
    rows = math.ceil(len(numbers) / columns)
    with picture(Path(path) if path else None, max(8, 4.2 * columns), 0.8 + 1.9 * rows) as figure:
        grid = [figure.add_subplot(rows, columns, n + 1) for n in range(len(numbers))]
        for n, (axes, number) in enumerate(zip(grid, numbers, strict=True)):
            axes.set_title(", ".join(names[0][:30] for names in state.series.names(numbers[n : n + 1]).values()))
            _draw_answers(
                axes, shown_times(times, unit), past, Answers(*np.reshape(answers, (4, len(numbers), -1))[:, n])
            )
            if readings:
                _draw_readings(
                    axes, readings[(of_readings == number) & (start <= readings.times) & (readings.times <= times[-1])]
                )
            for episode in episodes[(episodes["series"] == number) & (episodes["end"] >= start)]:
                edges: Floats = np.array([max(episode["start"], start) - step / 2, episode["end"] + step / 2])
                axes.axvspan(*shown_times(edges, unit), color="C3", alpha=0.2, linewidth=0, label="alarm")
            axes.locator_params(axis="y", nbins=4)
            axes.tick_params(labelsize="small")
        labelled = {label: own for axes in grid for own, label in zip(*axes.get_legend_handles_labels(), strict=True)}
        figure.legend(labelled.values(), labelled, loc="outside lower center", ncols=len(labelled), frameon=False)
        figure.supylabel(state.columns.value, fontsize="medium")
    return figure


def _draw_answers(axes: Any, times: Any, past: int, answers: Answers) -> None:
    parts = (slice(past + 1), "C0", "past, with its 90% band"), (slice(past, None), "C1", "forecast")
    for rows, color, label in parts[not past :]:
        axes.plot(times[rows], answers.means[rows], color=color, linewidth=1, label=label)
        axes.fill_between(times[rows], answers.lowers[rows], answers.uppers[rows], color=color, alpha=0.2, linewidth=0)


def _draw_readings(axes: Any, readings: Entries) -> None:
    readings = readings[:: len(readings) // MOST_DOTS + 1]
    axes.plot(shown_times(readings.times, readings.time_unit), readings.values, "k.", markersize=2, label="readings")
