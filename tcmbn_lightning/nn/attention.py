"""Multi-head causal self-attention (Eq. 4) over sequences laid end to end."""

import numpy as np
import torch
from torch import Tensor, nn

from tcmbn_lightning.nn.kernels.attention import UnpaddedAttention
from tcmbn_lightning.nn.kernels.compiled import Indices, kernels_apply


def padded_attention(qkv: Tensor, offsets: Indices, heads: int, d_k: int, dropout: float) -> Tensor:
    """Attend within each sequence, on any device: [events, heads × (2 d_k + d_v)] → [events, heads × d_v]."""
    lengths = np.diff(offsets)
    shape = (len(lengths), int(lengths.max(initial=1)))
    slots = torch.from_numpy(np.flatnonzero(np.arange(shape[1]) < lengths[:, None])).to(qkv.device)
    padded = qkv.new_zeros(shape[0] * shape[1], qkv.shape[1]).index_copy(0, slots, qkv).unflatten(0, shape)
    q, k, v = (
        part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in padded.tensor_split([heads * d_k, 2 * heads * d_k], -1)
    )
    # Padding follows each sequence's events, so the causal mask already hides it.
    attended = nn.functional.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True)
    return attended.transpose(1, 2).flatten(2).flatten(0, 1)[slots]


class CausalAttention(nn.Module):
    def __init__(self, d_model: int, heads: int, d_k: int, d_v: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.d_k, self.dropout = heads, d_k, dropout
        widths = [heads * d_k, heads * d_k, heads * d_v]
        self.to_qkv = nn.Linear(d_model, sum(widths), bias=False)
        for weight in self.to_qkv.weight.data.split(widths):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, offsets: Indices) -> Tensor:
        """[events, d_model] → [events, heads × d_v]. Sequence s is rows `offsets[s]` to `offsets[s + 1]`."""
        qkv = self.to_qkv(x)
        attend = UnpaddedAttention.apply if kernels_apply(qkv) else padded_attention
        return attend(qkv, offsets, self.heads, self.d_k, self.dropout if self.training else 0.0)
