"""Learn a tensor's factor trajectories from a stream of entries, in one pass."""

from sftl_lightning.data.module import TensorData
from sftl_lightning.model import SFTL
from sftl_lightning.settings import Settings
from sftl_lightning.stream import TensorStream

__all__ = ["SFTL", "Settings", "TensorData", "TensorStream"]
