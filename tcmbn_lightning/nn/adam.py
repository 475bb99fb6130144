"""Adam for small models, whose update takes less time than `torch.optim.Adam` spends in preparing it."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


class LeanAdam(torch.optim.Optimizer):
    """torch's fused Adam kernel, called directly, with one step count for all. Every parameter needs a gradient."""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float, eps: float, betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        super().__init__(parameters, {"lr": lr, "eps": eps, "betas": betas, "step": 0})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            parameters = group["params"]
            if not group["step"]:
                for parameter in parameters:
                    self.state[parameter] = {
                        "exp_avg": torch.zeros_like(parameter),
                        "exp_avg_sq": torch.zeros_like(parameter),
                    }
            group["step"] += 1
            states = [self.state[parameter] for parameter in parameters]
            with torch.no_grad():
                torch._fused_adam_(
                    parameters,
                    [parameter.grad for parameter in parameters],
                    [state["exp_avg"] for state in states],
                    [state["exp_avg_sq"] for state in states],
                    [],
                    [torch.full((), float(group["step"]), device=parameters[0].device)] * len(parameters),
                    lr=group["lr"],
                    beta1=group["betas"][0],
                    beta2=group["betas"][1],
                    eps=group["eps"],
                    weight_decay=0.0,
                    amsgrad=False,
                    maximize=False,
                )
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
