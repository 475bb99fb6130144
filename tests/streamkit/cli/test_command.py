"""`lightning fit`, `validate` and `test`, as a user runs them."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml

from streamkit.command import run
from streamkit.storage.checkpoints import read_checkpoint
from tests.helpers import ROOT, small_table

FIXED_FIGURES = {
    *(
        "data",
        "data/sequences",
        "data/events",
        "data/labels",
        "fit/seconds",
        "fit/epochs_run",
        "train/events_per_second",
    ),
    *(f"{split}/{score}" for split in ("val", "test") for score in ("auc", "f1", "hamming", "nll")),
    *("baseline/auc", "baseline/f1"),
}


def test_the_installed_command_runs_calmly_with_no_data_folder():
    command = [Path(sys.executable).with_name("lightning"), "fit", "--config", ROOT / "conf/tcmbn_defi.yaml"]
    done = subprocess.run([*command, "--trainer.max_epochs=1"], capture_output=True, text=True, check=True)
    (folder,) = Path("runs").iterdir()
    assert done.stderr == ""
    assert "defi-simulated" in folder.name
    for shown in (
        "Data: defi-simulated",
        "5,000 sequences",
        "Personal frequency",
        f"Report: {folder}/report.html",
        f"Run: {folder}",
    ):
        assert shown in done.stdout
    assert len(done.stdout.splitlines()) < 25
    assert os.listdir() == ["runs"]


def test_top_level_help_does_not_import_torch():
    script = "import sys; from streamkit.command import run; run(['--help']); assert 'torch' not in sys.modules"
    assert "tcmbn_defi" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_fit_leaves_a_whole_run_folder(fit):
    run = fit(epochs=3)
    files = {
        "config.yaml",
        "best.ckpt",
        "last.ckpt",
        "metrics.json",
        "history.csv",
        "val_labels.csv",
        "test_labels.csv",
    }
    assert set(os.listdir(run.folder)) == files
    assert set(run.metrics) >= FIXED_FIGURES
    assert (run.metrics["data"], run.metrics["fit/epochs_run"]) == ("events", 3)
    labels = pd.read_csv(run.folder / "test_labels.csv")
    assert (labels.f1 @ labels.support) / labels.support.sum() == pytest.approx(run.metrics["test/f1"], abs=1e-5)
    assert f"{run.metrics['test/auc']:.4f}" in run.out


def test_a_runs_config_repeats_it_from_any_folder(fit, lightning, monkeypatch):
    first = fit("--seed_everything", 5, path="events.csv")
    scores = first.scores
    monkeypatch.chdir(first.folder)
    assert lightning("fit", "--config", "config.yaml").scores == scores


def test_an_epoch_without_validation_has_no_validation_scores(fit):
    history = pd.read_csv(fit("--trainer.check_val_every_n_epoch", 2, epochs=3).folder / "history.csv")
    assert history["val/auc"].notna().tolist() == [False, True, False]


@pytest.mark.parametrize("text", ["", "data:\n\tpath: x", "data: {time_format: %d/%m}"])
def test_a_broken_config_is_named(fit, text):
    Path("broken.yaml").write_text(text)
    run = fit("--config", "broken.yaml")
    assert (run.status, run.err.startswith("Error: broken.yaml")) == (2, True)


def test_later_configs_win_and_flags_win_wherever_they_stand(fit):
    Path("mine.yaml").write_text("model: {init_args: {d_model: 12, dropout: 0.3}}\ndata: {init_args: {batch_size: 5}}")
    config = yaml.safe_load((fit("--model.dropout", 0.2, "--config=mine.yaml").folder / "config.yaml").read_text())
    model = config["model"]["init_args"]
    assert (model["d_model"], model["dropout"], model["knowledge_weight"]) == (12, 0.2, 0.001)
    assert config["data"]["init_args"]["batch_size"] == 5


def test_training_stops_early_and_scores_the_best_epoch(fit):
    run = fit("--model.patience", 3, "--model.learning_rate", 0.05, epochs=100)
    curve = pd.read_csv(run.folder / "history.csv").set_index("epoch")["val/auc"]
    assert run.metrics["fit/best_epoch"] == curve.idxmax() == run.metrics["fit/epochs_run"] - 3
    assert run.metrics["val/auc"] == pytest.approx(curve.max(), abs=1e-6)
    assert torch.load(run.folder / "last.ckpt")["epoch"] + 1 == run.metrics["fit/epochs_run"]


@pytest.mark.parametrize(("command", "split"), [("test", "test"), ("validate", "val")])
@pytest.mark.parametrize("options", [[], ["--trainer.max_steps", 3], ["--trainer.val_check_interval", 2]], ids=str)
def test_a_checkpoint_alone_repeats_the_fits_scores(fit, lightning, command, split, options):
    trained = fit(*options)
    scored = lightning(command, "--ckpt_path", trained.folder / "best.ckpt")
    assert scored.folder != trained.folder
    assert f"{split}/f1" in scored.scores
    assert scored.scores.items() <= trained.scores.items()


def test_a_table_without_a_test_split_ends_with_validation_scores(fit):
    small_table().assign(split="train").to_csv("all.csv")
    run = fit(path="all.csv")
    assert "val scores" in run.out
    assert "test/auc" not in run.metrics


def test_an_undefined_auc_is_null(fit):
    small_table().assign(label="x", group=None).to_csv("constant.csv")
    assert fit(path="constant.csv").metrics["test/auc"] is None


def test_a_diverging_fit_names_the_cause(fit):
    run = fit("--model.learning_rate", 1e30)
    assert (run.status, "lower --model.learning_rate" in run.err) == (2, True)
    (kept,) = Path("runs").glob("*/*.ckpt")
    assert (kept.name, read_checkpoint(kept)["global_step"]) == ("last.ckpt", 0)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (None, "bad.csv does not exist"),
        ("", "bad.csv is empty"),
        ("entity,time,label\n", "bad.csv is empty of events"),
        ("entity,when,label\na,1,x\n", "bad.csv has no column 'time'. Its columns are: 'entity', 'when', 'label'"),
        ("entity,time,label\na,1,x\na,noon,x\n", "bad.csv: column 'time', data row 2: cannot read 'noon'"),
    ],
)
def test_a_bad_table_ends_with_status_2_and_no_run_folder(fit, text, named):
    if text is not None:
        Path("bad.csv").write_text(text)
    run = fit(path="bad.csv")
    assert (run.status, named in run.err, len(run.err.splitlines()) <= 3) == (2, True, True), run.err
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("train", "'train' is not a command"),
        ("fit", "Give --config"),
        ("fit --data.path events.csv", "Give --config"),
        ("fit --config tcmbn_defi --trainer.logger CSVLogger", "save_dir"),
        ("fit --config tcmbn_defi --seed_everything -1", "--seed_everything must be"),
        ("test", "Give a run's best.ckpt as --ckpt_path"),
        ("fit --config tcmbn_dfi", "tcmbn_defi, tcmbn_dunnhumby"),
        ("fit --config events", "needs --data.path"),
        ("fit --config tcmbn_defi --model.width 3", "width"),
        ("fit --config tcmbn_defi --model.components many", "components"),
        ("fit --config tcmbn_defi --model.dropout 1", "--model.dropout must be"),
        ("fit --config tcmbn_defi --data.batch_size 0", "--data.batch_size must be"),
        ("fit --config tcmbn_defi --trainer.accelerator abacus", "--trainer settings"),
    ],
)
def test_a_bad_command_line_ends_with_status_2(lightning, line, named):
    run = lightning(*line.split())
    assert (run.status, named in run.err, len(run.err.splitlines()) < 10) == (2, True, True), run.err


def test_a_data_folder_that_is_set_but_missing_is_an_error(lightning, monkeypatch):
    monkeypatch.setenv("TCMBN_DATA", "nowhere")
    run = lightning("fit", "--config", "tcmbn_defi")
    assert (run.status, "TCMBN_DATA is nowhere" in run.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "shown", "most_lines"),
    [
        ("fit", ["--data.path", "--data.entity", "--data.modes", "--trainer.max_epochs", "--ckpt_path"], 90),
        ("fit --config events", ["--data.labels", "--model.label_dropout"], 90),
        ("fit --config tcmbn_hm --config models/gru_cp", ["--data.replicate", "--data.window", "--model.width"], 90),
        ("fit --config tensor", ["--data.value", "--model.rank"], 75),
        ("predict", ["--output", "--top_k", "--horizon", "--data.path"], 16),
        ("graph", ["--positions", "--binary"], 20),
    ],
)
def test_help_has_the_settings_that_users_need_first(capsys, monkeypatch, line, shown, most_lines):
    monkeypatch.setenv("COLUMNS", "120")
    with pytest.raises(SystemExit, match="0"):
        run([*line.split(), "--help"])
    lines = capsys.readouterr().out.splitlines()
    assert set(shown) <= {own.split()[0] for own in lines if own}
    assert len(lines) <= most_lines
