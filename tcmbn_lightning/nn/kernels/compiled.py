"""What the kernels share: how they are compiled, and when they apply."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor, nn

from streamkit.arrays import Floats32
from streamkit.compiling import REORDERED, jit
from streamkit.private import is_hooked

# A kernel given a signature is compiled (or read from the cache) on import, not in the first epoch.
# Unless inlined, a helper rounds differently in the process that compiles it than in those that read the cache.
kernel: Any = partial(jit, forceinline=True, **REORDERED)

f32 = np.float32
u32 = np.uint32
Arrays = tuple[Floats32, ...]
VECTOR, MATRIX = numba.float32[::1], numba.float32[:, ::1]

ZERO, ONE = f32(0), f32(1)


def kernels_apply(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def is_unchanged(module: nn.Module, *kinds: type) -> bool:
    """Whether it and its layers are of exactly these kinds, with no hooks. A kernel would pass over anything else."""
    return all(type(own) in kinds and not is_hooked(own) for own in module.modules())


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def as_array(tensor: Tensor) -> Floats32:
    return tensor.contiguous().numpy(force=True)


@kernel()
def whole_vectors(count: int) -> int:
    """`count` rounded up so that a loop over it leaves no scalar remainder."""
    return -(-count // 8) * 8
