"""The page's parts, and the page."""

import base64
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jinja2
import pandas as pd

from streamkit.report.pictures import picture
from streamkit.storage.files import replacing

TEMPLATE = Path(__file__).with_name("report.html")
MEDIA = {".png": "image/png", ".svg": "image/svg+xml"}


class Verdict(NamedTuple):
    headline: str
    detail: str
    tone: Literal["better", "worse", "unclear"] = "unclear"


@dataclass
class Section:
    title: str
    text: str = ""
    lines: Sequence[str] = ()
    table: pd.DataFrame | None = None
    image: str = ""
    """From `embedded` or `drawn`."""


@dataclass
class Report:
    verdict: Verdict
    scores: pd.DataFrame
    sections: list[Section] = field(default_factory=list)
    lead: list[Section] = field(default_factory=list)
    """What stands before the account of the data."""

    def write(self, path: Path, title: str, data: Sequence[str], metrics: Mapping[str, Any]) -> None:
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        environment.filters["cell"] = _cell
        metrics = {name: own for name, own in metrics.items() if not isinstance(own, list)}
        figures = pd.DataFrame({"figure": list(metrics), "value": pd.Series(list(metrics.values()), dtype=object)})
        sections = [*self.lead, Section("The data", data[0], [line.strip() for line in data[1:]]), *self.sections]
        sections.append(Section("All figures", "As in metrics.json.", table=figures))
        page = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
        with replacing(path) as partial:
            text = page.render(title=title, report=self, sections=sections)
            partial.write_text(text, encoding="utf-8")


def embedded(path: Path) -> str:
    """A picture as an address. Shown by an img tag, even an SVG can run nothing."""
    return f"data:{MEDIA[path.suffix]};base64,{base64.b64encode(path.read_bytes()).decode()}" if path.exists() else ""


def drawn(draw: Callable[[Any], None], width: float, height: float) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with picture(path := Path(folder, "figure.svg"), width, height) as figure:
            draw(figure)
        return embedded(path)


def _cell(value: Any) -> str:
    if not isinstance(value, float):
        return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
    if not math.isfinite(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 10**4 else f"{value:.4f}" if abs(value) >= 0.001 else f"{value:.2g}"
