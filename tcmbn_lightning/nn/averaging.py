"""AdamW that keeps a running average of the weights, which predicts better than any one step's."""

from collections.abc import Callable
from typing import Any

import torch

# Step t's weights enter with the share PACE / (t + PACE - 1), so the average reaches back over a fifth of the steps.
PACE = 5


class AveragedAdamW(torch.optim.AdamW):
    """The parameters hold either the latest weights or their average, and the optimizer's state holds the other."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        self.hold(average=False)
        loss = super().step(closure)
        first = self.param_groups[0]
        first["steps"] = first.get("steps", 0) + 1
        with torch.no_grad():
            for parameter, state in self.state.items():
                other = state["other"] if "other" in state else state.setdefault("other", parameter.clone())
                other.lerp_(parameter, PACE / (first["steps"] + PACE - 1))
        return loss

    @torch.no_grad()
    def hold(self, average: bool) -> None:
        first = self.param_groups[0]
        if first.get("holds_average", False) != average:
            first["holds_average"] = average
            for parameter, state in self.state.items():
                held = parameter.clone()
                parameter.copy_(state["other"])
                state["other"] = held
