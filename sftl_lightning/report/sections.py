"""The tables on the console, and the report's sections."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich.console import Group, RenderableType
from rich.text import Text

from sftl_lightning.report.comparison import NO_VERDICT, Comparison
from sftl_lightning.report.rivals import RIVALS
from sftl_lightning.stream.watching import KINDS
from streamkit.console import console_table
from streamkit.report.page import Report, Section, embedded
from streamkit.runs.run_folder import RunFolder

ROWS = {"online": "Before learning each entry", "val": "Validation entries", "test": "Test entries"}
HEADINGS = {"error": "SFTL", "rmse": "SFTL"} | {name: name.replace("_", " ").capitalize() for name in RIVALS}
COVERAGE = "In 90% interval"
SHOWN_ROWS, CONSOLE_SERIES = 25, 3
ALARMS = (
    "Times when a series left its forecasts, or stuck at one value. A score is about how many of the series' usual "
    "errors it was off by. Each series' strongest comes first, and alarms.csv has all."
)


def console_scores(metrics: Mapping[str, Any], comparison: Comparison | None) -> RenderableType:
    parts: list[RenderableType] = [console_table(_score_frame(metrics), "#.4g")]
    if comparison:
        weakest = _errors(comparison.by_series.head(CONSOLE_SERIES), "series", "weakest (RMSE)")
        parts += ["", console_table(_by_distance(comparison), "#.3g"), "", console_table(weakest, "#.3g")]
        parts += ["", Text(f"{comparison.verdict.headline}.")]
    if counts := [f"{metrics[name]:,} {kind}" for kind in KINDS if metrics.get(name := f"alarms/{kind}")]:
        parts.append(Text(f"Episodes in alarms.csv: {', '.join(counts)}."))
    return Group(*parts)


def tensor_report(
    run: RunFolder, metrics: Mapping[str, Any], comparison: Comparison | None, alarms: pd.DataFrame
) -> Report:
    def pictures(**titles: str) -> list[Section]:
        return [
            Section(title, image=own) for name, title in titles.items() if (own := embedded(run.path / f"{name}.png"))
        ]

    sections = []
    if comparison:
        text = "RMSE over the two nearer distances, in the values' unit, the weakest first. backtest.csv has all."
        table = _errors(comparison.by_series.head(SHOWN_ROWS), "series", "series")
        sections += [
            Section("The back-test by series", text, table=table),
            Section("Scores", table=_score_frame(metrics)),
        ]
    if len(alarms):
        sections.append(Section("Alarms", ALARMS, table=alarms.head(SHOWN_ROWS).astype({"ongoing": str})))
    sections += pictures(online="The error and the coverage along the stream", trajectories="The shared factors")
    verdict, scores = (
        (comparison.verdict, _by_distance(comparison)) if comparison else (NO_VERDICT, _score_frame(metrics))
    )
    return Report(verdict, scores, sections, pictures(forecast="The latest values, and what comes next"))


def _score_frame(metrics: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        (name, metrics[f"{prefix}/rmse"], metrics[f"{prefix}/mae"], f"{metrics[f'{prefix}/coverage90']:.1%}")
        for prefix, name in ROWS.items()
        if f"{prefix}/rmse" in metrics
    ]
    return pd.DataFrame(rows, columns=["scores", "RMSE", "MAE", COVERAGE])


def _by_distance(comparison: Comparison) -> pd.DataFrame:
    return _errors(comparison.by_distance, "ahead", "back-test error")


def _errors(table: pd.DataFrame, names: str, heading: str) -> pd.DataFrame:
    shown = table[[names, *(name for name in HEADINGS if name in table)]].rename(columns=HEADINGS | {names: heading})
    return shown.assign(**{"In 90%": table.coverage90.map("{:.1%}".format)})
