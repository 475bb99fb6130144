"""Brings an event model's checkpoint of an earlier format up to the present one, in place."""

import math
from typing import Any

import torch

from tcmbn_lightning.models.base import EventModel
from tcmbn_lightning.models.point_processes import PointProcess


def migrate(checkpoint: dict[str, Any], model: EventModel) -> None:
    steps = {2: _to_format_2, 3: _to_format_3} | ({6: _to_format_6} if isinstance(model, PointProcess) else {})
    for version, step in steps.items():
        if checkpoint["format_version"] < version:
            step(checkpoint)
            checkpoint["format_version"] = version


def _to_format_2(checkpoint: dict[str, Any]) -> None:
    """Before any validation, format 1 has thresholds of 0.5 and an empty list for the labels' own."""
    if checkpoint["thresholds"].get("labels") == []:
        checkpoint["thresholds"] = {"model": math.nan, "baseline": math.nan}


def _to_format_3(checkpoint: dict[str, Any]) -> None:
    """The features' scales move from the weights to the schema, and the optimizers become torch's own."""
    weights, schema = checkpoint["state_dict"], checkpoint["schema"]
    schema["rates"] = weights.pop("baseline.rates").tolist()
    if is_plus := "encoder.pair_inner.weight" in weights:
        schema["training_gap"] = weights.pop("encoder.unit").item()
        del weights["encoder.rates"], weights["encoder.groups"]
    for optimizer in checkpoint.get("optimizer_states", []):
        first, states = optimizer["param_groups"][0], optimizer["state"]
        if "step" in first and "weight_decay" not in first:
            first |= torch.optim.Adam([torch.zeros(())], fused=True).defaults | first
            steps = first.pop("step")
            for state in states.values():
                state["step"] = torch.tensor(float(steps))
        elif is_plus:
            _move_average(checkpoint, first, states)


def _to_format_6(checkpoint: dict[str, Any]) -> None:
    """A point process measured time in mean gaps."""
    checkpoint["state_dict"]["head.unit"] = torch.ones(())


def _move_average(checkpoint: dict[str, Any], first_group: dict[str, Any], states: dict[int, Any]) -> None:
    """The weights were either the latest or their average, and the optimizer held the other, by strength of decay."""
    weights, steps = checkpoint["state_dict"], first_group.pop("steps", 0)
    strengths = {"head.logits": 0, "encoder.from_labels.weight": 3, "encoder.to_tilts.weight": 3}
    names = sorted(weights, key=lambda name: strengths.get(name, weights[name].ndim > 1))
    other = weights | {names[number]: state.pop("other") for number, state in states.items()}
    average, latest = (weights, other) if first_group.pop("holds_average", False) else (other, weights)
    checkpoint |= {"state_dict": average, "current_model_state": latest}
    checkpoint["averaging_state"] = {"n_averaged": torch.tensor(steps)}
    checkpoint["callbacks"]["RunningAverage"] = {"latest_update_step": checkpoint["global_step"]}
