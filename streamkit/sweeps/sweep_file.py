"""A W&B sweep file, read without W&B: its command, its metric, and the settings to try."""

import itertools
import math
import os
import random
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamkit.configs import read_yaml
from streamkit.errors import UserError, require

DEFAULT_DRAWS, MOST_FITS = 20, 10_000
DISTRIBUTIONS = "uniform", "int_uniform", "log_uniform_values"
KEYS = "name", "description", "project", "entity", "program", "method", "metric", "parameters", "command", "run_cap"
METRIC_KEYS = "name", "goal", "target"
PARAMETER_KEYS = "value", "values", "probabilities", "min", "max", "distribution"
ARGS, ENVIRONMENT_MACRO = "${args}", re.compile(r"\$\{envvar:([A-Z0-9_]*)\}")


@dataclass(frozen=True)
class SweepFile:
    method: str
    metric: str
    maximize: bool
    parameters: dict[str, dict[str, Any]]
    command: list[str]
    """What follows `fit`, with the place of each trial's settings still marked."""
    run_cap: int | None
    target: float | None
    notes: list[str]
    """Where this differs from W&B's server."""

    @classmethod
    def read(cls, path: Path) -> SweepFile:
        sweep = read_yaml(path)
        metric, parameters, command = sweep.get("metric"), sweep.get("parameters"), sweep.get("command")
        if not (isinstance(metric, dict) and isinstance(parameters, dict) and isinstance(command, list)):
            raise UserError(f"{path} is not a sweep. It needs metric, parameters and command, as in conf/sweeps/.")
        method, name, goal = sweep.get("method"), str(metric.get("name")), metric.get("goal", "minimize")
        cap, target = sweep.get("run_cap"), metric.get("target")
        require(method in ("grid", "random", "bayes"), f"{path}: method", method, "grid, random or bayes")
        require(name.startswith("val/"), f"{path}: the metric", name, "a validation score, such as val/auc")
        require(goal in ("minimize", "maximize"), f"{path}: the goal", goal, "minimize or maximize")
        require(cap is None or (isinstance(cap, int) and cap >= 1), f"{path}: run_cap", cap, "at least 1")
        with suppress(TypeError, ValueError):
            target = float(target)  # type: ignore[arg-type]  # YAML takes 1e-3 for text.
        require(isinstance(target, int | float | None), f"{path}: the metric's target", target, "a number")
        for setting, choices in parameters.items():
            _check(f"{path}: {setting}", choices, method)
        unread = [key for key in sweep if key not in KEYS]
        unread += [f"metric.{key}" for key in metric if key not in METRIC_KEYS]
        unread += [f"{own}.{key}" for own in parameters for key in parameters[own] if key not in PARAMETER_KEYS]
        notes = ["Bayesian search needs W&B's server, so these settings are drawn at random."] * (method == "bayes")
        notes += [f"`{key}` is not supported here, and is ignored." for key in unread]
        return cls(method, name, goal == "maximize", parameters, _after_fit(path, command), cap, target, notes)

    def arguments(self, trial: dict[str, Any], added: list[str]) -> list[str]:
        """The user's own flags override the file's, and yield to the trial's."""
        place = self.command.index(ARGS)
        before, after = self.command[:place], self.command[place + 1 :]
        # Of two flags for one setting, the later wins: for W&B, one that the file has after the trial's.
        named = [part.partition("=")[0] for part in after]
        return [*before, *after, *added, *(flag for flag in flags_of(trial) if flag.partition("=")[0] not in named)]

    def is_reached_by(self, score: float | None) -> bool:
        if score is None or self.target is None:
            return False
        return score >= self.target if self.maximize else score <= self.target

    def trials(self, count: int | None, seed: int) -> list[dict[str, Any]]:
        default = MOST_FITS + 1 if self.method == "grid" else DEFAULT_DRAWS
        count = min(filter(None, [count, self.run_cap]), default=default)
        trials = list(itertools.islice(self._values(random.Random(seed)), min(count, MOST_FITS + 1)))
        if len(trials) > MOST_FITS:
            raise UserError(f"The sweep has over {MOST_FITS:,} fits. Give fewer values, or a smaller --count.")
        return [dict(zip(self.parameters, values, strict=True)) for values in trials]

    def _values(self, rng: random.Random) -> Iterator[tuple[Any, ...]]:
        if self.method == "grid":
            return itertools.product(*(_listed(choices)[: MOST_FITS + 1] for choices in self.parameters.values()))
        return (tuple(_draw(choices, rng) for choices in self.parameters.values()) for _ in itertools.count())


def flags_of(trial: dict[str, Any]) -> tuple[str, ...]:
    """As W&B's agent spells them, but for a null, which it would spell None."""
    return tuple(f"--{name}={'null' if value is None else value}" for name, value in trial.items())


def _after_fit(path: Path, command: list[Any]) -> list[str]:
    def from_environment(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise UserError(f"{path}: command has {found[0]}, but {found[1]} is not set.")
        return os.environ[found[1]]

    parts = [ARGS if part == "${args_no_equals}" else str(part) for part in command]
    parts = parts[parts.index("fit") + 1 :] if "fit" in parts else []
    require(parts.count(ARGS) == 1, f"{path}: command", command, f"a fit that takes {ARGS}")
    if macros := [part for part in parts if part != ARGS and "${" in ENVIRONMENT_MACRO.sub("", part)]:
        raise UserError(f"{path}: {macros[0]} is not supported after `fit`. Only {ARGS} and ${{envvar:NAME}} are.")
    return [ENVIRONMENT_MACRO.sub(from_environment, part) for part in parts]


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
    except TypeError, ValueError, LookupError, AttributeError:
        usable = False
    ranges = "" if method == "grid" else f", or a min and a max with one of {', '.join(DISTRIBUTIONS)}"
    require(usable, where, choices, f"a list of values{ranges}")
