import copy

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tcmbn_lightning.nn.heads import MixtureHead
from tcmbn_lightning.nn.knowledge import GroupKnowledge


@given(
    events=st.integers(0, 70),
    labels=st.integers(3, 30),
    components=st.integers(1, 9),
    weight=st.sampled_from([0.0, 0.001, 2.0]),
    idle=st.booleans(),
)
@example(events=75, labels=500, components=64, weight=0.1, idle=False)  # several blocks, several logarithms
def test_compiled_loss_and_scores_equal_torchs(events, labels, components, weight, idle):
    torch.manual_seed(events)
    compiled = MixtureHead(8, labels, components)
    if idle:
        compiled.to_weights.bias.data[1::3] -= 40
    knowledge = GroupKnowledge(labels, [([0, 2], 1), ([1, *range(3, labels)], 2)], weight)
    plain, history = copy.deepcopy(compiled).double(), (2 * torch.randn(events, 8)).requires_grad_()
    exact_history, targets = history.detach().double().requires_grad_(), (torch.rand(events, labels) < 0.3).float()
    ours = compiled.loss(history, targets, knowledge)
    theirs = plain.loss(exact_history, targets.double(), knowledge.double())
    (ours / 4).backward()
    (theirs / 4).backward()

    assert ours.item() == pytest.approx(theirs.item(), rel=1e-5)
    for found, expected in zip((history, *compiled.parameters()), (exact_history, *plain.parameters()), strict=True):
        torch.testing.assert_close(
            found.grad.double(), expected.grad, atol=1e-5 + 1e-5 * expected.grad.norm().item(), rtol=1e-4
        )
    scores = compiled.score(history, targets), plain.score(exact_history, targets.double())
    torch.testing.assert_close(*scores, check_dtype=False, atol=1e-5, rtol=1e-5)


def test_a_weight_that_is_not_a_number_shows_in_the_loss():
    for name in dict(MixtureHead(8, 5, 3).named_parameters()):
        head = MixtureHead(8, 5, 3)
        head.get_parameter(name).data.view(-1)[0] = torch.nan
        assert head.loss(torch.randn(4, 8), torch.ones(4, 5), GroupKnowledge(5, [], 0.0)).isnan(), name
