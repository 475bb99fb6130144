"""The report's top, for the person who decides: what the suggestions find, who comes back, and what goes together."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from streamkit.report.page import Section, drawn
from tcmbn_lightning.evaluation.comparison import MODEL, Comparison
from tcmbn_lightning.evaluation.rivals import RIVALS
from tcmbn_lightning.graphs.label_graph import LabelGraph

DEEPEST, TENTHS, MOST_BUNDLES, LARGEST_BUNDLE = 30, 10, 10, 6


def returners(found: Comparison, name: str, span: str) -> Section:
    chances, came = np.asarray(found.forecasts[MODEL].active), found.came.numpy()
    ranked = came[np.argsort(-chances, kind="stable")]
    fifth, rival = max(len(ranked) // 5, 1), found.best_rival("active_log_loss")
    text = (
        f"Of {len(came):,} entities{', a sample' * (found.share < 1)}, {chances.sum():,.0f} were expected within "
        f"{span}, and {came.sum():,} came. Of the likeliest fifth {ranked[:fifth].mean():.0%} came, and of the least "
        f"likely {ranked[-fifth:].mean():.0%}."
    )
    return Section("Who comes back", text, image=drawn(partial(_draw_returners, found, name, rival), 10, 3.4))


def suggestions(found: Comparison, name: str) -> Section:
    text = "How many of the labels that came are found by so many suggestions for each. New ones it never had before."
    return Section("What the suggestions find", text, image=drawn(partial(_draw_suggestions, found, name), 10, 3.2))


def bundles(graph: LabelGraph) -> list[Section]:
    """The graph's communities, each named by its most tightly linked label."""
    import networkx

    edges = graph.edges[graph.edges.partial_correlation > 0].rename(columns={"partial_correlation": "weight"})
    if edges.empty:
        return []
    numbers = {label: number for number, label in enumerate(graph.labels)}
    numbered = edges.assign(source=edges.source.map(numbers), target=edges.target.map(numbers))
    linked, rows = networkx.from_pandas_edgelist(numbered, edge_attr="weight"), []
    for members in networkx.community.greedy_modularity_communities(linked, "weight"):
        ties = pd.Series(dict(linked.subgraph(members).degree(weight="weight")))
        ties = ties.sort_values(ascending=False, kind="stable")
        first, *others = (graph.labels[number] for number in ties.index[:LARGEST_BUNDLE])
        more = f" and {len(ties) - LARGEST_BUNDLE} more" * (len(ties) > LARGEST_BUNDLE)
        rows.append({"around": first, "with": ", ".join(others) + more, "strength": ties.mean()})
    table = pd.DataFrame(rows).nlargest(MOST_BUNDLES, "strength")[["around", "with"]]
    return [Section("Bundles", "Labels that come together more often than each entity's habits explain.", table=table)]


def _draw_returners(found: Comparison, name: str, rival: str, figure: Any) -> None:
    (by_tenth, lift), came = figure.subplots(1, 2), found.came.numpy()
    lift.plot([0, 100], [0, 100], color="grey", linestyle=":", label="at random")
    for key, label in {rival: RIVALS[rival], MODEL: name}.items():
        order = np.argsort(-(chances := np.asarray(found.forecasts[key].active)), kind="stable")
        reached = np.r_[0, came[order].cumsum()] / max(came.sum(), 1)
        lift.plot(100 * reached[np.linspace(0, len(came), 101).astype(int)], color=f"C{key != MODEL:d}", label=label)
    lift.set(xlabel="% of entities, the likeliest first", ylabel="% of those who came", title="Lift")
    tenths = np.arange(len(came)) * TENTHS // len(came)
    for shift, label, own, colour in ((-0.2, "expected", chances, "C0"), (0.2, "came", came, "0.35")):
        by_tenth.bar(
            np.arange(TENTHS) + 1 + shift, np.bincount(tenths, own[order], TENTHS), 0.4, label=label, color=colour
        )
    by_tenth.set(xlabel="tenths of the entities, the likeliest first", ylabel="entities", title="Expected and actual")
    by_tenth.set_xticks(range(1, TENTHS + 1))
    for axes in (by_tenth, lift):
        axes.legend(frameon=False)


def _draw_suggestions(found: Comparison, name: str, figure: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    kinds = {"All labels": ("", None), "New": ("new_", found.new), "Repeats": ("repeat_", ~found.new)}
    for axes, (title, (prefix, among)) in zip(figure.subplots(1, 3), kinds.items(), strict=True):
        rival = found.best_rival(f"{prefix}hits")
        total = (found.targets if among is None else found.targets & among).sum()
        for key, label in {MODEL: name, rival: RIVALS[rival]}.items():
            reached = found.hits(found.forecasts[key].labels, DEEPEST, among).sum(0).cumsum(0) / total.clamp(min=1)
            axes.plot(np.r_[0, 100 * reached.numpy()], label=label)
        axes.set(title=title, xlabel="suggestions", ylabel="% found")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.legend(frameon=False, loc="lower right")
