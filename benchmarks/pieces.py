"""What each compiled kernel gains: training speed with it, over that with its plain torch twin, on one thread."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import torch

import tcmbn_lightning
from benchmarks.fits import NAMES, print_header, print_row
from benchmarks.speed import table_for

# The module that chooses each kernel, a model that has it, and that model's sequences a step.
PIECES = {
    "GRU": ("gru", tcmbn_lightning.RNNCMBN, 64),
    "Transformer block": ("transformer", tcmbn_lightning.TCMBN, 8),
    "Mixture head": ("heads", tcmbn_lightning.TCMBN, 8),
    "Tilted head": ("tilted", tcmbn_lightning.TCMBNPlus, None),
    "Lookups by label": ("lookups", tcmbn_lightning.TCMBNPlus, None),
}
SHORT_FIT = {"max_epochs": 3, "limit_train_batches": 10, "limit_val_batches": 1, "limit_test_batches": 1}


def speed(table: Path, model: type, batch_size: int | None) -> float:
    fitted = tcmbn_lightning.fit(table, model(), verbose=False, batch_size=batch_size, accelerator="cpu", **SHORT_FIT)
    return fitted.model.task.fit_figures()["train/events_per_second"]


def main() -> None:
    torch.set_num_threads(1)
    print_header("Kernel", *NAMES)
    with tempfile.TemporaryDirectory() as scratch:
        tables = [table_for(name, Path(scratch)) for name in NAMES]
        for piece, (module, *setting) in PIECES.items():
            compiled = [speed(table, *setting) for table in tables]
            with patch(f"tcmbn_lightning.nn.{module}.kernels_apply", lambda _: False):
                gains = [own / speed(table, *setting) for own, table in zip(compiled, tables, strict=True)]
            print_row(piece, *(f"{gain:.1f}" for gain in gains))


if __name__ == "__main__":
    main()
