"""Run by torchrun on each node: the command lines in a file, one after another."""

import json
import sys
from pathlib import Path

import torch
from lightning import Callback
from matplotlib.figure import Figure

from streamkit.command import run
from tcmbn_lightning.evaluation import scoring


class FirstGradient(Callback):
    def on_before_optimizer_step(self, trainer, model, *_):
        if trainer.global_step == 0 and trainer.is_global_zero:
            gradient = {name: part.grad for name, part in model.named_parameters()}
            torch.save(gradient, Path(trainer.default_root_dir, "gradient.pt"))


def run_all(commands, patch=setattr):
    # Dropout and ATTN's sample points are drawn by each process for itself.
    patch(torch, "rand", lambda *shape, **_: torch.full(shape, 0.5))
    patch(Figure, "savefig", lambda *_, **__: None)
    for arguments in commands:
        patch(scoring, "MOST_EXACT_CELLS", 0 if "binned" in " ".join(arguments) else 2**24)
        assert run([*arguments, "--report=false"]) == 0


if __name__ == "__main__":
    run_all(json.loads(Path(sys.argv[1]).read_text()))
