"""`lightning sweep`: a W&B sweep file run on this machine, with no account."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from streamkit.configs import find_config, read_yaml
from streamkit.errors import UserError, require
from streamkit.report.pictures import picture
from streamkit.runs.run_folder import dated
from streamkit.sweeps.jobs import Jobs
from streamkit.sweeps.sweep_file import SweepFile, flags_of
from streamkit.tables.write import write_csv

SHOWN_ROWS, MOST_LINES = 20, 8


def sweep(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        "lightning sweep", description="Any other option, and any later --config, goes to each fit.", allow_abbrev=False
    )
    parser.add_argument("-c", "--config", action="append", required=True, help="a W&B sweep file")
    parser.add_argument("--count", type=int, help="the most fits; by default the whole grid, or 20 random draws")
    parser.add_argument("--seed", type=int, default=0, help="of the random draws")
    parser.add_argument("--processes", type=int, help="fits at once; by default one a GPU, or else one a core")
    parser.add_argument("--output", type=Path, help="the sweep's folder; an earlier one is continued")
    parser.add_argument("--trainer.default_root_dir", dest="root", default="runs", help="where a new folder is made")
    options, flags = parser.parse_known_args(arguments)
    require(options.count is None or options.count >= 1, "--count", options.count, "at least 1")
    path = find_config(options.config[0])
    plan = SweepFile.read(path)
    for note in plan.notes:
        print(note)
    added = [*flags, *(f"--config={name}" for name in options.config[1:])]
    # The file's command turns W&B on, which here only the user's own options may do.
    if not any("wandb" in part.lower() for part in [*options.config[1:], *_logger_flags(flags)]):
        added.append("--trainer.logger=false")
    trials = {" ".join(flags_of(trial)): trial for trial in plan.trials(options.count, options.seed)}
    folder = options.output or dated(f"{path.stem}_sweep", options.root)
    fits = {name: plan.arguments(trial, added) for name, trial in trials.items()}
    try:
        jobs = Jobs(folder, options.processes)
        outcomes = jobs.run(fits, lambda own: plan.is_reached_by(own.metrics.get(plan.metric)))
    except SystemExit, KeyboardInterrupt:
        again = ["lightning", "sweep", *arguments, *["--output", folder.as_posix()] * (not options.output)]
        print(f"\nStopped. To go on: {shlex.join(again)}")
        raise
    if len(outcomes) < len(fits):
        print(f"{plan.metric} has reached its target of {plan.target}, so the other fits were not started.")
    rows = [
        trials[name] | {plan.metric: own.metrics.get(plan.metric), "run": str(own.run or ""), "error": own.error}
        for name, own in outcomes.items()
    ]
    _report(plan, rows, [outcome.idle_settings for outcome in outcomes.values() if outcome.run], folder)


def _logger_flags(flags: list[str]) -> list[str]:
    return [" ".join(flags[n : n + 2]) for n, flag in enumerate(flags) if flag.startswith("--trainer.logger")]


def _report(plan: SweepFile, rows: list[dict[str, Any]], idle: list[dict[str, str]], folder: Path) -> None:
    scored = [row for row in rows if row[plan.metric] is not None]
    scored.sort(key=lambda row: row[plan.metric], reverse=plan.maximize)
    unscored = [row for row in rows if row[plan.metric] is None]
    write_csv(folder / "ranking.csv", [{"rank": n, **row} for n, row in enumerate(scored, 1)] + unscored)
    if not scored:
        raise UserError(f"No fit gave {plan.metric}. {rows[0]['error'] or 'A run lists its figures in metrics.json.'}")
    best = read_yaml(Path(scored[0]["run"], "config.yaml"))
    del best["report"], best["trainer"]["default_root_dir"]
    (folder / "best.yaml").write_text(yaml.safe_dump(best, sort_keys=False), encoding="utf-8")
    table = pd.DataFrame(scored, range(1, len(scored) + 1))[[*plan.parameters, plan.metric]]
    tied = int((table[plan.metric] == table[plan.metric].iloc[0]).sum())
    _plot(table, plan.metric, folder / "sweep.png", without_effect := _without_effect(table, plan.metric, idle), tied)
    print("", table.head(SHOWN_ROWS).to_string(), *[f"{len(unscored)} fits gave no score."] * bool(unscored), sep="\n")
    print("", *(f"{name} has no effect here: {why}." for name, why in without_effect.items()), sep="\n")
    first = "Best" if tied == 1 else f"No one fit is best, as {tied} tie. The first"
    print(f"{first}: {scored[0]['run']}\nIts config: {folder / 'best.yaml'}\nRun: {folder}")


def _without_effect(table: pd.DataFrame, metric: str, idle: list[dict[str, str]]) -> dict[str, str]:
    """The settings that every fit's model calls idle, or that never moved the score where they alone differed."""
    cells, found = table.drop(columns=metric).map(str), {}
    for name in cells.columns[cells.nunique() > 1]:
        alike = table[metric].groupby([cells[other] for other in cells if other != name] or (lambda _: 0))
        if all(own := [settings.get(re.sub(r"^model(\.init_args)?\.", "", name)) for settings in idle]):
            found[name] = str(own[0])
        elif alike.size().max() > 1 and alike.nunique().max() == 1:
            found[name] = f"fits that differ only in it have the same {metric}"
    return found


def _plot(table: pd.DataFrame, metric: str, path: Path, without_effect: dict[str, str], tied: int) -> None:
    """The metric against each setting. With two settings, a line joins the fits that share the other's value."""
    settings = [name for name in table if name != metric]
    cells = table[settings].map(str)
    with picture(path, 4.5 * len(settings), 3.8) as figure:
        for axes, name in zip(figure.subplots(1, len(settings), sharey=True, squeeze=False)[0], settings, strict=True):
            numeric = pd.api.types.is_numeric_dtype(table[name])
            order = table[name].sort_values().index if numeric else cells[name].sort_values().index
            x = table[name] if numeric and cells[name].nunique() > MOST_LINES else cells[name]
            axes.plot(x[order], table[metric][order], "o", color="#888888")
            others = [other for other in settings if other != name]
            if len(others) == 1 and cells[others[0]].nunique() <= MOST_LINES:
                for value, own in cells.loc[order].groupby(others[0], sort=False):
                    axes.plot(x[own.index], table[metric][own.index], "o-", label=f" {value}")
                axes.legend(title=others[0], frameon=False)
            if name not in without_effect and tied < max(len(table), 2):
                axes.plot(x.iloc[:tied], table[metric].iloc[:tied], "k*", markersize=14)
            axes.set(xlabel=name + " (no effect)" * (name in without_effect), ylabel=metric)
            axes.label_outer()
