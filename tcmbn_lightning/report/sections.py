"""What ends an event model's run: its scores on the console, and the report's verdict and sections."""

import math
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Group
from threadpoolctl import threadpool_limits

from streamkit.console import console_table
from streamkit.errors import UserError
from streamkit.report.page import Report, Section, Verdict, drawn, embedded
from streamkit.runs.run_folder import RunFolder
from streamkit.tables.splits import Split
from streamkit.tables.times import DAYS
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.evaluation.scoring import BASELINE_PREFIX
from tcmbn_lightning.graphs.label_graph import Sparsity
from tcmbn_lightning.graphs.pooling import Selection, model_graphs
from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.report.comparison import Predictions, gain_interval, sample_predictions

SPLIT_WORDS = {"val": "validation", "test": "test"}
LABEL_COLUMNS = {"auc": "AUC", "baseline_auc": "counting's AUC", "f1": "F1", "baseline_f1": "counting's F1"}
CALIBRATION_EDGES = np.array([0, 0.02, 0.05, *np.arange(1, 11) / 10])
FEWEST_IN_BIN, GRAPH_CELLS = 20, 2**19
LABEL_SCORES = {"auc": "AUC", "f1": "F1", "hamming": "Hamming", "nll": "NLL", "recall_at_5": "Recall@5"}
LABEL_SCORES["predicted_f1"] = "Set F1"


def event_report(model: EventModel, data: EventsData, run: RunFolder, metrics: Mapping[str, Any], split: str) -> Report:
    with threadpool_limits(1):
        predictions = sample_predictions(model.eval(), data, Split[split.upper()])
        graph = [_graph(model, data)] if model.has_graph else []
    name = type(model).__name__
    scores, *times = score_frames(name, metrics, split, model.schema.time_unit)
    sections = [Section("Time to the next event", "The error of the predicted median.", table=own) for own in times]
    if len(history := pd.DataFrame(run.history)) > 1:
        curves = drawn(partial(_draw_history, history, metrics), 10, 2.8)
        sections.append(Section("Learning curves", "Scores are those of the validation split.", image=curves))
    if rows := run.tables.get(f"{split}_labels"):
        labels = pd.DataFrame(rows).astype(dict.fromkeys(LABEL_COLUMNS, float)).dropna(axis=1, how="all")
        labels = labels.sort_values("support", ascending=False, kind="stable").rename(columns=LABEL_COLUMNS)
        sections.append(Section("By label", "Support is how many events held it. A heading sorts.", table=labels))
    calibration = drawn(partial(_draw_calibration, predictions, name), 5, 4.2)
    sections.append(Section("Calibration", "On the diagonal, labels come as often as predicted.", image=calibration))
    return Report(_verdict(model, predictions, metrics, split), scores, sections + graph)


def _verdict(model: EventModel, predictions: Predictions, metrics: Mapping[str, Any], split: str) -> Verdict:
    name, words = type(model).__name__, SPLIT_WORDS[split]
    auc, f1 = (metrics.get(f"{split}/{score}", math.nan) for score in ("auc", "f1"))
    its_auc, its_f1 = (metrics.get(BASELINE_PREFIX[split] + score, math.nan) for score in ("auc", "f1"))
    if math.isnan(auc):
        return Verdict("Too little data to tell", f"No label is both present and absent in the {words} split.")
    low, high, units = gain_interval(predictions, auc - its_auc)
    detail = (
        f"Its {words} AUC is {auc:.4f}, against {its_auc:.4f} from counting what each entity did before: "
        f"{auc - its_auc:+.4f}, with a 95% interval of {low:+.4f} to {high:+.4f} from resampling {units}."
    )
    detail += f" Its F1 is {f1:.4f}, against {its_f1:.4f}." * (not math.isnan(f1))
    detail += f" {doubt(metrics, split)}".rstrip()
    detail += " Validation also chose the model, so this flatters it." * (split == "val")
    detail += " It saw the true time of each event that it predicted." * model.sees_next_time
    if low > 0:
        return Verdict(f"{name} ranks the next event's labels better than counting", detail, "better")
    if high < 0:
        return Verdict(f"{name} ranks the next event's labels worse than counting", detail, "worse")
    return Verdict(f"{name} cannot be told apart from counting", detail)


def _graph(model: EventModel, data: EventsData) -> Section:
    from tcmbn_lightning.graphs.drawing import Layout, draw

    title, most_events = "Which labels go together", GRAPH_CELLS // len(data.schema.labels)
    try:
        graphs = model_graphs(model, data.events, data.window, Selection(), Sparsity(), most_events)
    except UserError as error:
        return Section(title, str(error))
    with tempfile.TemporaryDirectory() as folder:
        draw(graphs, Layout.of(graphs), path := Path(folder, "graph.svg"))
        text = "Partial correlations within one event, given the entity's history."
        return Section(title, text, image=embedded(path))


def _draw_history(history: pd.DataFrame, metrics: Mapping[str, Any], figure: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    titles = {"train/loss": "Training loss an event", "val/auc": "AUC", "val/f1": "F1"}
    for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        if name in history:
            axes.plot(*history[["epoch", name]].dropna().to_numpy().T, ".-")
        if baseline := metrics.get(name.replace("val/", BASELINE_PREFIX["val"]) if "val/" in name else ""):
            axes.axhline(baseline, color="C1", linestyle="--", label="counting")
        if best := metrics.get("fit/best_epoch"):
            axes.axvline(best, color="grey", linestyle=":", label="the epoch kept")
        axes.set(title=title, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)


def _draw_calibration(predictions: Predictions, name: str, figure: Any) -> None:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":")
    for label, probabilities in {name: predictions.model, "counting": predictions.baseline}.items():
        bins = np.digitize(probabilities.ravel(), CALIBRATION_EDGES[1:-1])
        weights = None, probabilities.ravel(), predictions.targets.ravel()
        counts, expected, came = (np.bincount(bins, own) for own in weights)
        shown = counts >= FEWEST_IN_BIN
        axes.plot(expected[shown] / counts[shown], came[shown] / counts[shown], "o-", label=label)
    axes.set(xlabel="predicted probability", ylabel="share that came")
    axes.legend(frameon=False)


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
