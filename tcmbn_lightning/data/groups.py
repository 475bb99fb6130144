"""Which groups of labels constrain the loss, and with what q."""

import numpy as np

from streamkit.errors import UserError, require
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
    for group in set(schema.group_names) - set(q):
        votes = events.group_sizes(np.array([name == group for name in schema.groups]))
        # A group that is nearly always absent is rare, not a rule.
        if votes.argmax() > 0 and votes.max() >= AGREEMENT * votes.sum():
            q[group] = int(votes.argmax())
    return dict(sorted(q.items()))
