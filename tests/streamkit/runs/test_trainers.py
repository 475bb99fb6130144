"""Lightning's settings work or are refused at the start, for the command and for Python alike."""

import os
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.strategies import SingleDeviceStrategy

import tcmbn_lightning
from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, EventsData
from tests.helpers import quiet_trainer, small_table


class Interrupt(Callback):
    def on_train_batch_end(self, trainer, model, outputs, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (2, 6):
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    "setting",
    [
        "precision=64",
        "precision=bf16-true",
        "strategy=ddp_spawn",
        "strategy=ddp_fork",
        "val_check_interval=1000",
        "val_check_interval=00:00:10:00",
        "limit_test_batches=0.01",
        "check_val_every_n_epoch=0",
        "accumulate_grad_batches=0",
        "barebones=true",
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_any_training(fit, setting):
    run = fit(f"--trainer.{setting}")
    assert (run.status, setting.partition("=")[0] in run.err, Path("runs").exists()) == (2, True, False)


def test_mixed_precision_trains_with_clipping(lightning, table):
    plain = "fit", "--config=events", "--data.path", table, "--trainer.max_epochs=2", "--trainer.gradient_clip_val=1"
    exact, mixed = lightning(*plain), lightning(*plain, "--trainer.precision=bf16-mixed")
    assert mixed.metrics["test/nll"] == pytest.approx(exact.metrics["test/nll"], rel=0.02)


def test_without_validation_in_training_the_threshold_is_still_chosen_on_it(fit, lightning):
    usual, unvalidated = fit(epochs=1), fit("--trainer.limit_val_batches=0", epochs=1)
    assert unvalidated.scores == usual.scores
    best, last = (
        lightning("test", "--ckpt_path", unvalidated.folder / name).metrics for name in ("best.ckpt", "last.ckpt")
    )
    assert (best["test/f1"], last["test/auc"]) == (usual.metrics["test/f1"], usual.metrics["test/auc"])
    assert {last[name] for name in ("test/f1", "test/hamming", "test/threshold", "baseline/f1")} == {None}


@pytest.mark.parametrize("model", ["tcmbn", "tcmbn_plus"])
@pytest.mark.slow
def test_a_run_that_validates_within_epochs_resumes_to_an_unbroken_ones_scores(lightning, table, model, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    command = "fit", "--config=events", f"--config=models/{model}", "--data.path", table, "--data.batch_size=4"
    command += "--trainer.max_epochs=4", "--trainer.val_check_interval=0.25"
    broken = lightning(*command, f"--trainer.callbacks+={__name__}.Interrupt")
    assert broken.status == 130
    monkeypatch.delattr(Interrupt, "on_train_batch_end")
    resumed, unbroken = lightning(*broken.out.split("To resume: lightning ")[1].split()), lightning(*command)
    assert resumed.scores == unbroken.scores
    pd.testing.assert_series_equal(*(pd.read_csv(run.folder / "history.csv")["val/nll"] for run in (resumed, unbroken)))


@pytest.mark.slow
def test_with_one_label_both_ways_keep_the_epoch_of_the_best_time(lightning):
    small_table().assign(label="visit", group=None).to_csv("visits.csv")
    run = lightning("fit", "--config=events", "--data.path=visits.csv", "--model.learning_rate=0.05")
    curve = pd.read_csv(run.folder / "history.csv").set_index("epoch")["val/time_nll"]
    assert 1 < run.metrics["fit/best_epoch"] == curve.idxmin() < len(curve)
    predictor = tcmbn_lightning.fit("visits.csv", tcmbn_lightning.TCMBNPlus(learning_rate=0.05), verbose=False)
    assert predictor.scores["val/time_nll"] == pytest.approx(curve.min())


def test_apples_gpu_is_passed_over_and_refused_where_it_is_chosen(lightning, table, monkeypatch):
    for package in ("fabric", "pytorch"):
        monkeypatch.setattr(f"lightning.{package}.accelerators.MPSAccelerator.is_available", staticmethod(lambda: True))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Trainer(logger=False, devices=1).strategy.root_device.type == "mps"
    command = "fit", "--config=events", "--data.path", table, "--trainer.max_epochs=1"
    predictor = tcmbn_lightning.fit(table, max_epochs=1, verbose=False)
    assert lightning(*command).metrics["test/auc"] == pytest.approx(predictor.scores["test/auc"])
    assert "Give the accelerator cpu or cuda" in lightning(*command, "--trainer.accelerator=mps").err
    monkeypatch.setattr(SingleDeviceStrategy, "setup_environment", lambda _: None)
    with pytest.raises(UserError, match="'mps' lacks float64"):
        quiet_trainer(strategy=SingleDeviceStrategy("mps")).fit(TCMBN(), EventsData(table))


def test_pythons_fit_takes_the_trainers_settings_and_otherwise_leaves_no_files(lightning):
    frame = small_table()
    predictor = tcmbn_lightning.fit(frame, max_epochs=2, verbose=False, accelerator="cpu", window=9)
    assert os.listdir() == []
    predictor.save("model.ckpt")
    assert tcmbn_lightning.load("model.ckpt").scores == predictor.scores != {}
    tcmbn_lightning.fit(frame, max_epochs=2, verbose=False, logger=True, log_every_n_steps=1)
    assert pd.read_csv(*Path("runs").glob("lightning_logs/*/metrics.csv"))["val/auc"].notna().sum() >= 2
    tcmbn_lightning.fit(frame, max_epochs=1, verbose=False, default_root_dir="kept")
    assert len([*Path("kept").glob("*/report.html")]) == 1
    with pytest.raises(UserError, match=r"no setting 'lables'\. The nearest are labels"):
        tcmbn_lightning.fit(frame, lables="item")


def test_a_runs_best_checkpoint_has_its_scores(fit):
    run = fit()
    expected = run.scores | {name: own for name, own in run.metrics.items() if name.startswith("compared/")}
    assert tcmbn_lightning.load(run.folder / "best.ckpt").scores == pytest.approx(expected, rel=1e-6)
