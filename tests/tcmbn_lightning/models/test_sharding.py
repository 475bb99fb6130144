import subprocess
import sys

import pytest

SCRIPT = """
import functools, sys, torch
from tcmbn_lightning.features.batch import Shards
from tcmbn_lightning.models.sharding import sharded_loss
sys.setswitchinterval(1e-5)
weights, first = [torch.nn.Parameter(torch.ones(2, 2)) for _ in range(20)], torch.tensor([0])
def loss(shard):
    return sum((own.T if (shard + n) % 2 else own.index_select(0, first)).sum() for n, own in enumerate(weights))
shards = Shards([functools.partial(int, n) for n in range(2)], 0, 2, 1, 1)
print({sharded_loss(loss, weights, shards).item() for _ in range(3000)})
"""


@pytest.mark.slow
def test_threads_that_take_up_one_weight_at_once_never_wait_for_each_other():
    assert subprocess.check_output([sys.executable, "-c", SCRIPT], text=True, timeout=120).strip() == "{120.0}"
