"""Predictions as of a moment, for the next event and within a horizon."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, fit, load
from tcmbn_lightning.prediction.asking import Asking
from tests.helpers import all_sets, leavers

TODAY = pd.Timestamp("2024-07-01")
ORDERS = leavers(3000, days=400)
PAST, FUTURE = ORDERS[ORDERS.time < TODAY], ORDERS[ORDERS.time >= TODAY]
pytestmark = pytest.mark.filterwarnings("ignore:With so few entities")
either_question = pytest.mark.parametrize("horizon", [None, "14d"])


@cache
def trained(horizon):
    return fit(PAST, max_epochs=12, verbose=False, horizon=horizon)


def waits(entities):
    """Days from today to each one's next event."""
    return (FUTURE.groupby("entity").time.min() - TODAY).dt.days.reindex(entities).fillna(np.inf)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("horizon", "settings"),
    [
        (None, {}),
        ("14d", {"max_labels": 5, "max_entities": 100}),
        (None, {"resolution": "5d"}),
        ("1mo", {"resolution": "2w"}),
    ],
)
def test_nothing_moves_when_everything_from_the_moment_on_is_changed(horizon, settings):
    frame, rng = leavers(200, days=220), np.random.default_rng(0)
    later = frame[frame.time >= TODAY].sample(900, replace=True, random_state=0)
    later = later.assign(entity=rng.integers(400, size=900), label=rng.choice(["tea", "ale", "milk"], 900))
    later["time"] = TODAY + pd.to_timedelta(rng.integers(0, 2000, 900), "h")
    first, second = (
        fit(own, max_epochs=1, verbose=False, horizon=horizon, as_of=TODAY, **settings).predict(frame, as_of=TODAY)
        for own in (frame, pd.concat([frame[frame.time < TODAY], later]))
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.slow
def test_a_moment_within_a_period_ignores_that_periods_later_rows():
    moment = pd.Timestamp("2024-06-05")
    whole, cut = (
        trained("14d").predict(own, as_of=moment, resolution="month") for own in (PAST, PAST[PAST.time < moment])
    )
    pd.testing.assert_frame_equal(whole, cut)


def test_the_default_today_passes_over_a_mistyped_year_and_warns_of_one_customers():
    typed = pd.concat([PAST, PAST[:1].assign(time=pd.Timestamp("2042-06-01"))])
    with pytest.warns(UserWarning, match="1 events from 2042-06-01 on"):
        pd.testing.assert_frame_equal(trained("14d").predict(typed), trained("14d").predict(PAST))
    with pytest.warns(UserWarning, match="today is taken as 2024-01-"):
        trained("14d").predict(PAST.nsmallest(1, "time"))


@either_question
@pytest.mark.slow
def test_a_prediction_ignores_the_rows_from_its_moment_on(horizon):
    pd.testing.assert_frame_equal(trained(horizon).predict(ORDERS, as_of=TODAY), trained(horizon).predict(PAST))


def test_the_chances_of_customers_who_leave_are_calibrated():
    rows = trained("14d").predict(PAST)
    chances = rows.groupby("entity").active_probability.first()
    fifths = pd.DataFrame({"expected": chances, "came": waits(chances.index) < 14}).groupby(pd.qcut(chances, 5)).mean()
    assert fifths.came.to_numpy() == pytest.approx(fifths.expected.to_numpy(), abs=0.05)
    assert fifths.expected.iloc[0] < 0.02 < 0.5 < fifths.expected.iloc[-1]
    held = FUTURE[FUTURE.time < TODAY + pd.Timedelta(days=14)].groupby(["entity", "label"]).size()
    counts = held.reindex(pd.MultiIndex.from_frame(rows[["entity", "label"]]), fill_value=0)
    assert rows.probability.sum() == pytest.approx((counts > 0).sum(), rel=0.1)
    assert rows.expected_count.sum() == pytest.approx(counts.sum(), rel=0.1)
    assert ((rows.probability <= rows.active_probability) & (rows.probability <= rows.expected_count)).all()


def test_the_times_of_customers_who_leave_are_calibrated():
    rows = trained(None).predict(PAST, top_k=1).set_index("entity")
    for name, level in {"time_q10": 0.1, "expected_time": 0.5}.items():
        days = ((rows[name] - TODAY) / pd.Timedelta(days=1)).dropna()
        # A date stands for its whole day.
        assert (days - waits(days.index) + 0.5).clip(0, 1).mean() == pytest.approx(level, abs=0.05)
    assert roc_auc_score(waits(rows.index) < 14, -rows.time_q10.rank(na_option="bottom")) > 0.85
    assert np.isinf(waits(rows.index[rows.time_q10.isna()])).mean() > 0.95


@pytest.mark.parametrize("as_of", [None, "2024-03-01", "2024-06-30 17:30:00.4", "2024-09-01"])
def test_no_time_lies_before_the_moment(as_of):
    few, moment = PAST[PAST.entity < 200], pd.Timestamp(as_of or TODAY)
    times = trained(None).predict(few, as_of=as_of)[["time_q10", "expected_time", "time_q90"]]
    assert times.stack().min() >= moment
    assert trained(None).sample_futures(few, steps=2, samples=5, as_of=as_of).time.min() >= moment


@either_question
def test_one_entity_alone_gets_what_it_gets_in_the_whole_table(horizon):
    whole = trained(horizon).predict(PAST)
    alone = trained(horizon).predict(PAST[PAST.entity == 7], as_of=TODAY)
    pd.testing.assert_frame_equal(alone.iloc[:, :4], whole[whole.entity == 7].iloc[:, :4].reset_index(drop=True))


@either_question
@pytest.mark.parametrize("only", ["new", "repeat"])
def test_only_keeps_the_best_of_that_kind(horizon, only):
    whole = trained(horizon).predict(PAST)
    had = pd.MultiIndex.from_frame(whole[["entity", "label"]]).isin(PAST.set_index(["entity", "label"]).index)
    assert (whole.new != had).all()
    expected = whole[had == (only == "repeat")].groupby("entity").head(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(trained(horizon).predict(PAST, top_k=2, only=only), expected)


@either_question
def test_the_reasons_for_repeats_are_true(horizon):
    few = PAST[PAST.entity < 60]
    for row in trained(horizon).predict(few, as_of=TODAY, only="repeat", explain=True).itertuples():
        own = few[few.entity == row.entity]
        visits, held = np.unique(own.time), own.time[own.label == row.label].sort_values()
        lately = held.isin(visits[-8:]).sum() * (len(visits) > 8)
        counted = f"{lately} of the last 8 events" if lately else f"{len(held)} of {len(visits)} events"
        assert row.reason.startswith(counted if len(visits) > 1 else "in its only event")
        assert re.search(rf"last {(TODAY - held.max()).days} days? ago$", row.reason)
        if len(held) > 2:
            interval = float(re.search(r"about every ([\d.]+)", row.reason)[1])
            assert interval == pytest.approx(held.diff().mean() / pd.Timedelta(days=1), rel=0.051)


def test_a_new_label_goes_with_the_one_that_leads_to_it():
    entity, visit = np.divmod(np.arange(2400), 3)
    steps = np.array([["pram", "cot", "bib"], ["tent", "stove", "map"], ["dog", "lead", "bone"]])
    frame = pd.DataFrame({"entity": entity, "time": visit, "label": steps[entity % 3, visit]})
    rows = fit(frame, max_epochs=5, verbose=False).predict(frame[:9:3], top_k=1, only="new", explain=True)
    assert rows[["label", "reason"]].to_numpy().tolist() == [[own[1], f"goes with {own[0]}"] for own in steps]


def test_a_horizons_answers_equal_enumeration():
    predictor, few, sets = trained("14d"), PAST[PAST.entity < 20], all_sets(7)
    ((_, batch),) = Asking.of(predictor.model, predictor._histories(few, {})).in_order()
    with torch.no_grad():
        chances = predictor.model(batch).log_prob(sets[:, None]).exp()
        scored = predictor.model.validation_step(batch, 0)
    torch.testing.assert_close(chances.sum(0), torch.ones(chances.shape[1]))
    torch.testing.assert_close(chances.T @ sets, scored["probabilities"])
    torch.testing.assert_close(chances[0].log(), scored["log_prob"], atol=1e-5, rtol=1e-4)
    with_milk = predictor.given(few, "milk").set_index("label")
    assert with_milk.probability["tea"].mean() > 0.75
    assert set(predictor.graphs(PAST)[0].edges.iloc[0, :2]) == {"tea", "milk"}


@pytest.mark.slow
def test_a_back_test_scores_its_best_model_and_leaves_a_final_one(lightning):
    frame = leavers(400, days=220)
    frame.to_csv("orders.csv")
    asked = "--data.path=orders.csv", "--data.horizon=2w", "--data.as_of=2024-07-01", "--trainer.max_epochs=1"
    run = lightning("fit", "--config=events", *asked, "--report=true")
    assert str(run.folder / "final.ckpt") in run.out
    for words in ("Who comes back", "What the suggestions find", "Bundles", "entities back"):
        assert words in (run.folder / "report.html").read_text()

    rows = load(run.folder / "best.ckpt").predict(frame, as_of=TODAY)
    coming = frame[frame.time.between(TODAY, TODAY + pd.Timedelta(days=13))].set_index(["entity", "label"]).index
    truth, each = rows.set_index(["entity", "label"]).index.isin(coming), rows.drop_duplicates("entity")
    assert run.metrics["test/log_loss"] == pytest.approx(7 * log_loss(truth, rows.probability), rel=1e-4)
    came = each.entity.isin(coming.get_level_values(0))
    assert run.metrics["test/active_log_loss"] == pytest.approx(log_loss(came, each.active_probability), rel=1e-4)
    assert run.metrics["compared/model/active_auc"] == pytest.approx(roc_auc_score(came, each.active_probability))

    final = "--ckpt_path", run.folder / "final.ckpt"
    assert "trained or chosen on" in lightning("validate", *final).err
    assert lightning("test", *final).metrics["test/log_loss"] != run.metrics["test/log_loss"]
    done = lightning("predict", *final, "--output=next.csv", "--only=new", "--explain", "true", "--top_k=1")
    assert "next 14 days" in done.out
    assert list(pd.read_csv("next.csv"))[4:] == ["active_probability", "expected_count", "new", "reason"]


def test_a_resumed_run_ends_as_an_unbroken_one(lightning):
    leavers().to_csv("orders.csv")
    asked = "fit", "--config=events", "--data.path=orders.csv", "--data.horizon=2w"
    whole, begun = (lightning(*asked, f"--trainer.max_epochs={epochs}") for epochs in (2, 1))
    resumed = lightning("fit", "--ckpt_path", begun.folder / "last.ckpt", "--trainer.max_epochs=2")
    assert resumed.scores == pytest.approx(whole.scores, abs=1e-5)
    assert (resumed.folder / "final.ckpt").exists()


@pytest.mark.slow
def test_the_final_model_follows_a_label_that_has_only_just_come():
    frame = leavers(600)
    frame.loc[(frame.time > "2024-06-20") & (frame.label != "tea"), "label"] = "ice"
    rows = fit(frame, max_epochs=4, verbose=False).predict(frame)
    assert rows.groupby("label").probability.mean().idxmax() == "ice"


def test_what_cannot_be_asked_is_refused():
    with pytest.raises(UserError, match=r"as_of 2020-01-01 lies outside .* from 2024-01-01 to 2024-06-30"):
        trained("14d").predict(PAST, as_of="2020-01-01")
    with pytest.raises(UserError, match="trained for a horizon of 14 days"):
        trained("14d").predict(PAST, horizon=7)
    with pytest.raises(UserError, match="new or repeat"):
        trained("14d").predict(PAST, only="old")
    with pytest.raises(UserError, match="no order of events"):
        trained("14d").sample_futures(PAST)
    with pytest.raises(UserError, match="horizon"):
        fit(PAST, TCMBN(), horizon=7, verbose=False)
