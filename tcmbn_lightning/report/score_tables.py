"""The scores that end an event model's run, on the console and in its report."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd
from rich.console import Group

from streamkit.console import console_table
from streamkit.tables.times import DAYS
from tcmbn_lightning.evaluation.scoring import BASELINE_PREFIX

LABEL_SCORES = {"auc": "AUC", "f1": "F1", "hamming": "Hamming", "nll": "NLL", "recall_at_5": "Recall@5"}
LABEL_SCORES["predicted_f1"] = "Set F1"


def score_frames(model: str, metrics: Mapping[str, Any], split: str, time_unit: str) -> list[pd.DataFrame]:
    """For the labels and, where the model predicts it, for the time."""
    own, baseline = {model: f"{split}/"}, BASELINE_PREFIX[split]
    labels = _frame(f"{split} scores", LABEL_SCORES, own | {"Personal frequency": baseline}, metrics)
    if f"{split}/time_mae" not in metrics:
        return [labels]
    columns = {"time_mae": "MAE in days" if time_unit == DAYS else "MAE", "time_log_error": "Log error"}
    rows = own | {"Personal median": baseline, "Global median": f"{baseline}global_"}
    return [labels, _frame("time to the next", columns, rows, metrics)]


def console_scores(model: str, metrics: Mapping[str, Any], split: str, time_unit: str) -> Group:
    labels, *times = (console_table(own, ".4f") for own in score_frames(model, metrics, split, time_unit))
    return Group(labels, *(Group("", own) for own in times), *filter(None, [doubt(metrics, split)]))


def doubt(metrics: Mapping[str, Any], split: str) -> str:
    """What must stand beside scores that may be too good."""
    if not (count := metrics.get(f"{split}/events_maybe_learned")):
        return ""
    return (
        f"These scores may include events that the model was trained on: {count:,.0f} of those scored are no later "
        "than its training data, and could not be checked against it."
    )


def _frame(
    title: str, columns: Mapping[str, str], prefixes: Mapping[str, str], metrics: Mapping[str, Any]
) -> pd.DataFrame:
    rows = [[name, *(metrics.get(prefix + score, math.nan) for score in columns)] for name, prefix in prefixes.items()]
    return pd.DataFrame(rows, columns=[title, *columns.values()])
