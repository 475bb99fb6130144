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


def causal_attention(queries: Tensor, keys: Tensor, values: Tensor, offsets: Indices, rate: float = 0) -> Tensor:
    """Eq. 4 within each sequence, for [events, heads, width] each. Sequences of like lengths are padded together."""
    lengths, nothing = np.diff(offsets), values[:0] + (queries + keys)[:0, :, :1]
    classes, parts, places = np.ceil(2 * np.log2(lengths)), [nothing], [offsets[:0]]
    for chosen in (classes == size for size in np.unique(classes)):
        steps = np.arange(lengths[chosen].max())
        real = steps < lengths[chosen, None]
        rows = np.where(real, offsets[:-1][chosen, None] + steps, 0)
        index = torch.from_numpy(rows.ravel()).to(queries.device)
        q, k, v = (
            own.index_select(0, index).unflatten(0, rows.shape).transpose(1, 2) for own in (queries, keys, values)
        )
        # Padding follows each sequence's events, so the causal mask already hides it.
        parts.append(scaled_dot_product_attention(q, k, v, None, rate, is_causal=True).transpose(1, 2).flatten(0, 1))
        places.append(np.where(real, rows, offsets[-1]).ravel())
    order = np.concatenate(places).argsort()[: offsets[-1]]
    return torch.cat(parts).index_select(0, torch.from_numpy(order).to(queries.device))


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
        parts = self.to_qkv(x).tensor_split([heads * d_k, 2 * heads * d_k], 1)
        q, k, v = (own.unflatten(1, (heads, -1)) for own in parts)
        attended = causal_attention(q, k, v, offsets, rate).flatten(1)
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
            return CompiledEncoder.apply(encoded_times, labels, offsets, attention, *self.parameters())
        x = self.embed(labels)
        for block in self.blocks:
            x = block(x + encoded_times, offsets, *attention)
        return x
