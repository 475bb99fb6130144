"""A graph over named labels, whose edges are partial correlations, and its files."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from streamkit.errors import UserError, require
from streamkit.files import replacing
from streamkit.spreadsheets import write_table
from tcmbn_lightning.graphs.admm import Matrix
from tcmbn_lightning.graphs.lssa import Solution, check_choice, lssa

Scale = Literal["covariance", "correlation"]
MOST_LABELS = 1000
# Below this, a label's correlations rest on almost no events.
SMALLEST_VARIANCE = 1e-4
EDGE_COLUMNS = pa.schema({"source": pa.string(), "target": pa.string(), "partial_correlation": pa.float32()})
NOT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f]")


class Moments(NamedTuple):
    """Of some labels, over so many events."""

    labels: list[str]
    groups: list[str | None]
    probabilities: Matrix
    covariance: Matrix
    events: int


@dataclass(frozen=True)
class Sparsity:
    """How a covariance becomes a graph.

    Args:
        gamma: LSSA's penalty. Left open, it is chosen to give `edges`.
        edges: By default one and a half a label, up to 120.
        scale: Whether LSSA gets the covariance, as in the paper, or the correlation. Left open, it is the covariance
            where gamma is given.
    """

    gamma: float | None = None
    edges: int | None = None
    scale: Scale | None = None

    def __post_init__(self) -> None:
        check_choice(self.gamma, self.edges)
        require(self.scale in (None, "covariance", "correlation"), "scale", self.scale, "covariance or correlation")

    def graph(self, title: str, moments: Moments) -> "LabelGraph":
        scale: Scale = self.scale or ("correlation" if self.gamma is None else "covariance")
        matrix = moments.covariance if scale == "covariance" else correlation_of(moments.covariance)
        return LabelGraph(title, moments, scale, lssa(matrix, self.gamma, self.edges))


@dataclass(frozen=True)
class LabelGraph:
    title: str
    moments: Moments
    scale: Scale
    solution: Solution

    @property
    def labels(self) -> list[str]:
        return self.moments.labels

    @property
    def edges(self) -> pd.DataFrame:
        """`source`, `target` and `partial_correlation`, the strongest first."""
        strengths, names = self.solution.partial_correlations, pd.array(self.labels, "string")
        sources, targets = np.nonzero(np.triu(strengths, 1))
        rows = {"source": names[sources], "target": names[targets], "partial_correlation": strengths[sources, targets]}
        return pd.DataFrame(rows).sort_values("partial_correlation", key=lambda w: -w.abs(), ignore_index=True)

    @property
    def summary(self) -> str:
        solution, events = self.solution, self.moments.events
        return (
            f"{solution.edges:,} edge{'s' * (solution.edges != 1)} at γ = {solution.gamma:.3g} on the {self.scale}, "
            f"from {events:,} event{'s' * (events != 1)}{', not converged' * (not solution.converged)}"
        )

    def to_networkx(self) -> Any:
        """Nodes have a `probability` and a `group`; edges a signed `partial_correlation`, and its size as `weight`."""
        import networkx

        moments, solution = self.moments, self.solution
        graph = networkx.Graph(title=self.title, scale=self.scale, events=moments.events)
        graph.graph |= {"gamma": solution.gamma, "gap": solution.gap, "converged": solution.converged}
        for label, group, probability in zip(self.labels, moments.groups, moments.probabilities, strict=True):
            graph.add_node(label, probability=float(probability), group=group or "")
        for source, target, strength in self.edges.itertuples(index=False):
            graph.add_edge(source, target, partial_correlation=strength, weight=abs(strength))
        return graph

    def __repr__(self) -> str:
        return f"<LabelGraph {self.title!r}: {self.summary}>"


def correlation_of(covariance: Matrix) -> Matrix:
    """Those of the rarest labels are shrunk towards 0."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), SMALLEST_VARIANCE))
    return np.where(np.eye(len(covariance), dtype=bool), 1, covariance / np.outer(deviations, deviations))


def save_graphs(graphs: Sequence[LabelGraph], folder: str | os.PathLike) -> list[Path]:
    """Each as PNG, SVG, an edge list and GraphML, named by its title, in one layout. Returns the PNGs."""
    import networkx

    from tcmbn_lightning.graphs.drawing import Layout, draw

    require(len({tuple(graph.labels) for graph in graphs}) == 1, "graphs", graphs, "some graphs of the same labels")
    layout, pictures = Layout.of(graphs), []
    for graph in graphs:
        stem = re.sub(r"\W+", "-", graph.title.lower()).strip("-")[:60]
        names = (Path(folder, f"{stem}{f'_{n}' * (n > 1)}.png") for n in range(1, len(graphs) + 1))
        pictures.append(path := next(name for name in names if name not in pictures))
        edges = pa.Table.from_pandas(graph.edges).cast(EDGE_COLUMNS)
        write_table(path.with_suffix(".csv"), EDGE_COLUMNS, edges.to_batches())
        try:
            draw([graph], layout, path, path.with_suffix(".svg"))
            with replacing(path.with_suffix(".graphml")) as partial:
                xml = "\n".join(networkx.generate_graphml(graph.to_networkx()))
                partial.write_text(NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], xml), encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write in {folder}: {error.strerror}. Choose another --output.") from error
    return pictures
