"""How each feature of an entity moves the odds of a label that it has never had, by empirical Bayes.

Gradient steps would take thousands of steps to find that men are never pregnant, and would learn noise on the way.
"""

import torch
from torch import Tensor

# A slot's ratio of cases to expected cases has a gamma prior worth so many cases. The last means no effect.
PRIOR_CASES = torch.tensor([0.3, 1.5, 8, 40, 1e5], dtype=torch.float64)
# Before its labels are heard, so many are taken to be untouched by a feature.
UNTOUCHED = 3
SWEEPS, EM_STEPS = 3, 30


def fitted_effects(slots: Tensor, features: Tensor, came: Tensor, at_risk: Tensor, repeats: Tensor) -> Tensor:
    """[slots, labels]: log ratios, to be summed over an example's slots.

    Args:
        slots: [examples, slots]
        features: [slots], the feature that each belongs to.
        came: [examples, labels], where a label came for the first time.
        at_risk: the same, where it could have.
        repeats: [labels], how many examples show each case.
    """
    effects, logs = slots.new_zeros(slots.shape[1], came.shape[1]), torch.zeros_like(came)
    for feature in features.unique().repeat(SWEEPS):
        own = slots[:, chosen := features == feature]
        logs -= own @ effects[chosen]
        chances = logs.exp() * at_risk
        cases = own.T @ came
        expected = own.T @ chances
        expected *= cases.sum(0) / expected.sum(0).clamp(min=1e-9)
        effects[chosen] = _shrunk((cases / repeats).double(), (expected / repeats).double()).float()
        logs += own @ effects[chosen]
    return effects


def _shrunk(cases: Tensor, expected: Tensor) -> Tensor:
    """Each label has one of the priors, and how often each is the one is learned from all labels."""
    prior = PRIOR_CASES[:, None, None]
    evidence = (
        (cases + prior).lgamma() - prior.lgamma() + prior * prior.log() - (cases + prior) * (expected + prior).log()
    )
    evidence, counts = evidence.sum(1), torch.ones_like(PRIOR_CASES)
    for _ in range(EM_STEPS):
        shares = (evidence + counts.log()[:, None]).softmax(0)
        counts = shares.sum(1) + UNTOUCHED * (PRIOR_CASES[-1] == PRIOR_CASES) + 1e-3
    return (shares[:, None] * ((cases + prior) / (expected + prior)).log()).sum(0)
