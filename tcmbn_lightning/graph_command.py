"""`lightning graph`."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch.utilities import rank_zero_only

from streamkit.cli.lightning_cli import StreamCLI
from streamkit.console import left_out_lines, with_details
from streamkit.errors import UserError
from streamkit.tables.overwriting import require_apart
from tcmbn_lightning.datamodules.events_data import EventsData
from tcmbn_lightning.graphs.binary import binary_graph
from tcmbn_lightning.graphs.files import save_graphs
from tcmbn_lightning.graphs.label_graph import LabelGraph, Scale, Sparsity
from tcmbn_lightning.graphs.pooling import DEFAULT_LABELS, Selection, model_graphs
from tcmbn_lightning.task import EventTask

SELECTION: dict[str, dict[str, Any]] = {
    "positions": {"type": int | list[int], "default": [], "help": "A graph for each: 1 is after each first event."},
    "since": {"type": str, "help": "Only events from this date or time on."},
    "before": {"type": str, "help": "Only events before this date or time."},
    "entity": {"type": str, "help": "Only this entity's events. Alone, it means its last."},
    "max_labels": {"type": int, "default": DEFAULT_LABELS, "help": "Only so many, the most frequent in training."},
}
SPARSITY: dict[str, dict[str, Any]] = {
    "gamma": {"type": float, "help": "LSSA's penalty. Given, all that it leaves is drawn, as in the paper."},
    "edges": {"type": int, "help": "By default one and a half a label, up to 120."},
    "scale": {"choices": Scale.__args__, "help": "What LSSA gets with --gamma; by default the covariance."},  # type: ignore[attr-defined]
}
BOTH: dict[str, dict[str, Any]] = {
    "output": {"type": str, "default": "graphs", "help": "The folder to write to."},
    "binary": {"type": str, "help": "In place of a checkpoint: a table with a yes-or-no column for each label."},
}
# The graphs, notes for the console, the folder to write to, and where the data lies.
Drawn = tuple[list[LabelGraph], list[str], str, list[str | Path | None]]


@rank_zero_only
def graph(arguments: Sequence[str]) -> None:
    is_binary = any(argument.partition("=")[0] == "--binary" for argument in arguments)
    graphs, notes, output, sources = (_of_table if is_binary else _of_checkpoint)(arguments)
    for own in graphs:
        require_apart(Path(output, f"{own.file_stem}.csv"), sources)
    pictures = save_graphs(graphs, output)
    lines = [f"{picture}: {own.summary}" for picture, own in zip(pictures, graphs, strict=True)]
    print(*notes, *lines, "Beside each picture are its SVG, its edge list and its GraphML.", sep="\n")


def _of_table(arguments: Sequence[str]) -> Drawn:
    parser = argparse.ArgumentParser("lightning graph --binary")
    for name, settings in (SPARSITY | BOTH | {"components": {"type": int, "help": "Of the mixture."}}).items():
        parser.add_argument(f"--{name}", **settings)
    for name in ("encoding", "sheet", "columns"):
        parser.add_argument(f"--data.{name}", dest=name, help="As for `lightning fit`.")
    options = vars(parser.parse_args(arguments))
    output, table = options.pop("output"), Path(options.pop("binary"))
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        found = binary_graph(table, **options)
    return [found], [str(note.message) for note in notes], output, [table]


def _of_checkpoint(arguments: Sequence[str]) -> Drawn:
    cli = StreamCLI("graph", arguments, SELECTION | SPARSITY | BOTH)
    model, data, task = cli.model, cli.datamodule, cli.model.task
    if not isinstance(task, EventTask) or not isinstance(data, EventsData):
        raise UserError(f"{cli.config.ckpt_path} holds a {type(model).__name__}. Graphs need a model of events.")
    selection = Selection(**{name: cli.config.get(name) for name in SELECTION})
    sparsity = Sparsity(**{name: cli.config.get(name) for name in SPARSITY})
    histories = task.histories(checkpoint := cli.take_checkpoint())
    graphs = model_graphs(task.model, histories.events, histories.window, selection, sparsity)
    left_out = dict(histories.left_out)
    if rare := len(task.model.schema.labels) - len(graphs[0].labels):
        left_out["of the rarest labels (--max_labels)"] = rare
    notes = with_details(f"Data: {histories.edition}", *left_out_lines(left_out))
    return graphs, notes, cli.config.output, data.paths(checkpoint)
