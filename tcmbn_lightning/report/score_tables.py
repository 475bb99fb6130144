"""The tables of scores that end a run on the console, and stand in its report."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Group

from streamkit.console import console_table
from streamkit.tables.times import DAYS
from tcmbn_lightning.data.schema import Schema
from tcmbn_lightning.evaluation.comparison import AS_BEFORE, CAME, MODEL, Comparison
from tcmbn_lightning.evaluation.rivals import RIVALS
from tcmbn_lightning.evaluation.scoring import BASELINE_PREFIX

LABEL_SCORES = {"auc": "AUC", "f1": "F1", "hamming": "Hamming", "nll": "NLL", "recall_at_5": "Recall@5"}
LABEL_SCORES["predicted_f1"] = "Set F1"
COMPARED = {
    "recall_at_10": "Recall@10",
    "new_recall_at_10": "New",
    "repeat_recall_at_10": "Repeat",
    "log_loss": "Log loss",
}
ACTIVE = {"active_auc": "AUC", "active_log_loss": "Log loss"}


def compared_frames(model: str, metrics: Mapping[str, Any], split: str, found: Comparison) -> list[pd.DataFrame]:
    """Beside the rivals: for the labels and, with a horizon, for who is active."""
    rows = {name: f"compared/{key}/" for key, name in ({MODEL: model} | RIVALS).items()}
    whose = f"{split}, {len(found.entities):,} sampled" if found.share < 1 else split
    frames = [_frame(f"labels ({whose})", COMPARED | {"auc": "AUC"}, rows, metrics)]
    if "active_auc" in found.scores[MODEL]:
        counts = [round(own["active_expected"] * len(found.came)) for own in found.scores.values()]
        frames.append(_frame("any event", ACTIVE, rows, metrics).assign(Expected=counts, Came=int(found.came.sum())))
    return frames


def amount_frames(model: str, found: Comparison) -> list[pd.DataFrame]:
    before = "As the span before" if "active_auc" in found.scores[MODEL] else "As the last event"
    rows = [
        [name, *found.amount_errors[key].values(), *(float(np.nansum(found.amounts[own])) for own in (key, CAME))]
        for key, name in {MODEL: model, AS_BEFORE: before}.items()
        if found.amounts
    ]
    return [pd.DataFrame(rows, columns=["amounts", "RMSE by label", "By entity", "Expected", "Came"])] * bool(rows)


def score_frames(model: str, metrics: Mapping[str, Any], split: str, schema: Schema) -> list[pd.DataFrame]:
    """For the labels and, where the model predicts it, for the time."""
    own, baseline = {model: f"{split}/"}, BASELINE_PREFIX[split]
    labels = _frame(
        f"{split} scores",
        LABEL_SCORES,
        own | {"Own rate" if schema.horizon else "Personal frequency": baseline},
        metrics,
    )
    if f"{split}/time_mae" not in metrics:
        return [labels]
    columns = {"time_mae": "MAE in days" if schema.time_unit == DAYS else "MAE", "time_log_error": "Log error"}
    rows = own | {"Personal median": baseline, "Global median": f"{baseline}global_"}
    return [labels, _frame("time to the next", columns, rows, metrics)]


def console_scores(
    model: str, metrics: Mapping[str, Any], split: str, schema: Schema, found: Comparison | None
) -> Group:
    frames = [] if schema.horizon and found else score_frames(model, metrics, split, schema)
    frames += compared_frames(model, metrics, split, found) if found else []
    first, *others = (console_table(own, ".4f") for own in frames)
    others += [console_table(own, ",.6g") for own in (amount_frames(model, found) if found else [])]
    return Group(first, *(Group("", own) for own in others), *filter(None, [doubt(metrics, split)]))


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
