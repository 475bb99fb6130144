"""The paper's encoder: multi-hot labels plus a temporal encoding, through post-norm attention blocks."""

import torch
from torch import Tensor, nn

from tcmbn_lightning.nn.attention import CausalAttention
from tcmbn_lightning.nn.kernels.block import NORM_EPS, AfterAttention
from tcmbn_lightning.nn.kernels.compiled import Indices, kernels_apply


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


class Block(nn.Module):
    """Attention, then a feed-forward network; each is added to its input and normalised."""

    def __init__(self, d_model: int, d_inner: int, heads: int, d_k: int, d_v: int, dropout: float) -> None:
        super().__init__()
        self.attention = CausalAttention(d_model, heads, d_k, d_v, dropout)
        self.merge_heads = nn.Linear(heads * d_v, d_model)
        self.attention_norm = nn.LayerNorm(d_model, eps=NORM_EPS)
        self.into_inner = nn.Linear(d_model, d_inner)
        self.out_of_inner = nn.Linear(d_inner, d_model)
        self.feed_forward_norm = nn.LayerNorm(d_model, eps=NORM_EPS)
        self.dropout = nn.Dropout(dropout)
        nn.init.xavier_uniform_(self.merge_heads.weight)

    def forward(self, x: Tensor, offsets: Indices) -> Tensor:
        attended = self.attention(x, offsets)
        if kernels_apply(attended):
            layers = self.merge_heads, self.attention_norm, self.into_inner, self.out_of_inner, self.feed_forward_norm
            parameters = (parameter for layer in layers for parameter in (layer.weight, layer.bias))
            return AfterAttention.apply(self.dropout.p if self.training else 0.0, x, attended, *parameters)
        x = self.attention_norm(x + self.dropout(self.merge_heads(attended)))
        inner = self.dropout(nn.functional.gelu(self.into_inner(x)))
        return self.feed_forward_norm(x + self.dropout(self.out_of_inner(inner)))


class TransformerEncoder(nn.Module):
    def __init__(
        self, labels: int, d_model: int, d_inner: int, layers: int, heads: int, d_k: int, d_v: int, dropout: float
    ) -> None:
        super().__init__()
        self.embed = nn.Linear(labels, d_model, bias=False)
        self.encode_time = TemporalEncoding(d_model)
        self.blocks = nn.ModuleList(Block(d_model, d_inner, heads, d_k, d_v, dropout) for _ in range(layers))

    def forward(self, times: Tensor, labels: Tensor, offsets: Indices) -> Tensor:
        """[events] and [events, labels] → [events, d_model]: row i is H_i, the history up to and with event i."""
        x, encoded_times = self.embed(labels), self.encode_time(times)
        for block in self.blocks:
            x = block(x + encoded_times, offsets)
        return x
