"""What the kernels share: how they are compiled, and when they apply."""

from functools import partial

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from streamkit.compiling import jit

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
# A kernel given a signature is compiled (or read from the cache) on import, not in the first epoch.
# Unless inlined, a helper rounds differently in the process that compiles it than in those that read the cache.
kernel = partial(jit, forceinline=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})

f32 = np.float32
u32 = np.uint32
Floats = NDArray[f32]
Indices = NDArray[np.int64]
Arrays = tuple[Floats, ...]
VECTOR, MATRIX = numba.float32[::1], numba.float32[:, ::1]

ZERO, ONE = f32(0), f32(1)


def kernels_apply(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def is_unchanged(module: nn.Module, *kinds: type) -> bool:
    """Whether it and its layers are of exactly these kinds, with no hooks. A kernel would pass over anything else."""
    layers = (own for own in module._modules.values() if own is not None)
    return type(module) in kinds and not is_hooked(module) and all(is_unchanged(own, *kinds) for own in layers)


def is_hooked(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or "forward" in vars(module)
    )


def needs_gradient(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def weights_and_biases(module: nn.Module) -> list[Tensor]:
    """`module.parameters()` for a module of plain layers, without its recursive walk on every step."""
    return [
        found
        for layer in module._modules.values()
        if layer
        for found in layer._parameters.values()
        if found is not None
    ]


def as_array(tensor: Tensor) -> Floats:
    return tensor.contiguous().numpy(force=True)


@kernel()
def whole_vectors(count: int) -> int:
    """`count` rounded up so that a loop over it leaves no scalar remainder."""
    return -(-count // 8) * 8
