"""The scores that end an event model's run on the console."""

import math
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table

from streamkit.times import DAYS
from tcmbn_lightning.callbacks.scoring import BASELINE_PREFIX

LABEL_SCORES = {"auc": "AUC", "f1": "F1", "hamming": "Hamming", "nll": "NLL", "recall_at_5": "Recall@5"}


def score_tables(model: str, metrics: Mapping[str, Any], split: str, time_unit: str) -> Group:
    own, baseline = {model: f"{split}/"}, BASELINE_PREFIX[split]
    labels = _table(f"{split} scores", LABEL_SCORES, own | {"Personal frequency": baseline}, metrics)
    if f"{split}/time_mae" not in metrics:
        return Group(labels)
    columns = {"time_mae": "MAE in days" if time_unit == DAYS else "MAE", "time_log_error": "Log error"}
    rows = own | {"Personal median": baseline, "Global median": f"{baseline}global_"}
    return Group(labels, "", _table("time to the next", columns, rows, metrics))


def _table(title: str, columns: Mapping[str, str], prefixes: Mapping[str, str], metrics: Mapping[str, Any]) -> Table:
    table = Table(title, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in columns.values():
        table.add_column(heading, justify="right")
    for name, prefix in prefixes.items():
        table.add_row(name, *(f"{metrics.get(prefix + score, math.nan):.4f}".replace("nan", "-") for score in columns))
    return table
