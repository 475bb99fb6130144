"""Measured scores beside published ones, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from streamkit.tables.write import write_csv

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"λ": r"$\lambda$", "<": "$<$", ">": "$>$", "|": "$|$", **{sign: f"\\{sign}" for sign in "&%$#_{}"}}


@dataclass
class Row:
    data: str
    model: str
    runs: list[dict[str, float]] = field(default_factory=list)
    """The test scores of each seed and replicate."""
    published: Mapping[str, float] = field(default_factory=dict)
    note: str = ""

    def measured(self, score: str) -> pd.Series:
        return pd.Series([run.get(score) for run in self.runs], dtype=float).dropna()

    def cell(self, score: str) -> str:
        values = self.measured(score)
        ours = f"{values.mean():.3f}" * bool(len(values)) + f" ± {values.std():.3f}" * (len(values) > 1)
        return f"{ours} ({self.published[score]:.3f})".strip() if score in self.published and self.runs else ours


@dataclass
class ResultTable:
    name: str
    title: str
    scores: Mapping[str, str]
    """Each one's heading."""
    rows: list[Row]
    editions: Mapping[str, str]
    """By the rows' `data`."""

    def write(self, folder: Path) -> str:
        """Returns the Markdown."""
        spread = " ± is the standard deviation over runs." * any(len(row.runs) > 1 for row in self.rows)
        caption = f"{self.title}. Test scores, with the paper's in brackets.{spread}"
        shown = {row.data for row in self.rows if row.model}
        editions = [f"{data}: {edition}." for data, edition in self.editions.items() if data in shown]
        header = ["Data", "Model", *self.scores.values(), "Note"]
        body = [[row.data, row.model, *map(row.cell, self.scores), row.note] for row in self.rows]
        grid = [f"| {' | '.join(map(_markdown, cells))} |" for cells in (header, ["---"] * len(header), *body)]
        markdown = "\n".join([caption, "", *grid, "", *(f"- {_markdown(line)}" for line in editions), ""])
        lines = [" & ".join(map(_latex, cells)) + r" \\" for cells in (header, *body)]
        latex = [
            r"\begin{table}\small",
            rf"\caption{{{_latex(' '.join([caption, *editions]))}}}",
            rf"\begin{{tabular}}{{{'l' * (len(header) - 1)}p{{4cm}}}}",
            *(r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        (folder / f"{self.name}.md").write_text(markdown, encoding="utf-8")
        (folder / f"{self.name}.tex").write_text("\n".join([*latex, ""]), encoding="utf-8")
        write_csv(folder / f"{self.name}.csv", map(self._record, self.rows))
        return markdown

    def _record(self, row: Row) -> dict[str, object]:
        record = {"data": row.data, "edition": self.editions[row.data], "model": row.model, "runs": len(row.runs)}
        for score, heading in self.scores.items():
            values = row.measured(score)
            figures = {"": values.mean(), "_std": values.std(), "_published": row.published.get(score)}
            record |= {heading.lower() + kind: None if pd.isna(own) else round(own, 6) for kind, own in figures.items()}
        return record | {"note": row.note}


def _markdown(text: str) -> str:
    return re.sub(r"[|<\\\[]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in text)
