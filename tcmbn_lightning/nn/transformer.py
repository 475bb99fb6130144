"""The paper's encoder: multi-hot labels plus a temporal encoding, through post-norm attention blocks."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, scaled_dot_product_attention

from streamkit.arrays import Indices
from tcmbn_lightning.nn.kernels.compiled import is_unchanged, kernels_apply, needs_gradient
from tcmbn_lightning.nn.kernels.encoder import CompiledEncoder
from tcmbn_lightning.nn.kernels.layers import NORM_EPS


class TemporalEncoding(nn.Module):
    """Eq. 3: for c = 1..d, cos(t / 10000^((c-1)/d)) where c is odd, and sin(t / 10000^(c/d)) where it is even."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, d_model: int) -> None:
        super().__init__()
        c = torch.arange(1, d_model + 1)
        odd = c % 2
        self.register_buffer("frequencies", 10000.0 ** -((c - odd) / d_model), persistent=False)
        self.register_buffer("phases", odd * torch.pi / 2, persistent=False)

    def forward(self, times: Tensor) -> Tensor:
        """[events] → [events, d_model]"""
        return torch.addcmul(self.phases, times[:, None], self.frequencies).sin_()


def causal_attention(qkv: Tensor, offsets: Indices, heads: int, d_k: int, rate: float) -> Tensor:
    """Eq. 4 within each sequence: [events, heads × (2 d_k + d_v)] → [events, heads × d_v]."""
    lengths = np.diff(offsets)
    shape = (max(len(lengths), 1), int(lengths.max(initial=1)))
    slots = torch.from_numpy(np.flatnonzero(np.arange(shape[1]) < lengths[:, None])).to(qkv.device)
    padded = qkv.new_zeros(shape[0] * shape[1], qkv.shape[1]).index_copy(0, slots, qkv).unflatten(0, shape)
    parts = padded.tensor_split([heads * d_k, 2 * heads * d_k], -1)
    q, k, v = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts)
    # Padding follows each sequence's events, so the causal mask already hides it.
    attended = scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
    return attended.transpose(1, 2).flatten(2).flatten(0, 1)[slots]


class Block(nn.Module):
    """Attention, then a feed-forward network; each is added to its input and normalised."""

    def __init__(self, d_model: int, d_inner: int, heads: int, d_k: int, d_v: int) -> None:
        super().__init__()
        widths = [heads * d_k, heads * d_k, heads * d_v]
        self.to_qkv = nn.Linear(d_model, sum(widths), bias=False)
        self.merge_heads = nn.Linear(heads * d_v, d_model)
        self.attention_norm = nn.LayerNorm(d_model, eps=NORM_EPS)
        self.into_inner = nn.Linear(d_model, d_inner)
        self.out_of_inner = nn.Linear(d_inner, d_model)
        self.feed_forward_norm = nn.LayerNorm(d_model, eps=NORM_EPS)
        for weight in (*self.to_qkv.weight.data.split(widths), self.merge_heads.weight):
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, offsets: Indices, heads: int, d_k: int, rate: float) -> Tensor:
        """[events, d_model] → [events, d_model]. Sequence s is rows `offsets[s]` to `offsets[s + 1]`."""
        attended = causal_attention(self.to_qkv(x), offsets, heads, d_k, rate)
        x = self.attention_norm(x + dropout(self.merge_heads(attended), rate))
        inner = dropout(gelu(self.into_inner(x)), rate)
        return self.feed_forward_norm(x + dropout(self.out_of_inner(inner), rate))


COMPILED_LAYERS = nn.ModuleList, Block, nn.Linear, nn.LayerNorm


class TransformerEncoder(nn.Module):
    def __init__(
        self, labels: int, d_model: int, d_inner: int, layers: int, heads: int, d_k: int, d_v: int, dropout: float
    ) -> None:
        super().__init__()
        self.heads, self.d_k, self.dropout = heads, d_k, float(dropout)
        self.embed = nn.Linear(labels, d_model, bias=False)
        self.encode_time = TemporalEncoding(d_model)
        self.blocks = nn.ModuleList(Block(d_model, d_inner, heads, d_k, d_v) for _ in range(layers))

    def forward(self, times: Tensor, labels: Tensor, offsets: Indices) -> Tensor:
        """[events] and [events, labels] → [events, d_model]: row i is H_i, the history up to and with event i."""
        encoded_times = self.encode_time(times)
        attention = self.heads, self.d_k, self.dropout if self.training else 0.0
        plain = is_unchanged(self.embed, nn.Linear) and is_unchanged(self.blocks, *COMPILED_LAYERS)
        if plain and kernels_apply(encoded_times) and not needs_gradient(encoded_times, labels):
            of_blocks = self.blocks.parameters()
            return CompiledEncoder.apply(encoded_times, labels, offsets, attention, self.embed.weight, *of_blocks)
        x = self.embed(labels)
        for block in self.blocks:
            x = block(x + encoded_times, offsets, *attention)
        return x
