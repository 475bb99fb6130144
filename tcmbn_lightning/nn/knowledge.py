"""Background knowledge: groups of labels, of which each event holds a known number."""

import torch
from torch import Tensor, nn


class GroupKnowledge(nn.Module):
    """λ times Eq. 10.

    Args:
        labels: M, the number of labels.
        groups: for each constrained group, its labels' indices and its q.
        weight: λ.
    """

    members: Tensor
    q: Tensor

    def __init__(self, labels: int, groups: list[tuple[list[int], int]], weight: float) -> None:
        super().__init__()
        groups = groups if weight else []
        members = torch.zeros(len(groups), labels)
        for row, (indices, _) in zip(members, groups, strict=True):
            row[indices] = 1
        self.weight = float(weight)
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("q", torch.tensor([float(q) for _, q in groups]), persistent=False)

    def forward(self, probabilities: Tensor) -> Tensor:
        """[events, labels] → [events]"""
        return self.weight * (probabilities @ self.members.T - self.q).square().sum(-1)
