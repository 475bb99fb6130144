"""Checkpoints of earlier formats, with the answers that their own release gave."""

import pandas as pd
import pytest

from tcmbn_lightning import load
from tests.helpers import ROOT


def test_a_checkpoint_of_format_1_scores_as_it_did_and_resumes(lightning):
    stored = "--ckpt_path", ROOT / "tests/stored/format_1.ckpt", "--data.path", ROOT / "tests/stored/simulated.csv"
    metrics = lightning("test", *stored).metrics
    expected = {"test/auc": 0.51388, "test/f1": 0.73794, "test/nll": 4.79556, "baseline/f1": 0.74595}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    resumed = lightning("fit", *stored, "--trainer.max_epochs", 4)
    assert pd.read_csv(resumed.folder / "history.csv").epoch.tolist() == [1, 2, 3, 4]
    assert "max_epochs=1" in lightning("fit", *stored, "--trainer.max_epochs", 1).err


@pytest.mark.parametrize(
    ("name", "version", "table"),
    [("plus", 1, "simulated"), ("today", 4, "leavers"), ("horizon", 4, "leavers"), ("catalogue", 5, "shop")],
)
def test_a_stored_tcmbn_plus_predicts_as_it_did(name, version, table):
    stored = ROOT / "tests/stored"
    found = load(stored / f"{name}_format_{version}.ckpt").predict(stored / f"{table}.csv", top_k=2)
    expected = pd.read_csv(stored / f"{name}_answers.csv", dtype={"entity": str})
    found = found[expected.columns].head(len(expected))
    for column in found.select_dtypes("datetime"):
        expected[column] = pd.to_datetime(expected[column])
        pd.testing.assert_series_equal(*(own.pop(column).dt.floor("h").dt.as_unit("s") for own in (found, expected)))
    pd.testing.assert_frame_equal(found, expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"), [("format_1.ckpt", [4.86283, 4.9458]), ("plus_format_1.ckpt", [3.0016, 3.42778])]
)
def test_a_run_of_format_1_goes_on_as_its_own_release_would_have(lightning, name, expected):
    stored = "--ckpt_path", ROOT / "tests/stored" / name, "--data.path", ROOT / "tests/stored/simulated.csv"
    history = pd.read_csv(lightning("fit", *stored, "--trainer.max_epochs=5").folder / "history.csv")
    assert history[["train/loss", "val/nll"]].iloc[-1].tolist() == pytest.approx(expected, abs=1e-4)


def test_a_point_process_of_format_5_keeps_its_unit_of_time(lightning):
    stored = "--ckpt_path", ROOT / "tests/stored/lnm_format_5.ckpt", "--data.path", ROOT / "tests/stored/simulated.csv"
    metrics = lightning("test", *stored).metrics
    assert [metrics["test/auc"], metrics["test/f1"]] == pytest.approx([0.55122, 0.73794], abs=1e-4)
