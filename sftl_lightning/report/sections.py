"""The verdict, and the sections below it."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from sftl_lightning.report.last_value import Comparison
from streamkit.report.page import Report, Section, Verdict, embedded
from streamkit.runs.run_folder import RunFolder

ROWS = {"online": "Before learning each entry", "val": "Validation entries", "test": "Test entries"}
SHOWN_ANOMALIES = 25


def score_frame(metrics: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        (name, metrics[f"{prefix}/rmse"], metrics[f"{prefix}/mae"], f"{metrics[f'{prefix}/coverage90']:.1%}")
        for prefix, name in ROWS.items()
        if f"{prefix}/rmse" in metrics
    ]
    return pd.DataFrame(rows, columns=["scores", "RMSE", "MAE", "In 90% interval"])


def tensor_report(run: RunFolder, metrics: Mapping[str, Any], comparison: Comparison | None) -> Report:
    pictures = {"The error and the coverage along the stream": "online.png", "Trajectories": "trajectories.png"}
    sections = [Section(title, image=image) for title, file in pictures.items() if (image := embedded(run.path / file))]
    if anomalies := run.tables.get("anomalies"):
        table = pd.DataFrame(anomalies[:SHOWN_ANOMALIES])
        text = "An anomaly is an entry's distance from its forecast, in standard deviations."
        sections.append(Section("The largest anomalies", text, table=table))
    return Report(_verdict(comparison), score_frame(metrics), sections)


def _verdict(found: Comparison | None) -> Verdict:
    if not found:
        return Verdict(
            "SFTL's scores",
            "This run has too few entries whose series had a known and different value before, to set its "
            "forecasts beside repeating that.",
        )
    detail = (
        f"On the last {found.entries:,} entries whose series had a value before, each forecast before it was "
        f"learned, its RMSE is {found.rmse:.4g}, "
        f"against {found.baseline_rmse:.4g} from repeating each series' last value: "
        f"{found.rmse / found.baseline_rmse:.2f} times as much, with a 95% interval of {found.low:.2f} to "
        f"{found.high:.2f} from resampling {found.resampled}. "
        "Any tuning used the stream's start, which in a short stream includes these entries."
    )
    if found.high < 1:
        return Verdict("SFTL forecasts better than repeating the last value", detail, "better")
    if found.low > 1:
        return Verdict("SFTL forecasts worse than repeating the last value", detail, "worse")
    return Verdict("SFTL's forecasts cannot be told apart from repeating the last value", detail)
