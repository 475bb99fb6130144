"""Draws which labels go together, as training goes and once it has ended."""

from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import WandbLogger

from streamkit.errors import require
from streamkit.runs.run_folder import RunFolder
from tcmbn_lightning.graphs.files import save_graphs
from tcmbn_lightning.graphs.label_graph import Scale, Sparsity
from tcmbn_lightning.graphs.pooling import DEFAULT_LABELS, Selection, model_graphs, require_graph


class LabelGraphs(Callback):
    """Writes `graphs/epoch-N/` and `graphs/final/` in the run's folder, and sends the pictures to W&B when it is on.

    Args:
        every_n_epochs: 0 draws only the final graphs, which in a run are the best epoch's.
        positions: One graph for each: 1 is after every entity's first event. Left open, all events are pooled.
        gamma: LSSA's penalty. Given, all that it leaves is drawn, as in the paper.
        edges: By default one and a half a label, up to 120.
        scale: What LSSA gets with `gamma`; by default the covariance.
        max_labels: Only so many labels, the most frequent in training.
    """

    def __init__(
        self,
        every_n_epochs: int = 10,
        positions: int | list[int] | None = None,
        gamma: float | None = None,
        edges: int | None = None,
        scale: Scale | None = None,
        max_labels: int = DEFAULT_LABELS,
    ) -> None:
        require(every_n_epochs >= 0, "every_n_epochs", every_n_epochs, "0 or more")
        self._every, self._sparsity = every_n_epochs, Sparsity(gamma, edges, scale)
        self._selection = Selection(() if positions is None else positions, max_labels=max_labels)

    def on_fit_start(self, trainer: Trainer, pl_module: Any) -> None:
        """What cannot be drawn is refused before any training."""
        require_graph(pl_module)
        list(self._selection.chosen(trainer.datamodule.events, pl_module.schema.time_unit))  # type: ignore[attr-defined]

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        epoch = trainer.current_epoch + 1
        if trainer.state.fn == "validate":
            self._draw(trainer, pl_module, "final")
        elif self._every and epoch % self._every == 0 and not trainer.sanity_checking:
            self._draw(trainer, pl_module, f"epoch-{epoch}")

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        # A run goes on to validate its best epoch.
        if not RunFolder.of(trainer):
            training = pl_module.training
            self._draw(trainer, pl_module.eval(), "final")
            pl_module.train(training)

    def _draw(self, trainer: Trainer, model: Any, name: str) -> None:
        if not trainer.is_global_zero:
            return
        data, run = trainer.datamodule, RunFolder.of(trainer)  # type: ignore[attr-defined]
        graphs = model_graphs(model, data.events, data.window, self._selection, self._sparsity)
        pictures = save_graphs(graphs, Path(run.path if run else trainer.default_root_dir, "graphs", name))
        for logger in trainer.loggers:
            if isinstance(logger, WandbLogger):
                captions = [f"{graph.title}, {name}" for graph in graphs]
                logger.log_image("graphs", list(map(str, pictures)), trainer.global_step, caption=captions)
