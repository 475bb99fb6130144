"""What the stream started with: shown on the console, and written as a config."""

from dataclasses import asdict
from typing import Any

import numpy as np
import yaml
from lightning import Callback, Trainer

from sftl_lightning.stream.decomposition import Decomposition
from sftl_lightning.tuning.start import TOO_FEW
from streamkit.runs.progress import show
from streamkit.runs.run_folder import RunFolder
from streamkit.tables.moments import shown_span
from streamkit.tables.times import DAYS, shown_times


class ChosenSettings(Callback):
    """Writes `chosen.yaml`. Given as a later `--config`, it spares another fit the search."""

    def on_train_start(self, trainer: Trainer, pl_module: Any) -> None:
        if not (run := RunFolder.of(trainer)):
            return
        state = pl_module.state
        show(trainer, *_describe(state, trainer.datamodule), "")  # type: ignore[attr-defined]
        scaling = state.scaling
        units = {"scale_by": scaling.modes} if scaling.modes else {"center": scaling.center, "scale": scaling.scale}
        config = {"model": {"class_path": "sftl_lightning.SFTL", "init_args": asdict(state.settings) | units}}
        (run.path / "chosen.yaml").write_text(yaml.safe_dump(config, sort_keys=False, default_flow_style=None))


def _describe(state: Decomposition, data: Any) -> list[str]:
    settings, modes = state.settings, state.columns.modes
    unit = " days" * (state.time_unit == DAYS)
    lengths = zip(settings.by_mode("lengthscale", len(modes)), modes, strict=True)
    form = {"cp": "CP", "tucker": "Tucker"}[settings.form]
    lines = [
        f"Model: {form} of rank {settings.rank}, kernel {settings.kernel}",
        "  lengthscales: " + ", ".join(f"{length:.3g}{unit} for {mode}" for length, mode in lengths),
    ]
    if state.own:
        cycles = ", ".join(shown_span(period, state.time_unit) for period in np.ravel(settings.cycles or []))
        least, most = (f"{own(state.own.blend.shares):.0%}" for own in (min, max))
        lines.append(f"  each series has its own level and trend{f', and cycles of {cycles}' if cycles else ''}")
        share = least if least == most else f"{least} to {most}"
        lines.append(f"  these make {share} of an answer" + ", and the shared factors the rest" * (least != "100%"))
    if settings.counts:
        lines.append("  the values are taken as counts")
    if state.scaling.modes:
        lines.append(f"  values are scaled for each {' and '.join(state.scaling.modes)}")
    if data.start == len(data.entries):
        lines.append("  the checkpoint has already learned all of this data")
    elif np.isfinite(state.latest.time):
        (time,) = shown_times([state.latest.time], state.time_unit)
        lines.append(f"  continuing from {time}, after {state.factors.posterior.entry_count:,} entries")
    elif settings.tuning_passes and not state.tuned_on:
        lines.append(f"  {TOO_FEW}")
    return lines
