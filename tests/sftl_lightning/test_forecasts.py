"""Forecasts with the series' own parts, on simulated tables."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

from benchmarks.sensors import sensors
from sftl_lightning import TensorStream
from streamkit.errors import UserError
from tests.sftl_lightning.helpers import MODES, waves

FRAME = sensors(days=35, sites=2, weekly=2)
CUT = pd.Timestamp("2024-01-25")
EARLY, LATER = FRAME[FRAME.time < CUT], FRAME[FRAME.time >= CUT]


def learned(frame, modes=MODES, **settings):
    stream = TensorStream(modes, **{"tuning_passes": 30, "rank": 2} | settings)
    stream.update(frame)
    return stream


@pytest.fixture(scope="module")
def tuned():
    return learned(EARLY)


@pytest.fixture
def stream(tuned):
    return copy.deepcopy(tuned)


def rmse(answers):
    return np.sqrt(((answers.value - answers["mean"]) ** 2).mean())


def single(values, times):
    return pd.DataFrame({"meter": "a", "time": times, "value": values})


def test_cycles_are_found_and_each_series_is_covered(stream):
    days = [day for _, day in LATER.groupby(LATER.time.dt.date)]
    answers = pd.concat([(stream.predict(day), stream.update(day))[0] for day in days])
    last_week = FRAME.groupby(MODES).value.diff(168)[LATER.index]
    assert (stream.settings.cycles, rmse(answers) < 0.85 * np.sqrt((last_week**2).mean())) == ([1, 7], True)
    assert (
        answers.value.between(answers.lower, answers.upper)
        .groupby([answers.site, answers.sensor])
        .mean()
        .between(0.75, 0.98)
        .all()
    )


def test_a_cycle_that_is_not_there_is_left_out():
    assert learned(sensors(days=24, sites=1, seed=3)).settings.cycles == [1]


@pytest.mark.parametrize(
    ("times", "period"), [(np.arange(400) * 0.5, 8.5), (pd.date_range("2010", periods=96, freq="MS"), 365.25)]
)
def test_a_cycle_in_plain_numbers_or_months_goes_on(times, period):
    elapsed = times if isinstance(times, np.ndarray) else (times - times[0]).days.to_numpy()
    frame = single(
        5 * np.sin(2 * np.pi * elapsed / period) + np.random.default_rng(0).normal(0, 0.3, len(times)), times
    )
    learned(frame[:-14], ["meter"]).save("stream.ckpt")
    stream = TensorStream.load("stream.ckpt")
    forecast = stream.forecast(7 if period < 10 else "14mo")
    assert (stream.settings.cycles, forecast.time.tolist()) == ([pytest.approx(period)], frame.time[-14:].tolist())
    assert rmse(forecast.assign(value=frame.value[-14:].to_numpy())) < 0.5


def test_a_given_cycle_is_learned_though_the_start_is_too_short_to_show_it():
    days = pd.date_range("2020", periods=1200)
    frame = single(10 * np.cos(np.arange(1200) * 2 * np.pi / 365.25) + np.random.default_rng(0).normal(size=1200), days)
    stream = learned(frame[:120], ["meter"], cycles=[365.25])
    stream.update(frame[120:1000])
    assert rmse(stream.predict(frame[1000:])) < 2.5


def test_a_rising_meter_beats_its_last_value_from_the_first_row_on():
    frame = single(
        3000 + np.random.default_rng(0).gamma(2, 0.2, 900).cumsum(), pd.date_range("2024", periods=900, freq="h")
    )
    stream = TensorStream(["meter"], tuning_passes=30)
    scored = pd.concat([stream.update(frame[:200]), stream.update(frame[200:850])])
    assert (rmse(scored) < np.sqrt((frame.value.diff() ** 2).mean()), scored.anomaly.idxmax() > 0) == (True, True)
    assert rmse(stream.predict(frame[850:])) < 0.4 * np.sqrt(((frame.value[850:] - frame.value[849]) ** 2).mean())


def test_a_new_level_persists_and_leaves_the_other_series_alone(stream):
    calm, jumped = (
        copy.deepcopy(stream),
        LATER.assign(value=LATER.value + 500 * (LATER.site + LATER.sensor == "site0heat")),
    )
    for own, frame in ((calm, LATER), (stream, jumped)):
        own.update(frame)
    gains = (stream.forecast("48h")["mean"] - calm.forecast("48h")["mean"]).to_numpy().reshape(4, 48)
    np.testing.assert_allclose(gains, np.array([0, 500, 0, 0]).repeat(48).reshape(4, 48), atol=1.5)


@pytest.mark.parametrize("tuned_days", [300, 380])
@pytest.mark.parametrize(("before", "after"), [(50, 150), (50, 0), (0, 50)])
def test_a_product_that_takes_off_stops_or_is_launched_gets_its_new_level(tuned_days, before, after):
    days, rates = pd.date_range("2023", periods=380), np.full((3, 380), 50)
    rates[0] = np.where(np.arange(380) < 345, before, after)
    sales = np.random.default_rng(1).poisson(rates)
    frame = pd.concat([single(own, days).assign(meter=name) for name, own in zip("abc", sales, strict=True)])
    stream = learned(frame[frame.time <= days[tuned_days - 1]], ["meter"])
    stream.update(frame[frame.time > stream.time])
    forecast = stream.forecast("28d").groupby("meter")[["mean", "upper"]].mean()
    assert (forecast["mean"].tolist(), forecast.upper[1:].max() < 70) == (pytest.approx([after, 50, 50], 0.15, 1), True)


@pytest.mark.parametrize("glitch", [slice(3), slice(200, 230), slice(-20, -12)])
def test_a_run_of_error_codes_spoils_no_forecast(glitch):
    frame = sensors(days=14, sites=1)
    spoiled = frame.copy()
    spoiled.loc[frame.index[frame.sensor == "heat"][glitch], "value"] = -9999
    clean, forecast = (learned(own, missing="none").forecast("1d") for own in (frame, spoiled))
    assert ((forecast["mean"] - clean["mean"]).abs().max() < 1.5, forecast["std"].max() < 5) == (True, True)


def test_rare_counts_keep_their_rate_and_their_coverage():
    days, rates = pd.date_range("2022", periods=700), np.array([0.05, 0.3, 3]).repeat(4)
    sales = np.random.default_rng(0).poisson(rates[:, None], (12, 700))
    frame = pd.concat([single(own, days).assign(meter=n, rate=rates[n]) for n, own in enumerate(sales)])
    answers = learned(frame[frame.time < days[600]], ["meter"]).predict(frame[frame.time >= days[600]])
    np.testing.assert_allclose(answers.groupby("rate")["mean"].mean(), [0.05, 0.3, 3], rtol=0.25)
    assert answers.value.between(answers.lower, answers.upper).groupby(answers.rate).mean().min() > 0.85


def test_modes_named_as_the_outputs_are_lose_nothing():
    stream = learned(EARLY.rename(columns={"site": "kind"}), ["kind", "sensor"], tuning_passes=0)
    assert list(stream.alarms())[:3] == ["objects.kind", "sensor", "kind"]


def test_a_missing_day_is_filled_from_the_series_that_share_it(stream):
    busy = LATER.assign(value=LATER.value + 2 * np.exp(-(((LATER.time - CUT).dt.total_seconds() / 86400 - 3.5) ** 2)))
    missing = (busy.site == "site0") & (busy.time.dt.day == 28)
    forecast = rmse(stream.predict(busy[missing]))
    stream.update(busy[~missing])
    assert rmse(stream.predict(busy[missing])) < 0.5 * forecast


def test_a_series_that_comes_late_gains_its_own_cycle(stream):
    late = LATER[LATER.site == "site0"].assign(site="new", value=lambda frame: 3 * frame.value)
    scored = stream.update(pd.concat([LATER, late]))[-len(late) :].query("time > '2024-02-01'")
    assert rmse(scored) < 3 * 0.6
    assert 0.8 < scored.value.between(scored.lower, scored.upper).mean() < 0.98


def test_an_unseen_site_gets_the_seen_sites_mean_and_spread(stream):
    seen = stream.forecast("3h").groupby(["sensor", "time"], as_index=False)["mean"].agg(["mean", "std"])
    answers = stream.predict(seen[["sensor", "time"]].assign(site="new"))
    np.testing.assert_allclose(answers["mean"], seen["mean"])
    assert (answers["std"] > seen["std"]).all()


@pytest.mark.parametrize("keep_history", [True, False])
def test_chunks_saves_and_refused_frames_change_nothing(stream, keep_history):
    whole = stream if keep_history else learned(EARLY, keep_history=False)
    later = pd.concat([LATER, LATER[LATER.site == "site0"].assign(site="new")], ignore_index=True)
    pieces, scored = copy.deepcopy(whole), []
    for _, piece in later.groupby(later.time.dt.day // 5 + later.time.dt.month * 10):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sftl_lightning.inference.observation.Answers.terms", lambda *_: np.nan)
            with pytest.raises(UserError, match="broke down"):
                pieces.update(pd.concat([piece, piece[:1].assign(site="other")]))
        scored.append(pieces.update(piece.sample(frac=1, random_state=0)))
        pieces.save("state.ckpt")
        pieces = TensorStream.load("state.ckpt")
    assert_frame_equal(pd.concat(scored).sort_index(), whole.update(later), check_exact=True)
    assert_frame_equal(pieces.forecast("1d"), whole.forecast("1d"), check_exact=True)
    assert_frame_equal(pieces.alarms(), whole.alarms())
    assert bool(len(torch.load("state.ckpt")["stream"]["own"]["posterior"]["history"]["times"])) == keep_history


def test_an_entry_is_scored_as_it_was_forecast_and_held_out_ones_teach_nothing(stream):
    first, calm = LATER[LATER.time == CUT], copy.deepcopy(stream)
    assert_frame_equal(
        stream.predict(first), stream.update(first.assign(split="test")).drop(columns=["anomaly", "split"])
    )
    assert_frame_equal(stream.predict(first), stream.update(first).drop(columns="anomaly"))
    calm.update(first)
    assert_frame_equal(stream.forecast("2h"), calm.forecast("2h"), check_exact=True)


@pytest.mark.parametrize("damage", ["courses", "latest", "steps"])
def test_a_damaged_own_part_is_refused(stream, damage):
    stream.save("state.ckpt")
    checkpoint = torch.load("state.ckpt")
    checkpoint["stream"]["own"]["posterior"]["chains"][damage].fill_(10**9)
    torch.save(checkpoint, "state.ckpt")
    with pytest.raises(UserError, match="damaged"):
        TensorStream.load("state.ckpt")


def test_counts_are_never_negative_and_their_intervals_lean():
    frame = sensors(days=14, sites=2)
    rates = np.exp(frame.value - frame.groupby(MODES).value.transform("mean")).clip(upper=200)
    stream = learned(frame.assign(value=np.random.default_rng(0).poisson(rates)))
    answers = pd.concat([stream.forecast("2d"), stream.fill("1h")])
    assert (stream.settings.counts, answers.lower.min()) == (True, 0)
    assert (answers.upper - answers["mean"] > answers["mean"] - answers.lower).mean() > 0.7
    assert not learned(frame.assign(value=(60 - frame.value).round()), tuning_passes=0).settings.counts


def test_answers_keep_to_given_bounds_and_to_zero_until_a_value_is_negative():
    frame = sensors(days=8, sites=1)
    frame["value"] = np.where(
        frame.sensor == "heat", (frame.value - 20).clip(lower=0), (frame.value - 50).clip(upper=1)
    )
    stream = learned(frame, bounds={"flow": (None, 1)})
    heat, flow = (stream.forecast("1d").query(f"sensor == '{name}'") for name in ("heat", "flow"))
    assert (heat.lower.min(), flow.upper.max(), flow.lower.min() < -1) == (0, 1, True)
    stream.update(frame[:1].assign(time=stream.time + pd.Timedelta("1h"), value=-0.1))
    assert stream.forecast("1d").query("sensor == 'heat'").lower.min() < 0


def test_series_that_are_read_in_turn_have_the_step_of_a_series():
    frame = sensors(days=1, sites=4, step="1min")
    apart = frame.assign(time=frame.time + pd.to_timedelta(frame.site.str[-1].astype(int), "ms"))
    together, in_turn = (learned(own, tuning_passes=0) for own in (frame, apart))
    assert in_turn.settings.lengthscale == pytest.approx(together.settings.lengthscale)
    assert in_turn.scores["rmse"] < 1.1 * together.scores["rmse"]
    assert in_turn.forecast("1h").groupby(MODES).size().tolist() == [60] * 8


def test_each_series_is_forecast_at_its_own_step_without_its_jitter():
    times = pd.date_range("2024", periods=200, freq="15min") + pd.to_timedelta(np.arange(200) % 3, "s")
    frame = pd.concat([single(np.arange(200) % 7, times), single(1, times[3::4]).assign(meter="b")])
    forecast = learned(frame, ["meter"], tuning_passes=0).forecast(pd.Timedelta("2h"))
    assert forecast.groupby("meter").time.diff().dropna().astype(str).value_counts().to_dict() == {
        "0 days 00:15:00": 7,
        "0 days 01:00:00": 1,
    }


def test_a_sparse_tensor_has_no_own_parts():
    frame = waves((300, 40), times=50, entries=40)
    assert not any(learned(own).settings.own_part for own in (frame, waves((6, 5), times=400, entries=3)))
    with pytest.raises(UserError, match="own_part cannot be true"):
        learned(frame, own_part=True)


def test_the_command_writes_what_python_answers(stream, lightning):
    stream.save("stream.ckpt")
    for flags, expected in {"--horizon=24h": stream.forecast("24h"), "--grid=30min": stream.fill("30min")}.items():
        lightning("predict", "--ckpt_path=stream.ckpt", flags, "--output=out.csv")
        assert_frame_equal(pd.read_csv("out.csv", parse_dates=["time"]), expected)
        assert_frame_equal(stream.predict(expected[[*MODES, "time"]]), expected, atol=1e-6)
    assert (len(stream.forecast("24h")), expected.time.min(), len(expected)) == (
        96,
        EARLY.time.min(),
        4 * (24 * 48 - 1),
    )


def test_chosen_settings_repeat_a_run_with_own_parts(fit_frame, lightning):
    run = fit_frame(EARLY[EARLY.time.dt.day < 9], settings=["--model.tuning_passes=30"])
    again = lightning("fit", "--config", run.folder / "config.yaml", "--config", run.folder / "chosen.yaml")
    assert "cycles of 1 day" in run.out
    assert again.metrics["online/rmse"] == pytest.approx(run.metrics["online/rmse"], rel=0.02)


def test_a_plot_draws_the_forecast_and_the_readings(stream):
    with warnings.catch_warnings(action="error"):
        (axes,) = stream.plot(FRAME, "12h", only={"site": "site1", "sensor": ["flow"]}, path="plot.png").axes
    lines = {line.get_label(): line.get_ydata() for line in axes.lines}
    np.testing.assert_allclose(
        lines["forecast"][1:], stream.forecast("12h").query("site == 'site1' and sensor == 'flow'")["mean"], atol=1e-5
    )
    assert (axes.get_title(), abs(len(lines["readings"]) - 60) <= 1) == ("site1, flow", True)
