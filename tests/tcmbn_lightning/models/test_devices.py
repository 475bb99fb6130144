"""torch's meta device holds no values, so whatever would wait for a GPU fails on it."""

from types import SimpleNamespace

import pytest
import torch

from streamkit.private import average_of
from tcmbn_lightning import TCMBN, TCMBNPlus
from tcmbn_lightning.training.averaging import RunningAverage
from tcmbn_lightning.training.epoch_figures import EpochFigures
from tests.helpers import loaded_file, shop

SALES, PEOPLE, ITEMS = shop(30)
ALL = {"amount": "units", "features": "store", "entity_table": PEOPLE, "entity_features": "born,region"}
ALL |= {
    "label_table": ITEMS.assign(launched="2023-05-01"),
    "label_features": "aisle,launched",
    "screen_features": False,
}
META = torch.device("meta")


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    ("kind", "settings"), [(TCMBNPlus, {}), (TCMBNPlus, ALL), (TCMBNPlus, ALL | {"horizon": 28}), (TCMBN, {})]
)
def test_a_training_step_never_waits_for_the_device(kind, settings, is_large, monkeypatch):
    for name, size in {"FEW_LABELS": 10, "CORE_LABELS": 4, "OWNED_LABELS": 8}.items() if is_large else ():
        monkeypatch.setattr(f"tcmbn_lightning.data.dataset.{name}", size)
    data, model = loaded_file(SALES, "fit", entity="customer", time="date", labels="item", **settings), kind()
    model.build(data.schema)
    data.use_labels_of(model.schema)
    trainer = SimpleNamespace(ckpt_path=None, strategy=SimpleNamespace(root_device=META), global_step=1)
    averaging, figures, batch = RunningAverage(), EpochFigures(), next(iter(data.train_dataloader())).to(META)
    averaging.on_fit_start(trainer, model.to(META))
    figures.on_train_epoch_start(trainer, model)
    (loss := model.training_step(batch, 0)).backward()
    for callback in (averaging, figures):
        callback.on_train_batch_end(trainer, model, {"loss": loss.detach()}, batch, 0)
    assert (average_of(averaging).n_averaged.item(), loss.device) == (1, META)
