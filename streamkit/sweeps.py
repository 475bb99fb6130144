"""`lightning sweep`: a W&B sweep file run on this machine, with no account."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from streamkit.configs import find_config
from streamkit.errors import UserError, require
from streamkit.jobs import Jobs
from streamkit.pictures import picture
from streamkit.run_folder import dated
from streamkit.spreadsheets import write_csv
from streamkit.sweep_file import SweepFile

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
    if plan.method == "bayes":
        print("Bayesian search needs W&B's server, so these settings are drawn at random.")
    # The file's command turns W&B on, which here only the user's own options may do.
    common = [*plan.fit_arguments, *flags, *(f"--config={name}" for name in options.config[1:])]
    if not any("wandb" in part.lower() for part in [*options.config[1:], *_logger_flags(flags)]):
        common.append("--trainer.logger=false")
    trials = {_flags(trial): trial for trial in plan.trials(options.count, options.seed)}
    folder = options.output or dated(f"{path.stem}_sweep", options.root)
    outcomes = Jobs(folder, options.processes).run({" ".join(own): [*common, *own] for own in trials})
    rows = [
        trial | {plan.metric: outcome.metrics.get(plan.metric), "run": str(outcome.run or ""), "error": outcome.error}
        for trial, outcome in zip(trials.values(), outcomes.values(), strict=True)
    ]
    _report(plan, rows, folder)


def _flags(trial: dict[str, Any]) -> tuple[str, ...]:
    """As W&B's agent spells them, but for a null, which it would spell None."""
    return tuple(f"--{name}={'null' if value is None else value}" for name, value in trial.items())


def _logger_flags(flags: list[str]) -> list[str]:
    return [" ".join(flags[n : n + 2]) for n, flag in enumerate(flags) if flag.startswith("--trainer.logger")]


def _report(plan: SweepFile, rows: list[dict[str, Any]], folder: Path) -> None:
    scored = sorted(
        (row for row in rows if row[plan.metric] is not None), key=lambda row: row[plan.metric], reverse=plan.maximize
    )
    unscored = [row for row in rows if row[plan.metric] is None]
    write_csv(folder / "ranking.csv", [{"rank": n, **row} for n, row in enumerate(scored, 1)] + unscored)
    if not scored:
        raise UserError(f"No fit gave {plan.metric}. {rows[0]['error'] or 'A run lists its figures in metrics.json.'}")
    best = yaml.safe_load(Path(scored[0]["run"], "config.yaml").read_text(encoding="utf-8"))
    del best["report"], best["trainer"]["default_root_dir"]
    (folder / "best.yaml").write_text(yaml.safe_dump(best, sort_keys=False), encoding="utf-8")
    table = pd.DataFrame(scored, range(1, len(scored) + 1))[[*plan.parameters, plan.metric]]
    _plot(table, plan.metric, folder / "sweep.png")
    print("", table.head(SHOWN_ROWS).to_string(), *[f"{len(unscored)} fits gave no score."] * bool(unscored), sep="\n")
    print(f"\nBest: {scored[0]['run']}\nIts config: {folder / 'best.yaml'}\nRun: {folder}")


def _plot(table: pd.DataFrame, metric: str, path: Path) -> None:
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
            axes.plot(x.iloc[:1], table[metric].iloc[:1], "k*", markersize=14)
            axes.set(xlabel=name, ylabel=metric)
            axes.label_outer()
