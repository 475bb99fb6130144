"""What the features add, and how the model does for each kind of entity."""

import numpy as np
import pandas as pd

from streamkit.report.page import Section
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.evaluation.comparison import MODEL, Comparison
from tcmbn_lightning.evaluation.rivals import RIVALS
from tcmbn_lightning.report.verdict import interval

MOST_SUBGROUPS, FEWEST_ENTITIES = 12, 5
OTHERS, UNKNOWN = "(others)", "(not known)"


def what_features_add(found: Comparison) -> list[Section]:
    rows = []
    for role, name in found.without:
        losses = found.losses_without((role, name))
        gain, (low, high) = losses["log_loss"].mean(), interval(found, losses["log_loss"] / len(found.entities))
        row = {"feature": name, "of the": role, "gain": gain, "from": gain + low, "to": gain + high}
        rows.append(row | ({"gain on any event": losses["active_log_loss"].mean()} if len(losses) > 1 else {}))
    if not rows:
        return []
    text = (
        f"How much the labels' log loss, now {found.scores[MODEL]['log_loss']:.4f}, rises when the model is not told "
        "the feature, with a 95% interval. A model trained without it would lose less."
    )
    return [Section("What each feature adds", text, table=pd.DataFrame(rows).sort_values("gain", ascending=False))]


def subgroups(found: Comparison, events: Events) -> list[Section]:
    """For each categorical feature of the entities, whether or not the model reads it."""
    if not (side := events.side):
        return []
    rival, ours = found.best_rival("log_loss"), found.terms[MODEL]
    terms = {"Recall@10": ours["recall_at_10"], "log loss": ours["log_loss"], "rival's": found.terms[rival]["log_loss"]}
    terms |= {"labels expected": ours["labels_expected"], "labels that came": found.targets.sum(1).numpy()}
    if "active_expected" in ours:
        terms |= {"expected back": ours["active_expected"], "came back": found.came.numpy()}
    sections, entities = [], pd.Series(found.entities)
    for feature in dict.fromkeys(name.feature for name in side.of_entities.names if name.kind == "category"):
        groups = pd.Series(side.of_entities.categories(feature)[side.owners[found.entities]], dtype=object).fillna(
            UNKNOWN
        )
        sizes = entities.groupby(groups).nunique().nlargest(MOST_SUBGROUPS)
        groups = groups.where(groups.isin(sizes.index[sizes >= FEWEST_ENTITIES]), OTHERS).rename(feature)
        table = pd.DataFrame(terms, dtype=np.float64).groupby(groups).mean()
        table.insert(0, "entities", entities.groupby(groups).nunique())
        text = f"Means over the scored examples. The rival is {RIVALS[rival].lower()}."
        table = table.sort_values("entities", ascending=False, kind="stable").reset_index(allow_duplicates=True)
        sections.append(Section(f"By {feature}", text, table=table))
    return sections
