"""A graph over named labels, whose edges are partial correlations."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from streamkit.errors import require
from streamkit.storage.cache import digest
from tcmbn_lightning.graphs.admm import Matrix
from tcmbn_lightning.graphs.lssa import MOST_DEFAULT_EDGES, Solution, check_choice, default_edges, lssa

Scale = Literal["covariance", "correlation"]
MOST_LABELS = 1000
# Below this, a label's correlations rest on almost no events.
SMALLEST_VARIANCE = 1e-4
# The shrinkage keeps two identical labels' edge, whose gradient it is, above the penalty.
SHRINKAGE, SMALL_GAMMA = 0.05, 0.005
WEAKEST, ROUNDING = 0.01, 1e-9
LONGEST_STEM, PLAIN_WORDS = 60, re.compile(r"\w+ \w+([-.]\w+)*")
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

    At a large γ, LSSA drops the links of labels that nearly always come together, since their matrix is near singular.
    So by default γ is small, and the strongest partial correlations are kept.

    Args:
        gamma: LSSA's penalty. Given, every entry that it leaves is an edge, as in the paper.
        edges: By default one and a half a label, up to 120.
        scale: What LSSA gets with `gamma`: by default the covariance. Given alone, γ is chosen to leave `edges`.
    """

    gamma: float | None = None
    edges: int | None = None
    scale: Scale | None = None

    def __post_init__(self) -> None:
        check_choice(self.gamma, self.edges)
        require(self.scale in (None, "covariance", "correlation"), "scale", self.scale, "covariance or correlation")

    def graph(self, title: str, moments: Moments, noise: float = 0) -> LabelGraph:
        """Where the `noise` in a partial correlation is known, the defaults keep all above it, up to 120."""
        correlation = correlation_of(moments.covariance)
        if self.gamma is not None or self.scale:
            solution = lssa(correlation if self.scale == "correlation" else moments.covariance, self.gamma, self.edges)
            return LabelGraph.of(title, moments, self.scale or "covariance", solution)
        shrunk = (1 - SHRINKAGE) * correlation + SHRINKAGE * np.eye(len(correlation))
        solution = lssa(shrunk, SMALL_GAMMA)
        solution = lssa(shrunk, 0) if solution.edges < (self.edges or 0) else solution
        strengths = np.triu(solution.partial_correlations, 1)
        most = MOST_DEFAULT_EDGES if noise else default_edges(len(shrunk))
        wanted = most if self.edges is None else self.edges
        strengths.flat[np.argsort(-np.abs(strengths), axis=None, kind="stable")[wanted:]] = 0
        strengths[np.abs(strengths) < (max(noise, WEAKEST) if self.edges is None else ROUNDING)] = 0
        return LabelGraph(title, moments, "correlation", solution, strengths + strengths.T)


@dataclass(frozen=True)
class LabelGraph:
    title: str
    moments: Moments
    scale: Scale
    solution: Solution
    strengths: Matrix
    """[labels, labels]: the edges' partial correlations, and 0 elsewhere."""

    @classmethod
    def of(cls, title: str, moments: Moments, scale: Scale, solution: Solution) -> LabelGraph:
        """With all the solution's edges."""
        return cls(title, moments, scale, solution, solution.partial_correlations - np.eye(len(moments.labels)))

    @property
    def labels(self) -> list[str]:
        return self.moments.labels

    @property
    def edges(self) -> pd.DataFrame:
        """`source`, `target` and `partial_correlation`, the strongest first."""
        strengths, names = self.strengths, pd.array(self.labels, "string")
        sources, targets = np.nonzero(np.triu(strengths, 1))
        rows = {"source": names[sources], "target": names[targets], "partial_correlation": strengths[sources, targets]}
        return pd.DataFrame(rows).sort_values("partial_correlation", key=lambda w: -w.abs(), ignore_index=True)

    @property
    def summary(self) -> str:
        solution, events, edges = self.solution, self.moments.events, np.count_nonzero(self.strengths) // 2
        kept = f"the strongest {edges:,} of " * int(edges < solution.edges)
        return (
            f"{kept}{solution.edges:,} edge{'s' * (solution.edges != 1)} at γ = {solution.gamma:.3g} on the "
            f"{self.scale}, from {events:,} event{'s' * (events != 1)}{', not converged' * (not solution.converged)}"
        )

    @property
    def file_stem(self) -> str:
        """Where it cannot spell the title, it ends in the title's checksum, so that no two titles share one."""
        stem = re.sub(r"[^\w.]+", "-", self.title).strip("-")[:LONGEST_STEM]
        plain = len(self.title) <= LONGEST_STEM and all(map(PLAIN_WORDS.fullmatch, self.title.split(", ")))
        return stem if plain else f"{stem}-{digest(self.title)[:8]}"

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

    def to_graphml(self) -> str:
        import networkx

        xml = "\n".join(networkx.generate_graphml(self.to_networkx()))
        # networkx spells booleans as Python does, which GraphML's schema does not allow.
        for key in re.findall(r'<key id="(\w+)"[^>]* attr.type="boolean"', xml):
            xml = re.sub(f'<data key="{key}">(True|False)<', lambda found: found[0].lower(), xml)
        return NOT_IN_XML.sub(lambda found: ascii(found[0])[1:-1], xml)

    def __repr__(self) -> str:
        return f"<LabelGraph {self.title!r}: {self.summary}>"


def correlation_of(covariance: Matrix) -> Matrix:
    """Those of the rarest labels are shrunk towards 0."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(), SMALLEST_VARIANCE))
    return np.where(np.eye(len(covariance), dtype=bool), 1, covariance / np.outer(deviations, deviations))
