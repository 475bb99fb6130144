"""A W&B sweep file, read without W&B: its command, its metric, and the settings to try."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from streamkit.errors import UserError, require

DEFAULT_DRAWS, MOST_FITS = 20, 10_000
DISTRIBUTIONS = "uniform", "int_uniform", "log_uniform_values"


@dataclass(frozen=True)
class SweepFile:
    method: str
    metric: str
    maximize: bool
    parameters: dict[str, dict[str, Any]]
    fit_arguments: list[str]
    run_cap: int | None

    @classmethod
    def read(cls, path: Path) -> "SweepFile":
        sweep = yaml.safe_load(path.read_text(encoding="utf-8"))
        metric, parameters, command = sweep.get("metric"), sweep.get("parameters"), sweep.get("command")
        if not (isinstance(metric, dict) and isinstance(parameters, dict) and isinstance(command, list)):
            raise UserError(f"{path} is not a sweep. It needs metric, parameters and command, as in conf/sweeps/.")
        method, name, goal = sweep.get("method"), str(metric.get("name")), metric.get("goal", "minimize")
        require(method in ("grid", "random", "bayes"), f"{path}: method", method, "grid, random or bayes")
        require(name.startswith("val/"), f"{path}: the metric", name, "a validation score, such as val/auc")
        require(goal in ("minimize", "maximize"), f"{path}: the goal", goal, "minimize or maximize")
        require("fit" in command and "${args}" in command, f"{path}: command", command, "a fit that takes ${args}")
        for setting, choices in parameters.items():
            _check(f"{path}: {setting}", choices, method)
        arguments = [str(part) for part in command[command.index("fit") + 1 :] if part != "${args}"]
        return cls(method, name, goal == "maximize", parameters, arguments, sweep.get("run_cap"))

    def trials(self, count: int | None, seed: int) -> list[dict[str, Any]]:
        count = count or self.run_cap or (MOST_FITS + 1 if self.method == "grid" else DEFAULT_DRAWS)
        trials = list(itertools.islice(self._values(random.Random(seed)), min(count, MOST_FITS + 1)))
        if len(trials) > MOST_FITS:
            raise UserError(f"The sweep has over {MOST_FITS:,} fits. Give fewer values, or a smaller --count.")
        return [dict(zip(self.parameters, values, strict=True)) for values in trials]

    def _values(self, rng: random.Random) -> Iterator[tuple[Any, ...]]:
        if self.method == "grid":
            return itertools.product(*(_listed(choices)[: MOST_FITS + 1] for choices in self.parameters.values()))
        return (tuple(_draw(choices, rng) for choices in self.parameters.values()) for _ in itertools.count())


def _listed(choices: dict[str, Any]) -> Any:
    if _distribution(choices) == "int_uniform":
        return range(choices["min"], choices["max"] + 1)
    return [choices["value"]] if "value" in choices else choices.get("values")


def _distribution(choices: dict[str, Any]) -> str | None:
    if "min" not in choices:
        return None
    whole = all(isinstance(choices.get(end), int) for end in ("min", "max"))
    return choices.get("distribution", "int_uniform" if whole else "uniform")


def _draw(choices: dict[str, Any], rng: random.Random) -> Any:
    if listed := _listed(choices):
        return rng.choices(listed, choices.get("probabilities"))[0]
    low, high = float(choices["min"]), float(choices["max"])
    if _distribution(choices) == "uniform":
        return rng.uniform(low, high)
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _check(where: str, choices: Any, method: str) -> None:
    try:
        listed = _listed(choices)
        usable = isinstance(listed, list | range) or (method != "grid" and _distribution(choices) in DISTRIBUTIONS)
        _draw(choices, random.Random())
    except (TypeError, ValueError, LookupError, AttributeError):
        usable = False
    ranges = "" if method == "grid" else f", or a min and a max with one of {', '.join(DISTRIBUTIONS)}"
    require(usable, where, choices, f"a list of values{ranges}")
