"""Resuming, scoring on other data, and checkpoints that cannot be used."""

import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, EventsData, load
from tests.helpers import quiet_trainer, small_table


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def test_a_resumed_run_ends_as_an_unbroken_one(fit, lightning):
    unbroken, first = fit(epochs=13), fit(epochs=10)
    resumed = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--trainer.max_epochs", 13)
    assert resumed.metrics["fit/epochs_run"] == 3
    assert resumed.scores == unbroken.scores
    torch.testing.assert_close(
        weights(resumed.folder / "last.ckpt"), weights(unbroken.folder / "last.ckpt"), atol=0, rtol=0
    )
    curves = [
        pd.read_csv(run.folder / "history.csv")[["epoch", "train/loss", "val/auc"]] for run in (resumed, unbroken)
    ]
    pd.testing.assert_frame_equal(*curves)


@pytest.mark.slow
def test_the_run_that_compiles_the_kernels_ends_as_those_that_read_the_cache(fit, tmp_path):
    cached = fit("--model.components", 64)
    command = [sys.executable, "-m", "streamkit", "fit", "--config", cached.folder / "config.yaml"]
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([*command, "--trainer.default_root_dir=compiling"], env=empty_cache, check=True)
    (compiled,) = Path("compiling").glob("*/last.ckpt")
    torch.testing.assert_close(weights(compiled), weights(cached.folder / "last.ckpt"), atol=0, rtol=0)


@pytest.fixture
def past_its_best(fit):
    run = fit("--model.patience", 2, "--model.learning_rate", 0.05, epochs=100)
    assert run.metrics["fit/best_epoch"] < run.metrics["fit/epochs_run"]
    return run


def test_a_run_that_had_stopped_early_resumes_to_its_best_checkpoint(past_its_best, lightning):
    last = past_its_best.folder / "last.ckpt"
    resumed = lightning("fit", "--ckpt_path", last)
    assert resumed.metrics["fit/epochs_run"] == 0
    assert resumed.scores == past_its_best.scores
    assert (resumed.folder / "best.ckpt").read_bytes() == (past_its_best.folder / "best.ckpt").read_bytes()


def test_a_last_checkpoint_resumes_without_its_folder(past_its_best, lightning):
    shutil.copy(past_its_best.folder / "last.ckpt", "moved.ckpt")
    resumed = lightning("fit", "--ckpt_path", "moved.ckpt")
    assert resumed.metrics["fit/best_epoch"] > past_its_best.metrics["fit/epochs_run"]


def test_resuming_on_other_data_forgets_the_old_best(past_its_best, lightning):
    small_table(seed=1).to_csv("other.csv")
    resumed = lightning("fit", "--ckpt_path", past_its_best.folder / "last.ckpt", "--data.path", "other.csv")
    assert resumed.metrics["fit/best_epoch"] > past_its_best.metrics["fit/epochs_run"]


def test_a_last_checkpoint_resumes_beside_a_damaged_best_one(past_its_best, lightning):
    os.truncate(past_its_best.folder / "best.ckpt", 3000)
    resumed = lightning("fit", "--ckpt_path", past_its_best.folder / "last.ckpt")
    assert ("sought anew" in resumed.out, resumed.metrics["fit/epochs_run"] > 2) == (True, True)


def test_resuming_on_data_that_lacks_a_label_keeps_q(table):
    quiet = quiet_trainer(max_epochs=1)
    quiet.fit(TCMBN(components=2, knowledge_weight=0.1), EventsData(table))
    quiet.save_checkpoint("first.ckpt")
    for fewer in (small_table().replace("coin-003", "coin-002"), small_table().query("label != 'coin-003'")):
        model = TCMBN(components=2, knowledge_weight=0.1)
        quiet_trainer(max_epochs=2).fit(model, EventsData(fewer), ckpt_path="first.ckpt")
        assert (model.schema.q, model.knowledge.q.tolist()) == ({"action": 1, "coin": 1}, [1, 1])


def test_every_way_to_load_refuses_flipped_weights(fit, lightning, table):
    best = fit().folder / "best.ckpt"
    stored = bytearray(best.read_bytes())
    stored[stored.index(weights(best)["head.to_means.bias"].numpy().tobytes()) + 2] ^= 64
    best.write_bytes(stored)
    assert "damaged" in lightning("predict", "--ckpt_path", best, "--output=next.csv").err
    with_trainer = partial(quiet_trainer().test, TCMBN(components=4), EventsData(table))
    for read in (load, TCMBN.load_from_checkpoint, with_trainer):
        with pytest.raises(UserError, match="damaged"):
            read(best)


def test_model_settings_that_differ_from_the_checkpoints_are_never_dropped_silently(fit, lightning):
    trained = fit()
    best = trained.folder / "best.ckpt"
    refused = lightning("fit", "--ckpt_path", best, "--model.learning_rate=0.5")
    assert (refused.status, "model.learning_rate 0.006, so it cannot be 0.5" in refused.err) == (2, True)
    noted = lightning("test", "--config", "tcmbn_defi", "--ckpt_path", best)
    assert "model.components is the checkpoint's 4, not the config's 64" in noted.out
    assert noted.metrics["test/auc"] == trained.metrics["test/auc"]


def test_scoring_matches_labels_by_name_and_counts_unknown_ones(fit, lightning):
    best, frame = fit().folder / "best.ckpt", small_table(seed=1).assign(split="test")
    frame.to_csv("known.csv")
    pd.concat([frame, frame.head(1).assign(label="A new one")]).to_csv("more.csv")
    known, more = (lightning("test", "--ckpt_path", best, "--data.path", path) for path in ("known.csv", "more.csv"))
    assert more.scores == known.scores
    assert "1 rows with a label that the model never saw" in more.out


def test_a_checkpoint_for_other_labels_or_another_edition_is_refused(fit, lightning):
    best = fit().folder / "best.ckpt"
    small_table().assign(label=lambda rows: "other " + rows.label).to_csv("other.csv")
    assert "is for other labels" in lightning("test", "--ckpt_path", best, "--data.path", "other.csv").err
    assert "the data found here is defi-simulated" in lightning("test", "--ckpt_path", best, "--data.path", "null").err


def test_a_config_cannot_cancel_the_checkpoint(fit, lightning):
    trained = fit()
    scored = lightning("test", "--ckpt_path", trained.folder / "best.ckpt", "--config", trained.folder / "config.yaml")
    assert scored.metrics["test/nll"] == trained.metrics["test/nll"]


def test_times_in_another_unit_are_refused(fit, lightning):
    small_table().eval("time = time * 86400").to_csv("seconds.csv")
    run = lightning("test", "--ckpt_path", fit().folder / "best.ckpt", "--data.path", "seconds.csv")
    assert (run.status, "median gap" in run.err) == (2, True)


def test_weights_saved_from_python_can_be_scored_but_not_resumed(table, lightning):
    model, data = TCMBN(components=np.int64(2), learning_rate=np.float64(0.01)), EventsData(table)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, data)
    trainer.save_checkpoint("python.ckpt", weights_only=True)
    (expected,) = trainer.test(model, data, verbose=False)
    assert lightning("test", "--ckpt_path", "python.ckpt").scores == pytest.approx(expected, abs=1e-6)
    assert "holds only weights" in lightning("fit", "--ckpt_path", "python.ckpt").err


class RunsOnLoad:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_a_checkpoint_that_cannot_be_used_gets_a_plain_message_and_runs_nothing(fit, lightning, monkeypatch):
    best = fit().folder / "best.ckpt"
    good = torch.load(best)
    Path("cut.ckpt").write_bytes(best.read_bytes()[:5000])
    torch.save(good | {"format_version": 99}, "newer.ckpt")
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save(good | {"extra": RunsOnLoad()}, "pickled.ckpt")
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    good["settings"]["model"]["class_path"] = "planted.Model"
    torch.save(good, "planted.ckpt")

    messages = {
        "absent": "no checkpoint at",
        "cut": "cut off",
        "newer": "format 99",
        "foreign": "not written by this program",
        "pickled": "not a checkpoint",
        "planted": "Add --model planted.Model",
    }
    for name, message in messages.items():
        run = lightning("test", "--ckpt_path", f"{name}.ckpt")
        assert (run.status, message in run.err) == (2, True), run.err
    assert not Path("ran").exists()
    assert "planted" not in sys.modules
