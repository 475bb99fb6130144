"""The TCMBN paper's tables of predictions. Any other option, such as --trainer.max_epochs 5, goes to each fit."""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean

import pandas as pd

from streamkit.errors import UserError, require
from streamkit.report.pictures import picture
from streamkit.sweeps.jobs import Jobs, Outcome
from tcmbn_lightning.experiments.published import (
    MODELS,
    PAPERS_MODELS,
    SEE_NEXT_TIME,
    SETS,
    WITHOUT_KNOWLEDGE,
    published,
)
from tcmbn_lightning.experiments.result_table import ResultTable, Row
from tcmbn_lightning.experiments.sets import PaperSet, ceiling

SCORES = {"auc": "AUC", "f1": "F1", "hamming": "Hamming", "nll": "NLL"}
CLASSES = dict(zip("01234", ("G1C1", "G1C2", "G2C1", "G2C2", "G2C3"), strict=True))
LAMBDAS, TAKE_KNOWLEDGE = (0.001, 0.01, 0.1), ("TCMBN", "TCMBN, tuned", "RNN-CMBN", "Transformer-LG")
COMPONENTS = 4, 16, 32, 64, 128
DEFAULT_SETS = {
    "table2": ["pm", "hm"],
    "table4": ["synthea", "dunnhumby", "mimic3", "defi"],
    "table5": ["pm", "hm", "defi"],
    "figure2": ["pm", "hm"],
}


@dataclass(frozen=True)
class Cell:
    """A model on a data set. Of several values of λ, the one with the best mean validation AUC is reported."""

    data: PaperSet
    model: str
    lambdas: tuple[float | None, ...] = (None,)
    components: int | None = None

    def fits(self, weight: float | None, seeds: int, flags: Sequence[str]) -> dict[str, list[str]]:
        config = [f"--config=models/{MODELS[self.model]}"] if MODELS[self.model] else []
        settings = {"knowledge_weight": weight, "components": self.components}
        own = [f"--model.{name}={value}" for name, value in settings.items() if value is not None]
        as_in_paper = "--data.shared_clock=false", "--data.attributes=false"
        name, rest = " ".join([self.model, *own]), [*config, *as_in_paper, *flags, *own]
        return {
            f"{data.edition} {name} seed {seed}": [*chosen, *rest, f"--seed_everything={seed}"]
            for data, chosen in zip(self.data.replicates, self.data.flags(), strict=True)
            for seed in range(seeds)
        }

    def row(self, outcomes: dict[str, Outcome], seeds: int) -> Row:
        tried = {weight: [outcomes[name] for name in self.fits(weight, seeds, ())] for weight in self.lambdas}
        errors = [outcome.error for own in tried.values() for outcome in own if outcome.error]
        finished = {weight: [outcome for outcome in own if not outcome.error] for weight, own in tried.items()}
        best = max(finished, key=lambda weight: mean([own.metrics["val/auc"] or 0 for own in finished[weight]] or [-1]))
        notes = ["Sees the true next time."] * (self.model in SEE_NEXT_TIME)
        notes += [f"λ = {best:g}, chosen on validation."] * (len(tried) > 1) if best else []
        notes += [f"{len(errors)} of its fits failed: {errors[0]}"] if errors else []
        runs = list(map(_test_scores, finished[best]))
        return Row(SETS[self.data.name], self.model, runs, published(self.data.name, self.model), " ".join(notes))


def _test_scores(outcome: Outcome) -> dict[str, float]:
    labels = pd.read_csv(Path(str(outcome.run), "test_labels.csv"), dtype={"label": str})
    return dict(zip(labels.label, labels.auc, strict=True)) | {name: outcome.metrics[f"test/{name}"] for name in SCORES}


def cells_of(target: str, data: PaperSet, models: Sequence[str]) -> Iterator[Cell]:
    if target == "figure2":
        yield from (Cell(data, "TCMBN", components=components) for components in COMPONENTS)
        return
    for model in ["TCMBN"] if target == "table5" else models:
        yield Cell(data, model, LAMBDAS) if data.name == "defi" and model in TAKE_KNOWLEDGE else Cell(data, model)
    if target == "table5":
        yield Cell(data, "TCMBN", (0.0,))


def rows_of(target: str, data: PaperSet, cells: list[Cell], outcomes: dict[str, Outcome], seeds: int) -> list[Row]:
    if data.fault:
        return [Row(SETS[data.name], "", note=data.fault)]
    rows = [cell.row(outcomes, seeds) for cell in cells]
    if target == "figure2":
        return [replace(row, model=f"{k} components", published={}) for row, k in zip(rows, COMPONENTS, strict=True)]
    if target == "table5":
        return [rows[0], replace(rows[1], model="TCMBN, λ = 0", published=WITHOUT_KNOWLEDGE[data.name])]
    rows.sort(key=lambda row: [*PAPERS_MODELS, *MODELS].index(row.model))
    if target == "table2":
        rows.append(Row(SETS[data.name], "The generator", list(map(ceiling, data.replicates)), note="The ceiling."))
    return rows


def tables_of(target: str, rows: list[Row], editions: dict[str, str]) -> Iterator[ResultTable]:
    yield ResultTable(target, f"{target[:-1].title()} {target[-1]}", SCORES, rows, editions)
    if target == "table2":
        yield ResultTable("table3", "Table 3, the AUC of each class", CLASSES, rows, editions)


def draw_figure2(rows: list[Row], path: Path) -> None:
    with picture(path, 13, 3.2, path.with_suffix(".svg")) as figure:
        for axes, (score, heading) in zip(figure.subplots(1, len(SCORES)), SCORES.items(), strict=True):
            for data in dict.fromkeys(row.data for row in rows if row.runs):
                values = [row.measured(score) for row in rows if row.data == data]
                means, spreads = [own.mean() for own in values], [own.std() for own in values]
                axes.errorbar(list(map(str, COMPONENTS)), means, spreads, marker="o", capsize=3, label=data)
            axes.set(title=heading, xlabel="components")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right", frameon=False)


def reproduce(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("lightning reproduce", description=__doc__, allow_abbrev=False)
    parser.add_argument("target", choices=DEFAULT_SETS, help="table2 also gives Table 3")
    parser.add_argument("--sets", nargs="+", choices=SETS, help="only some of the table's")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--seeds", type=int, default=1, help="fits of each cell")
    parser.add_argument("--replicates", type=int, choices=range(1, 6), default=5, help="of PM and HM")
    parser.add_argument("--processes", type=int, help="fits at once; by default one a GPU, or else one a core")
    parser.add_argument("--no-download", action="store_true", help="leave out the sets that are missing")
    parser.add_argument("--output", type=Path, default=Path("runs/reproduce"), help="finished fits in it are reused")
    options, flags = parser.parse_known_args(arguments)
    target, names = options.target, options.sets or DEFAULT_SETS[options.target]
    require(options.seeds >= 1, "--seeds", options.seeds, "at least 1")
    require({*names} <= {*DEFAULT_SETS[target]}, "--sets", names, f"among {', '.join(DEFAULT_SETS[target])}")
    if any(flag.startswith("--data.") and not flag.startswith("--data.batch_size") for flag in flags):
        raise UserError("A table runs on each config's own data. Put your files in its folder under $TCMBN_DATA.")

    jobs = Jobs(options.output, options.processes)
    sets = [PaperSet.find(name, options.replicates, not options.no_download) for name in dict.fromkeys(names)]
    cells = [list(cells_of(target, data, list(dict.fromkeys(options.models)))) for data in sets]
    slowest_first = sorted((cell for own in cells for cell in own), key=lambda cell: list(MODELS).index(cell.model))
    fits = [cell.fits(weight, options.seeds, flags) for cell in slowest_first for weight in cell.lambdas]
    outcomes = jobs.run({name: fit for own in fits for name, fit in own.items()})

    by_set = zip(sets, cells, strict=True)
    rows = [row for data, own in by_set for row in rows_of(target, data, own, outcomes, options.seeds)]
    for table in tables_of(target, rows, {SETS[data.name]: data.describe() for data in sets}):
        print(f"\n{table.write(options.output)}")
    if target == "figure2":
        draw_figure2(rows, options.output / "figure2.png")
    print(f"Run: {options.output}")
    if failed := sum(bool(outcome.error) for outcome in outcomes.values()):
        raise UserError(
            f"{failed} of {len(outcomes)} fits failed, as the table notes. Running it again retries only those."
        )
