"""Which groups of labels constrain the loss, and with what q."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from streamkit.arrays import Indices
from streamkit.errors import UserError, require
from streamkit.tables.splits import Split
from tcmbn_lightning.data.events import Events
from tcmbn_lightning.data.schema import Schema

AGREEMENT = 0.95


def choose_q(events: Events, schema: Schema, declared: int | dict[str, int] | None) -> dict[str, int]:
    """The declared q for each group that has one, or else the count that 95% of training events agree on."""
    if isinstance(declared, int):
        declared = dict.fromkeys(schema.group_names, declared)
    q = {str(group): size for group, size in (declared or {}).items()}
    for group, size in q.items():
        if group not in schema.group_names:
            raise UserError(
                f"--data.q names the group {group!r}, but the data's groups are: {schema.group_names or 'none'}."
            )
        labels = len(schema.members(group))
        require(0 <= size <= labels, f"--data.q for {group!r}", size, f"from 0 to its {labels} labels")
    for group, votes in _events_by_size(events, schema, sorted(set(schema.group_names) - set(q))):
        # A group that is nearly always absent is rare, not a rule.
        if votes.argmax() > 0 and votes.max() >= AGREEMENT * votes.sum():
            q[group] = int(votes.argmax())
    return dict(sorted(q.items()))


def _events_by_size(events: Events, schema: Schema, groups: list[str]) -> Iterator[tuple[str, Indices]]:
    """For each group, how many training events hold none of its labels, one, two and so on."""
    if not groups:
        return
    ones, training = np.ones(len(events.label_ids), np.int16), events.splits == Split.TRAIN
    held = csr_array((ones, events.label_ids, events.label_starts), (len(events.times), len(schema.labels)))
    sizes = (held @ csr_array(np.array(schema.groups)[:, None] == groups))[training].tocsc()
    for group, own in zip(groups, np.split(sizes.data, sizes.indptr[1:-1]), strict=True):
        yield group, np.r_[sizes.shape[0] - len(own), np.bincount(own)[1:]]
