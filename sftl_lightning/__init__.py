"""Learn a tensor's factor trajectories from a stream of entries, in one pass."""

from sftl_lightning.api import TensorStream
from sftl_lightning.data.module import TensorData
from sftl_lightning.inference.settings import Settings
from sftl_lightning.task import TensorTask
from sftl_lightning.training.model import SFTL

__all__ = ["SFTL", "Settings", "TensorData", "TensorStream", "TensorTask"]
