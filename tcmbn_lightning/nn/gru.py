"""The baselines' encoder: a GRU over each event's labels and the logarithm of the gap before it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.rnn import PackedSequence

from streamkit.arrays import Indices
from tcmbn_lightning.nn.kernels.compiled import is_unchanged, kernels_apply
from tcmbn_lightning.nn.kernels.gru import CompiledRecurrence

# In usual gaps. It keeps the logarithm of no time at all finite.
INSTANT = 1e-3


class GruEncoder(nn.Module):
    usual_gap: Tensor

    def __init__(self, labels: int, width: int) -> None:
        super().__init__()
        self.register_buffer("usual_gap", torch.ones(()))
        self.from_labels, self.from_gap = nn.Linear(labels, width, bias=False), nn.Linear(1, width)
        self.gru = nn.GRU(width, width)
        nn.init.normal_(self.from_labels.weight, std=0.3)

    def forward(self, times: Tensor, labels: Tensor, offsets: Indices) -> Tensor:
        """[events] and [events, labels] → [events, width]"""
        if not len(times):
            return times.new_zeros(0, self.gru.hidden_size) + sum(part.sum() for part in self.parameters())
        # A sequence's first time is 0, so the gap to it from the sequence before is cut to 0.
        gaps = times.diff(prepend=times[:1]).clamp(min=0) / self.usual_gap
        x = self.from_labels(labels) + self.from_gap((gaps[:, None] + INSTANT).log() / 4)
        order, sizes = _packing(offsets)
        x, gru = x.index_select(0, order.to(x.device)), self.gru
        if kernels_apply(x) and is_unchanged(gru, nn.GRU) and gru.num_layers == 1 and not gru.bidirectional:
            inputs = linear(x, gru.weight_ih_l0, gru.bias_ih_l0)  # type: ignore[arg-type]
            states = CompiledRecurrence.apply(inputs, sizes, gru.weight_hh_l0, gru.bias_hh_l0)
        else:
            with torch.autocast(x.device.type, enabled=False):
                states = gru(PackedSequence(x.to(times.dtype), torch.from_numpy(sizes)))[0].data
        return states.index_select(0, order.argsort().to(x.device))


def _packing(offsets: Indices) -> tuple[Tensor, Indices]:
    """The rows by their place in their sequence, longer sequences first, and how many have each place."""
    lengths = np.diff(offsets)
    places = np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)
    return torch.from_numpy(np.lexsort((-lengths.repeat(lengths), places))), np.bincount(places)
