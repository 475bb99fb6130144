import pytest


@pytest.mark.parametrize(
    ("name", "counts", "auc", "f1"),
    [
        ("defi", [6086, 36_278, 48], 0.869, 0.659),
        ("dunnhumby", [2435, 126_790, 24], 0.694, 0.607),
        ("synthea", [967, 26_215, 272], 0.593, 0.151),
    ],
)
def test_each_config_reads_its_split_and_the_baseline_has_its_known_score(lightning, real_data, name, counts, auc, f1):
    path = real_data(f"splits/{name}.parquet")
    metrics = lightning("fit", "--config", f"tcmbn_{name}", "--data.path", path, "--trainer.max_epochs", 1).metrics
    assert [metrics[f"data/{key}"] for key in ("sequences", "events", "labels")] == counts
    assert (metrics["baseline/auc"], metrics["baseline/f1"]) == pytest.approx((auc, f1), abs=5e-4)


@pytest.mark.slow
def test_tcmbn_learns_the_real_aave_log(lightning, real_data, monkeypatch):
    monkeypatch.setenv("TCMBN_DATA", str(real_data("defi").parent))
    metrics = lightning("fit", "--config", "conf/tcmbn_defi.yaml", "--trainer.max_epochs", 10).metrics
    assert metrics["data"] == "defi-aave-v2"
    assert metrics["test/auc"] > 0.845
    assert metrics["test/nll"] < metrics["baseline/nll"] - 1


@pytest.mark.parametrize(
    ("config", "edition"),
    [("synthea", "synthea-986-patients"), ("mimic3", "mimic3-100-patients"), ("hm", "hm-paper-1")],
)
def test_each_config_finds_its_folder_and_scores_again(lightning, real_data, monkeypatch, config, edition):
    for name in ("synthea", "mimic3", "pm_hm"):
        monkeypatch.setenv("TCMBN_DATA", str(real_data(name).parent))
    run = lightning("fit", "--config", f"tcmbn_{config}", "--trainer.max_steps", 3)
    scored = lightning("test", "--ckpt_path", run.folder / "best.ckpt").metrics
    assert (scored["data"], scored["test/auc"]) == (edition, run.metrics["test/auc"])
