import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from streamkit.arrays import offsets_of
from tcmbn_lightning.nn.kernels.layers import dropout
from tcmbn_lightning.nn.transformer import TemporalEncoding, TransformerEncoder


def inputs(lengths, labels=6):
    events = sum(lengths)
    return 5 * torch.rand(events), torch.rand(events, labels).round(), offsets_of(np.array(lengths, int))


@pytest.mark.parametrize("d", [8, 5])
def test_temporal_encoding_is_equation_3(d):
    times = [0.0, 0.3, 17.0]
    expected = [
        [math.cos(t / 10000 ** ((c - 1) / d)) if c % 2 else math.sin(t / 10000 ** (c / d)) for c in range(1, d + 1)]
        for t in times
    ]
    torch.testing.assert_close(TemporalEncoding(d)(torch.tensor(times)), torch.tensor(expected))


def test_equals_torchs_own_encoder_layer():
    encoder = TransformerEncoder(6, d_model=12, d_inner=7, layers=1, heads=3, d_k=4, d_v=4, dropout=0.1).eval()
    (block,), layer = (
        encoder.blocks,
        nn.TransformerEncoderLayer(12, 3, 7, activation="gelu", layer_norm_eps=1e-6).eval(),
    )
    layer.self_attn.in_proj_weight, layer.self_attn.out_proj = block.to_qkv.weight, block.merge_heads
    layer.linear1, layer.linear2 = block.into_inner, block.out_of_inner
    times, labels, offsets = inputs([40])
    expected = layer(
        encoder.embed(labels) + encoder.encode_time(times), nn.Transformer.generate_square_subsequent_mask(40)
    )
    torch.testing.assert_close(encoder(times, labels, offsets), expected)


@given(
    lengths=st.lists(st.integers(1, 80), max_size=4),
    layers=st.integers(1, 2),
    heads=st.integers(1, 3),
    d_k=st.integers(1, 9),
    d_v=st.integers(1, 9),
)
@example(lengths=[1100, 3], layers=1, heads=2, d_k=4, d_v=4)  # more attention weights than are kept
def test_compiled_path_equals_torch_path(lengths, layers, heads, d_k, d_v):
    torch.manual_seed(len(lengths))
    compiled = TransformerEncoder(6, 10, 7, layers, heads, d_k, d_v, dropout=0.0)
    for parameter in compiled.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    plain, (times, labels, offsets) = copy.deepcopy(compiled).double(), inputs(lengths)
    ours, theirs = compiled(times, labels, offsets), plain(times.double(), labels.double(), offsets)
    direction = torch.randn_like(ours)
    ours.backward(direction)
    theirs.backward(direction.double())

    torch.testing.assert_close(ours.double(), theirs, atol=1e-4, rtol=1e-4)
    for found, expected in zip(compiled.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(found.grad.double(), expected.grad, atol=2e-3, rtol=1e-3)


def test_gradient_under_dropout_equals_finite_differences():
    encoder, batch = TransformerEncoder(6, 10, 7, 2, 2, 4, 5, dropout=0.3), inputs([45, 3])
    direction = torch.randn(48, 10)

    def loss():
        torch.manual_seed(1)
        return (encoder(*batch).double() * direction).sum()

    loss().backward()
    for name, parameter in encoder.named_parameters():
        step, centre = 0.01 * parameter.grad / parameter.grad.norm(), parameter.data
        parameter.data = centre + step
        above = loss().item()
        parameter.data = centre - step
        assert (above - loss().item()) / 0.02 == pytest.approx(parameter.grad.norm().item(), rel=0.01), name
        parameter.data = centre


@torch.no_grad()
def test_dropout_spreads_outputs_as_torchs_does():
    compiled, (times, labels, offsets) = TransformerEncoder(6, 10, 7, 1, 2, 4, 5, dropout=0.3), inputs([6])
    copies = 4000
    batch = times.repeat(copies), labels.repeat(copies, 1), offsets[1] * np.arange(copies + 1)
    ours = compiled(*batch).view(copies, 6, 10).double()
    theirs = compiled.double()(batch[0].double(), batch[1].double(), batch[2]).view(copies, 6, 10)
    torch.testing.assert_close(torch.std_mean(ours, 0), torch.std_mean(theirs, 0), atol=0.05, rtol=0)


def test_dropout_masks_are_unbiased_and_uncorrelated():
    values = dropout(np.ones((1000, 400), np.float32), 0.1, 2**32 - 5).ravel()
    assert (values == 0).mean() == pytest.approx(0.1, abs=0.002)
    assert values.mean() == pytest.approx(1, abs=0.002)
    assert all(abs(np.corrcoef(values[lag:], values[:-lag])[0, 1]) < 0.01 for lag in (1, 2, 8, 16, 32, 1024))
