import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tcmbn_lightning import BernoulliMixture
from tcmbn_lightning.nn.knowledge import GroupKnowledge
from tests.helpers import all_sets


def chances_by_definition(weight_logits, logits, sets):
    means = logits.sigmoid()
    return torch.where(sets[:, None] == 1, means, 1 - means).prod(-1) @ weight_logits.softmax(-1)


@given(components=st.integers(1, 5), labels=st.integers(1, 7), seed=st.integers(0, 999))
def test_log_prob_and_moments_equal_enumeration(components, labels, seed):
    torch.manual_seed(seed)
    weight_logits, logits = torch.randn(components).double(), 3 * torch.randn(components, labels).double()
    mixture, sets = BernoulliMixture(weight_logits, logits), all_sets(labels).double()
    chances = chances_by_definition(weight_logits, logits, sets)
    covariance = torch.cov(sets.T, correction=0, aweights=chances).reshape(labels, labels)

    torch.testing.assert_close(mixture.log_prob(sets), chances.log())
    torch.testing.assert_close(mixture.mean, chances @ sets)
    torch.testing.assert_close(mixture.covariance, covariance)
    torch.testing.assert_close(mixture.variance, covariance.diag())


def test_samples_follow_the_joint_distribution():
    weight_logits, logits, sets = torch.randn(2, 3), 3 * torch.randn(2, 3, 4), all_sets(4)
    samples = BernoulliMixture(weight_logits, logits).sample((40_000,))
    assert samples.shape == (40_000, 2, 4)
    for row in range(2):
        shares = (samples[:, row, None] == sets).all(-1).float().mean(0)
        torch.testing.assert_close(
            shares, chances_by_definition(weight_logits[row], logits[row], sets), atol=0.01, rtol=0
        )


def test_extreme_logits_stay_exact():
    mixture = BernoulliMixture(torch.tensor([0.0, -1e4]), torch.tensor([[1e4, -1e4], [-1e4, 1e4]]))
    assert mixture.log_prob(all_sets(2)).tolist() == [-1e4, -1e4, 0, -1e4]


def test_refuses_values_that_are_not_sets():
    with pytest.raises(ValueError, match="support"):
        BernoulliMixture(torch.zeros(2), torch.zeros(2, 3), validate_args=True).log_prob(torch.full((3,), 0.5))


def test_knowledge_loss_is_equation_10():
    knowledge = GroupKnowledge(5, [([0, 3], 1), ([1, 2], 2)], weight=0.1)
    expected = 0.1 * ((0.9 + 0.4 - 1) ** 2 + (0.5 + 0.7 - 2) ** 2)
    assert knowledge(torch.tensor([[0.9, 0.5, 0.7, 0.4, 0.99]])).item() == pytest.approx(expected)
    assert GroupKnowledge(5, [], weight=0.1)(torch.rand(3, 5)).tolist() == [0, 0, 0]


@given(st.integers(1, 6), st.integers(1, 7), st.integers(-4, 2), st.integers(0, 99))
def test_the_most_likely_set_and_conditioning_equal_enumeration(components, labels, shift, seed):
    torch.manual_seed(seed)
    mixture = BernoulliMixture(
        torch.randn(9, components).double(), 3 * torch.randn(9, components, labels).double() + shift
    )
    sets = all_sets(labels).double()
    chances = mixture.log_prob(sets[:, None]).exp()
    assert torch.equal(mixture.most_likely_set(), sets[1 + chances[1:].argmax(0)])
    absent = [1] if labels > 1 else []
    chances *= (sets[:, :1] == 1) & (sets[:, absent] == 0).all(1, keepdim=True)
    torch.testing.assert_close(mixture.given([0], absent).mean, (chances / chances.sum(0)).T @ sets)
