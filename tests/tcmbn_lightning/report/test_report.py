"""`report.html`: its intervals against a plain bootstrap, and the page in a browser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from tcmbn_lightning.evaluation import comparison
from tcmbn_lightning.evaluation.comparison import Comparison
from tcmbn_lightning.evaluation.rivals import RIVALS, Forecast
from tcmbn_lightning.report import sections
from tcmbn_lightning.report.verdict import auc_influences, gain, gains_of, verdict
from tests.helpers import small_table

HOSTILE = "<img src=x onerror=\"document.title='ran'\"> $x$ {{ 7*7 }}"
PROBE = """<script>addEventListener("load", () => {
  const table = [...document.querySelectorAll("table")].find(own => own.textContent.includes("support"));
  const column = n => [...table.tBodies[0].rows].map(row => row.cells[n].textContent);
  const aucs = [1, 2].map(() => (table.tHead.rows[0].cells[3].click(), column(3).map(Number)));
  document.body.textContent = JSON.stringify({
    sorted: aucs.map((own, n) => own.every((auc, i) => !i || (n ? auc >= own[i - 1] : auc <= own[i - 1]))),
    pictures: [...document.images].map(image => image.naturalWidth > 0),
    fits: document.documentElement.scrollWidth <= innerWidth,
    text: column(0).some(name => /^<img src=x.*7\\*7 }}$/.test(name)) && document.title != "ran",
  });
})</script>"""


def predictions(entities=150, events=8):
    """Entities differ in how well each model knows them, so their events are not independent."""
    rng, owners = np.random.default_rng(0), np.arange(entities).repeat(events)
    truth = rng.normal(size=(entities, 3))[owners] - [0, 1, 2]
    guesses = ((truth + rng.normal(0, noise, (entities, 3))[owners]).round(1) for noise in (0.5, 1.5))
    return compared(*(expit(own) for own in guesses), rng.logistic(size=truth.shape) < truth, owners)


def compared(ours, theirs, targets, owners):
    forecasts = {"model": Forecast(torch.tensor(ours))} | dict.fromkeys(RIVALS, Forecast(torch.tensor(theirs)))
    targets = torch.tensor(targets)
    return Comparison(forecasts, targets, torch.zeros_like(targets), targets.any(1), owners, 1.0)


def test_influences_are_the_derivative_of_scikit_learns_auc():
    found = predictions(20)
    ours, targets = found.forecasts["model"].labels.numpy(), found.targets.numpy()
    direction = np.random.default_rng(1).normal(size=160)
    up, down = (
        roc_auc_score(targets, ours, average="weighted", sample_weight=1 + step * direction) for step in (1e-5, -1e-5)
    )
    assert auc_influences(ours, targets) @ direction == pytest.approx((up - down) / 2e-5, rel=1e-4)


def test_the_interval_is_that_of_drawing_entities_again():
    found, rng = predictions(), np.random.default_rng(2)

    def plain_gain(rows):
        pair = (found.forecasts[name].labels[rows] for name in ("model", "recent"))
        return np.subtract(*(roc_auc_score(found.targets[rows], own, average="weighted") for own in pair))

    gains = [plain_gain((8 * rng.integers(150, size=(150, 1)) + np.arange(8)).ravel()) for _ in range(150)]
    _, size, low, high = gain(found, "auc")
    assert size == pytest.approx(plain_gain(slice(None)))
    assert high - low == pytest.approx(3.92 * np.std(gains), rel=0.15)


@pytest.mark.parametrize(
    ("change", "headline"),
    [
        (
            lambda ours, theirs: (ours, theirs),
            "Ours beats the simple rivals on its top suggestions, its prob.* AUC",
        ),
        (lambda ours, theirs: (theirs, ours), "Ours is behind the simple rivals on its top suggestions, its prob"),
        (
            lambda ours, theirs: (ours / 4, theirs),
            "Mixed: .* suggestions and AUC, and behind on its prob.* calibr",
        ),
        (lambda ours, theirs: (ours, ours), "Ours cannot be told apart"),
    ],
)
def test_the_headline_rests_on_suggestions_and_chances_as_well_as_auc(change, headline):
    found = predictions(600)
    pair = change(*(found.forecasts[name].labels.numpy() for name in ("model", "recent")))
    found = compared(*pair, found.targets.numpy(), found.entities)
    assert re.match(headline, verdict(found, gains_of(found), "Ours", "").headline)


def test_the_page_opens_sorts_and_fits_a_narrow_window(fit, tmp_path):
    if not (browser := next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)):
        pytest.skip("needs Chromium")
    small_table(150).replace({"label": {"coin-000": HOSTILE}}).to_csv("hostile.csv")
    page = (fit("--report=true", path="hostile.csv").folder / "report.html").read_text()
    assert not re.search(r'(src|href)="(?!data:)', page)
    Path("probed.html").write_text(page + PROBE)
    quiet = "gpu", "quic", "background-networking", "component-update", "sync"
    flags = [
        "--headless",
        "--no-first-run",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *(f"--disable-{own}" for own in quiet),
    ]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={tmp_path}/browser", "--window-size=500,900"]
    shown = subprocess.run(
        [browser, *flags, "--dump-dom", (tmp_path / "probed.html").as_uri()], capture_output=True, text=True, timeout=90
    )
    assert '{"sorted":[true,true],"pictures":[true,true,true,true],"fits":true,"text":true}' in shown.stdout


@pytest.mark.parametrize(
    ("model", "entities", "said"),
    [
        ("tcmbn_plus", 150, ["beats the simple rivals", "sampled", "Time to the next event"]),
        ("global_frequency", 1, ["20 stretches of the data"]),
        ("personal_frequency", 150, ["is behind the simple rivals"]),
    ],
)
def test_the_verdict_follows_the_scores(lightning, monkeypatch, model, entities, said):
    monkeypatch.setattr(comparison, "MOST_CELLS", 0)
    monkeypatch.setattr(comparison, "FEWEST_EXAMPLES", 220)
    entity, time = np.divmod(np.arange(1500), 1500 // entities)
    pd.DataFrame({"entity": entity, "time": time, "label": (entity + time) % 5}).to_csv("cycle.csv")
    run = lightning(
        "fit",
        "--config=events",
        f"--config=models/{model}",
        "--data.path=cycle.csv",
        "--trainer.max_epochs=1",
        "--report=true",
    )
    page = (run.folder / "report.html").read_text()
    assert all(words in page for words in [*said, f"{run.metrics['compared/model/hits']:.2f} came true"])


def test_the_learning_curves_go_on_past_the_best_epoch(fit, lightning, monkeypatch):
    drawn = []
    monkeypatch.setattr(sections, "_draw_history", lambda history, *_: drawn.append(history.epoch.tolist()))
    run = fit("--model.patience=2", "--model.learning_rate=0.05", "--report=true", epochs=100)
    lightning("test", "--ckpt_path", run.folder / "best.ckpt", "--report=true")
    assert drawn == [list(range(1, run.metrics["fit/best_epoch"] + 3))] * 2
