"""What a model is asked: for an entity, as of a moment, which labels come next."""

from typing import NamedTuple

from streamkit.arrays import Flags, Floats, Indices
from tcmbn_lightning.data.events import Events


class Examples(NamedTuple):
    """Each is [examples], in the order of the events."""

    entities: Indices
    as_of: Floats
    latest: Indices
    """The entity's last event by that moment. No feature reads a later one."""
    until: Indices
    """The target is the labels of the events after `latest`, up to and with this one. Where it is `latest`, the target
    is not known."""

    @property
    def size(self) -> int:
        return len(self.latest)

    def take(self, chosen: Indices | Flags) -> "Examples":
        return Examples(self.entities[chosen], self.as_of[chosen], self.latest[chosen], self.until[chosen])


def predicting(events: Events, targets: Indices) -> Examples:
    """Each of these events, from the moment of the one before. The one place where targets are shifted by an event."""
    return after(events, targets - 1)._replace(until=targets)


def after(events: Events, latest: Indices) -> Examples:
    """Whatever follows each of these events."""
    return Examples(events.starts.searchsorted(latest, "right") - 1, events.times[latest], latest, latest)
