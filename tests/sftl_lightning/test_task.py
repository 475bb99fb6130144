"""`lightning fit`, `test` and `predict` on tensors."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from pandas.testing import assert_frame_equal

from sftl_lightning import SFTL, TensorData, TensorStream
from sftl_lightning.data import simulation
from streamkit.runs import best_and_last
from tests.sftl_lightning.helpers import FIXED, MODES, waves, with_splits

FRAME = waves()
SPLIT = with_splits(FRAME, test=0.2, val=0.1)
QUERIES = waves(seed=1).drop(columns="value").assign(time=lambda frame: frame.time * 1.25)


def answers(run, queries=QUERIES):
    return TensorStream.load(run.folder / "last.ckpt").predict(queries)


def scores(run):
    return {name: value for name, value in run.metrics.items() if name.startswith(("online/", "val/", "test/"))}


def test_the_simulation_recovers_the_entries_and_the_factors(lightning):
    run = lightning("fit", "--config", "conf/sftl_simulation.yaml")
    assert (run.metrics["data"], run.err) == ("slides-simulated", "")
    stream, times = TensorStream.load(run.folder / "best.ckpt"), np.linspace(0, 1, 200)
    truth = stream.predict(simulation.simulate(0).query("split == 'test'"))
    errors = ((truth["mean"] - truth.value) ** 2).groupby([truth.mode1, truth.mode2]).mean()
    assert np.sqrt(errors.max()) < 0.03
    assert run.metrics["test/rmse"] == pytest.approx(np.sqrt(errors.mean()), rel=1e-5)
    for mode, objects in simulation.FACTORS.items():
        for name, factor in objects.items():
            assert abs(np.corrcoef(stream.factors(mode, times, [name])["mean"], factor(times))[0, 1]) > 0.95
    assert {path.name for path in run.folder.iterdir()} == {
        *("config.yaml", "chosen.yaml", "best.ckpt", "last.ckpt", "metrics.json", "history.csv"),
        *("online.csv", "online.png", "anomalies.csv", "trajectories.png"),
        *("alarms.csv", "backtest.csv", "forecast.png"),
    }


@pytest.mark.slow
def test_the_first_run_says_that_it_compiles_and_ends_as_later_ones(fit_frame, tmp_path):
    cached = fit_frame(FRAME, "--model.form=tucker")
    command = [sys.executable, "-m", "streamkit", "fit", "--config", cached.folder / "config.yaml"]
    empty_cache = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [*command, "--trainer.default_root_dir=first"], env=empty_cache, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("\n"), done.stderr.startswith("Compiling")) == (0, 1, True)
    (first,) = Path("first").glob("*/last.ckpt")
    assert_frame_equal(TensorStream.load(first).predict(QUERIES), answers(cached), check_exact=True)


def test_scores_are_those_of_the_python_api(fit_frame, lightning):
    run = fit_frame(SPLIT, settings=["--model.tuning_passes=50"])
    stream = TensorStream(MODES, tuning_passes=50)
    stream.update(SPLIT)
    expected = {f"online/{name}": score for name, score in stream.scores.items()}
    for split in ("val", "test"):
        found = stream.predict(SPLIT[SPLIT.split == split])
        errors = (found.value - found["mean"]).abs()
        expected |= {f"{split}/rmse": np.sqrt((errors**2).mean()), f"{split}/mae": errors.mean()}
        expected[f"{split}/coverage90"] = (errors < 1.6449 * found["std"]).mean()
    assert scores(run) == pytest.approx(expected, rel=1e-5)
    again = lightning("test", "--ckpt_path", run.folder / "best.ckpt")
    assert scores(again) == {name: score for name, score in scores(run).items() if name.startswith("test/")}


def test_chosen_settings_repeat_the_run(fit_frame, lightning):
    run = fit_frame(SPLIT, settings=["--model.tuning_passes=50"])
    assert scores(
        lightning("fit", "--config", run.folder / "config.yaml", "--config", run.folder / "chosen.yaml")
    ) == scores(run)


def test_a_table_without_splits_is_learned_whole_and_its_scores_are_named_so(fit_frame):
    run = fit_frame(FRAME)
    assert set(scores(run)) == {"online/rmse", "online/mae", "online/coverage90"}
    assert "Before learning each entry" in run.out
    curve = pd.read_csv(run.folder / "online.csv").iloc[-1]
    assert (curve.entries, curve.running_rmse) == (len(FRAME), pytest.approx(run.metrics["online/rmse"], rel=1e-5))


@pytest.mark.parametrize("options", [[], ["--model.form=tucker", "--model.keep_history=false"]])
def test_results_ignore_the_chunk_size_and_the_row_order(fit_frame, options):
    runs = fit_frame(SPLIT, *options), fit_frame(SPLIT.sample(frac=1), "--data.chunk_size=7", *options)
    assert "test/rmse" in scores(runs[0])
    assert scores(runs[0]) == pytest.approx(scores(runs[1]))
    assert_frame_equal(*(answers(run, QUERIES[QUERIES.time > 60]) for run in runs), check_exact=True)
    assert_frame_equal(*(pd.read_csv(run.folder / "online.csv") for run in runs))


def test_a_later_file_continues_the_stream(fit_frame, lightning):
    late = FRAME[FRAME.time >= 35].replace({"site3": "newcomer"})
    first = fit_frame(FRAME[FRAME.time < 35], "--model.noise_memory=.inf")
    late.to_parquet("late.parquet")
    second = lightning(
        "fit", "--ckpt_path", first.folder / "last.ckpt", "--data.path=late.parquet", "--data.modes=sensor,site"
    )
    whole = fit_frame(pd.concat([FRAME[FRAME.time < 35], late]), "--model.noise_memory=.inf")
    assert_frame_equal(answers(second), answers(whole), rtol=1e-10)
    assert pd.read_csv(second.folder / "online.csv").entries.max() == len(late)


def test_a_broken_run_resumes_at_its_offset_and_a_finished_one_learns_nothing_twice(fit_frame, lightning, monkeypatch):
    whole, step = fit_frame(SPLIT), SFTL.training_step
    with monkeypatch.context() as patch:
        patch.setattr(best_and_last, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(SFTL, "training_step", lambda self, batch, batch_idx: step(self, batch, 1 // (3 - batch_idx)))
        with pytest.raises(ZeroDivisionError):
            fit_frame(SPLIT, "--data.chunk_size=50", "--trainer.default_root_dir=broken")
    resumed = lightning("fit", "--ckpt_path", *Path("broken").glob("*/last.ckpt"))
    again = lightning("fit", "--ckpt_path", resumed.folder / "last.ckpt")
    assert "already learned all" in again.out
    for run in (resumed, again):
        assert scores(run) == pytest.approx(scores(whole))
        assert_frame_equal(answers(run), answers(whole), check_exact=True)
        assert (run.folder / "anomalies.csv").read_text() == (whole.folder / "anomalies.csv").read_text()


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        ({"time": [70, 1200, 71]}, [], "later.csv, data row 2: its time, 1200, is 1,129 after"),
        ({"value": [1, 2, "-inf"]}, [], "later.csv: column 'value', data row 3: '-inf'"),
        ({"value": ["off", 2, 3]}, [], "later.csv: column 'value', data row 1: 'off'"),
        ({"depth": 1}, ["--data.modes=[site, sensor, depth]"], "but the stream has ['site', 'sensor']"),
        ({}, ["--model.rank=4"], "was trained with model.rank 3"),
    ],
)
def test_a_later_file_that_does_not_follow_on_is_refused(fit_frame, lightning, change, options, named):
    checkpoint = fit_frame(FRAME).folder / "last.ckpt"
    before = checkpoint.read_bytes()
    FRAME[:3].assign(time=59).assign(**change).to_csv("later.csv", index=False)
    refused = lightning("fit", "--ckpt_path", checkpoint, "--data.path=later.csv", *options)
    assert (refused.status, named in refused.err) == (2, True), refused.err
    assert (checkpoint.read_bytes(), len(os.listdir("runs"))) == (before, 1)


def test_a_stream_saved_from_python_serves_the_commands(lightning, no_pictures):
    stream = TensorStream(MODES, **FIXED)
    stream.update(FRAME[FRAME.time <= 30])
    stream.save("stream.ckpt")
    FRAME[FRAME.time >= 30].to_csv("later.csv", index=False)
    run = lightning("fit", "--ckpt_path=stream.ckpt", "--data.path=later.csv")
    stream.update(FRAME[FRAME.time >= 30])
    assert_frame_equal(answers(run), stream.predict(QUERIES))


@pytest.mark.parametrize("output", ["out.csv", "new/out.parquet"])
def test_predict_keeps_the_querys_rows_and_columns(fit_frame, lightning, output):
    run = fit_frame(FRAME)
    queries = QUERIES.sample(frac=1, random_state=0, ignore_index=True).assign(note="x", id=lambda frame: -frame.index)
    queries.loc[3, "site"], queries.loc[5, "time"] = "unheard of", np.nan
    queries.to_parquet("queries.parquet")
    done = lightning(
        "predict", "--ckpt_path", run.folder / "best.ckpt", "--data.path=queries.parquet", "--output", output
    )
    written = pd.read_csv(output) if output.endswith("csv") else pd.read_parquet(output)
    assert_frame_equal(written, answers(run, queries))
    assert "1 name an object that was never seen" in done.out
    assert "1 rows without a time" in done.out


def test_names_stay_text_in_pictures_and_spreadsheets(lightning):
    names = {"site0": "=1+1", "site1": r"$\frac{$", "site2": "北京", "site3": "-7"}
    FRAME.replace(names).rename(columns={"site": "on", "sensor": "2020"}).to_csv("odd.csv", index=False)
    run = lightning(
        "fit", "--config=tensor", "--data.path=odd.csv", "--data.modes=[on, 2020]", "--model.tuning_passes=0"
    )
    lightning("predict", "--ckpt_path", run.folder / "best.ckpt", "--output=out.csv")
    expected = {"'=1+1", r"$\frac{$", "北京", "-7"}
    assert set(pd.read_csv("out.csv")["on"]) == set(pd.read_csv(run.folder / "anomalies.csv")["objects.on"]) == expected
    assert run.err == ""


def test_without_a_history_no_observation_is_stored(fit_frame):
    marked = FRAME.copy()
    marked.loc[100, "value"] = 123.456
    run = fit_frame(marked, "--model.keep_history=false")
    checkpoint = torch.load(run.folder / "last.ckpt", weights_only=True)
    assert not len(checkpoint["stream"]["posterior"]["history"]["times"])
    assert "123.456" not in repr(checkpoint)
    assert pd.read_csv(run.folder / "anomalies.csv").iloc[0].to_dict() == {
        "anomaly": pytest.approx(500, rel=0.9),
        "row": 101,
    }


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("fit --config tensor", "needs --data.path"),
        ("fit --config tensor --data.path t.csv", "--data.modes '[site, sensor]'"),
        ("fit --config tensor --data.path t.csv --data.modes site --model.form tucker", "there is one mode"),
        ("fit --config tensor --data.path t.csv --data.modes site --model.bounds {x:[0,1]}", "bounds"),
        ("predict --ckpt_path s.ckpt --horizon 24h --output o.csv", "Give --horizon as a number"),
        ("predict --ckpt_path s.ckpt --horizon 0.1 --output o.csv", "shorter than the step"),
        ("predict --ckpt_path s.ckpt --grid 1e-8 --output o.csv", "the limit is"),
        ("predict --ckpt_path s.ckpt --horizon 5 --data.path t.csv --output o.csv", "read no table"),
        ("fit --config tensor --data.path t.csv --data.modes site,time", "must be different columns"),
        ("fit --config tensor --data.path t.csv --data.modes site,sensor --data.value y", "no column 'y'"),
        ("fit --config tensor --data.path t.csv --data.modes site,sensor --model.rank [2,3]", "one number for CP"),
        ("fit --config sftl_fitrecord", "fitRecord_50k.npy"),
        ("predict --data.path t.csv --output o.csv", "--ckpt_path"),
        ("predict --ckpt_path s.ckpt --data.path t.csv", "needs --output"),
        ("predict --ckpt_path s.ckpt --output o.csv", "Give --data.path"),
        ("predict --ckpt_path s.ckpt --data.path t.csv --output t.csv", "would overwrite the data"),
        ("predict --ckpt_path s.ckpt --data.path t.csv --output o.xlsx", ".csv or .parquet"),
        ("test --ckpt_path s.ckpt --data.path t.csv", "has no test entries"),
    ],
)
def test_a_mistake_ends_with_status_2(lightning, line, named):
    FRAME.to_csv("t.csv", index=False)
    stream = TensorStream(MODES, **FIXED)
    stream.update(FRAME)
    stream.save("s.ckpt")
    refused = lightning(*line.split())
    assert (refused.status, named in refused.err) == (2, True), refused.err


def test_a_plain_trainer_fits_and_tests():
    SPLIT.to_parquet("frame.parquet")
    model, data = SFTL(**FIXED), TensorData("frame.parquet", MODES)
    trainer = Trainer(accelerator="cpu", max_epochs=3, logger=False, enable_progress_bar=False)
    trainer.fit(model, data)
    assert model.state.factors.posterior.entry_count == (SPLIT.split == "train").sum()
    trainer.save_checkpoint("plain.ckpt")
    (found,) = trainer.test(SFTL.load_from_checkpoint("plain.ckpt"), data)
    assert found == trainer.test(model, data)[0]
    assert found["test/rmse"] < 0.3 * FRAME.value.std()
