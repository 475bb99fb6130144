from functools import cache

import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, fit, load
from tests.helpers import leavers

ROWS, CUT = leavers(), pd.Timestamp("2024-07-05")
EARLY = ROWS[ROWS.time < CUT]
# A new product, which only those who take tea take.
ROWS = pd.concat([ROWS, ROWS[(ROWS.time >= CUT) & (ROWS.label == "tea")].assign(label="scone")], ignore_index=True)


@cache
def trained(horizon):
    return fit(EARLY, horizon=horizon, max_epochs=2, verbose=False)


def old_model(horizon=None):
    trained(horizon).save("old.ckpt")
    return load("old.ckpt")


def chances(predictor, rows):
    return predictor.predict(rows, as_of=CUT).pivot(index="entity", columns="label", values="probability")


@pytest.mark.parametrize("horizon", [None, 7, 28])
def test_an_update_scores_the_later_rows_takes_on_their_labels_and_forgets_nothing(horizon, capsys):
    predictor = old_model(horizon)
    before = chances(predictor, EARLY)
    assert predictor.update(ROWS) is predictor
    later = len(ROWS[ROWS.time >= CUT].drop_duplicates(["entity", "time"]))
    assert f"{later} events after 2024-07-04, and 1 new labels" in capsys.readouterr().out
    assert ("compared/model/log_loss" in predictor.scores, predictor.labels[-1]) == (horizon != 28, "scone")
    assert (chances(predictor, EARLY)[before.columns] - before).abs().mean().max() < 0.02
    predictor.save("new.ckpt")
    found = load("new.ckpt").predict(ROWS)
    pd.testing.assert_frame_equal(found, predictor.predict(ROWS))
    scones = found[found.label == "scone"].groupby("new").probability.mean()
    assert scones[False] > 2 * scones[True]
    with pytest.raises(UserError, match="nothing new to learn"):
        predictor.update(ROWS)


def test_the_command_writes_a_new_run_whose_scores_say_that_it_has_learned_them(lightning):
    old_model(), ROWS.to_csv("rows.csv")
    run = lightning("update", "--ckpt_path=old.ckpt", "--data.path=rows.csv")
    assert ("before the update" in run.out, run.metrics["data/new_labels"]) == (True, 1)
    assert lightning("predict", "--ckpt_path", run.folder / "final.ckpt", "--output=next.csv").status == 0
    assert "scone" in set(pd.read_csv("next.csv").label)
    assert (
        "may include events that the model was trained on"
        in lightning("test", "--ckpt_path", run.folder / "final.ckpt").out
    )


@pytest.mark.filterwarnings("ignore:With so few")
@pytest.mark.parametrize("horizon", [None, 28])
@pytest.mark.parametrize("kind", [int, "Int32", str, object, "category"])
def test_a_small_frames_quick_way_in_gives_what_the_usual_one_does(horizon, kind, monkeypatch):
    rows = EARLY[EARLY.entity.isin([9, 10, 200])].sample(frac=1, random_state=0).astype({"entity": kind})
    asked = {"top_k": 3, "explain": True, "as_of": "2024-06-20"}
    usual = trained(horizon).predict(rows, **asked, cache=False)
    if kind is not object:
        monkeypatch.setattr("duckdb.connect", None)
    pd.testing.assert_frame_equal(trained(horizon).predict(rows, **asked), usual)


def test_what_cannot_be_updated_is_refused():
    with pytest.raises(UserError, match="give the whole table"):
        old_model().update(ROWS[ROWS.time >= CUT])
    with pytest.raises(UserError, match="needs a TCMBNPlus"):
        fit(EARLY, TCMBN(components=2), 1, verbose=False).update(ROWS)
