"""A stream that goes on for long: exact times, repeats, a history that fills, and the verdict on it."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from sftl_lightning import TensorStream
from sftl_lightning.inference import posterior
from sftl_lightning.stream import limits
from streamkit.errors import UserError
from streamkit.tables.times import DAYS, shown_times
from tests.sftl_lightning.helpers import waves, with_splits
from tests.sftl_lightning.test_api import FRAME, QUERIES, learned

FUTURE = QUERIES.assign(time=QUERIES.time + 1000)


@given(st.integers(-(2 * 10**15), 27 * 10**14))
def test_days_give_back_their_microsecond(microseconds):
    assert shown_times([microseconds / 1e6 / 86_400], DAYS)[0] == pd.Timestamp(microseconds, unit="us")


@pytest.mark.parametrize(("unit", "start"), [("us", "2026"), ("ns", "2026"), ("us", "2070")])
@pytest.mark.parametrize("later", ["gt", "ge"])
def test_a_live_loop_learns_each_row_once(unit, start, later):
    ticks = np.random.default_rng(0).integers(1, 10**9, 60).cumsum()[FRAME.time.astype(int)]
    frame = FRAME.assign(time=pd.Timestamp(start) + pd.to_timedelta(ticks, unit))
    stream = learned(frame[:12])
    for stop in range(24, len(frame) + 1, 12):
        stream.update(frame[:stop][getattr(frame[:stop].time, later)(stream.time)])
        stream.save("live.ckpt")
        stream = TensorStream.load("live.ckpt")
        assert stream.time == frame.time[stop - 1]
    assert_frame_equal(stream.predict(frame), learned(frame).predict(frame), check_exact=True)
    assert stream.rows_repeated == (29 * 6 if later == "ge" else 0)


@pytest.mark.parametrize("keep_history", [True, False])
def test_a_retried_frame_is_not_learned_again(keep_history):
    stream = learned(FRAME[FRAME.time < 50], keep_history=keep_history)
    for _, piece in FRAME[FRAME.time >= 50].groupby(FRAME.time.clip(upper=55)):
        stream.update(piece)
        assert stream.update(piece[::-1])["mean"].isna().all()
    assert (stream.rows_repeated, stream.scores) == (60, pytest.approx(learned().scores))
    assert_frame_equal(stream.predict(FUTURE), learned().predict(FUTURE), check_exact=True)


def test_only_as_many_copies_are_repeats_as_were_learned():
    assert learned().update(FRAME.iloc[[-1, -1, -2]])["mean"].notna().sum() == 1


def test_the_time_follows_rows_that_wait_for_their_scale():
    stream = learned(center=None, scale=None, scale_by="sensor")
    stream.update(FRAME[:2].assign(sensor="new", time=[70, 71]))
    assert stream.time == 71


def test_a_later_file_that_overlaps_at_the_streams_time_learns_nothing_twice(fit_frame, lightning):
    FRAME[FRAME.time >= 30].to_csv("later.csv", index=False)
    first = fit_frame(FRAME[FRAME.time <= 30])
    run = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--data.path=later.csv")
    assert "6 rows had been learned before" in run.out
    assert_frame_equal(TensorStream.load(run.folder / "last.ckpt").predict(QUERIES), learned().predict(QUERIES))


def test_a_later_file_is_not_tuned_on_and_may_hold_one_time(fit_frame, lightning):
    first = fit_frame(FRAME[FRAME.time < 59], settings=["--model.tuning_passes=20"])
    FRAME[FRAME.time == 59].to_csv("later.csv", index=False)
    run = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--data.path=later.csv")
    assert (run.metrics["fit/tuning_seconds"], TensorStream.load(run.folder / "last.ckpt").time) == (0, 59)


def test_max_steps_stops_a_pass_and_resuming_goes_on(fit_frame, lightning):
    run = fit_frame(FRAME, "--data.chunk_size=60", "--trainer.max_steps=2")
    assert (TensorStream.load(run.folder / "last.ckpt").time, "after 120 of 360 entries" in run.out) == (19, True)
    rest = lightning("fit", "--ckpt_path", run.folder / "last.ckpt", "--trainer.max_steps=-1")
    assert_frame_equal(TensorStream.load(rest.folder / "last.ckpt").predict(QUERIES), learned().predict(QUERIES))
    assert "reads its data once" in fit_frame(FRAME, "--trainer.min_epochs=2", "--trainer.max_epochs=2").err


def test_scores_on_another_table_say_that_it_may_have_been_learned(fit_frame, lightning):
    FRAME.assign(split="test").to_csv("again.csv")
    run = lightning("test", "--ckpt_path", fit_frame(FRAME).folder / "best.ckpt", "--data.path=again.csv")
    assert "360 scored entries lie in its past" in run.out


def test_a_full_history_is_dropped_within_the_limit_and_the_forecasts_go_on(monkeypatch):
    frame = waves((30, 30), times=1500, entries=40)
    whole = learned(frame).predict(future := FUTURE.assign(time=FUTURE.time + 600))
    monkeypatch.setattr(limits, "MAX_BYTES", 3_000_000)
    stream, pieces = learned(frame[:400]), [piece for _, piece in frame[400:].groupby(frame.time // 10)]
    held, with_room = [], posterior.with_room

    def noting_copies(rows, used, *sizes):
        larger = with_room(rows, used, *sizes)
        held.append(sum(column[:used].nbytes for column in rows) * (1 if larger is rows else 2))
        return larger

    monkeypatch.setattr(posterior, "with_room", noting_copies)
    with pytest.warns(UserWarning, match="history is full") as warned:
        list(map(stream.update, pieces))
    assert (len(warned), 0.7 < max(held) / limits.MAX_BYTES <= 1) == (1, True)
    stream.save("state.ckpt")
    assert_frame_equal(TensorStream.load("state.ckpt").predict(future), whole, check_exact=True)
    with pytest.raises(UserError, match="keeps no past"):
        stream.predict(QUERIES)


def test_a_later_file_that_would_fill_the_history_is_learned_and_scored_without_it(fit_frame, lightning, monkeypatch):
    first = fit_frame(FRAME[FRAME.time < 10])
    pd.concat([FRAME[:4].assign(split="test"), with_splits(FRAME[FRAME.time >= 10], test=0.2)]).to_csv(
        "later.csv", index=False
    )
    monkeypatch.setattr(limits, "MAX_BYTES", 25_000)
    run = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--data.path=later.csv", "--report=true")
    assert ("history is full" in run.out, run.metrics["test/rmse"] < 0.3) == (True, True)
    assert not TensorStream.load(run.folder / "last.ckpt").settings.keep_history
    assert "4 held-out rows lie in the past" in run.out


def test_a_stream_gives_up_its_history_when_asked_and_never_loses_an_earlier_table(fit_frame, lightning):
    first = fit_frame(FRAME[FRAME.time < 30].rename(columns={"value": "reading"}), "--data.value=reading")
    FRAME[FRAME.time >= 30].to_csv("later.csv", index=False)
    later = "--data.path=later.csv", "--data.value=value", "--model.keep_history=false"
    checkpoint = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", *later).folder / "last.ckpt"
    assert not TensorStream.load(checkpoint).settings.keep_history
    assert_frame_equal(TensorStream.load(checkpoint).predict(FUTURE), learned().predict(FUTURE))
    assert "would overwrite" in lightning("predict", "--ckpt_path", checkpoint, "--output=readings.csv").err


def test_a_history_saved_in_blocks_opens_whole(monkeypatch):
    monkeypatch.setattr(posterior, "BLOCK_BYTES", 1000)
    learned().save("state.ckpt")
    assert_frame_equal(TensorStream.load("state.ckpt").predict(QUERIES), learned().predict(QUERIES), check_exact=True)


def test_late_rows_are_counted_and_the_rest_is_learned(fit_frame, lightning):
    early, later = FRAME[FRAME.time < 50], pd.concat([FRAME[FRAME.time >= 50], FRAME[:2]])
    stream = learned(early)
    with pytest.warns(UserWarning, match="2 rows are older"):
        assert stream.update(later)["mean"].isna().tolist() == [False] * 60 + [True] * 2
    later.to_csv("later.csv", index=False)
    run = lightning("fit", "--ckpt_path", fit_frame(early).folder / "last.ckpt", "--data.path=later.csv")
    assert (stream.rows_late, run.metrics["data/rows_late"], "2 rows are older" in run.out) == (2, 2, True)
    for found in (stream, TensorStream.load(run.folder / "last.ckpt")):
        assert_frame_equal(found.predict(QUERIES), learned().predict(QUERIES))


def test_a_wrong_clock_is_refused_and_a_real_pause_can_be_allowed(fit_frame, lightning):
    dated = FRAME.assign(time=pd.Timestamp("2024") + pd.to_timedelta(FRAME.time, "h"))
    wrong = dated[:1].assign(time=pd.Timestamp("2037"))
    assert "data row 361: its time, 2037-01-01, is 13 years after" in fit_frame(pd.concat([dated, wrong])).err
    campaigns = pd.concat([dated, dated.assign(time=dated.time + pd.Timedelta(days=900))])
    assert learned(campaigns).time == campaigns.time.max()
    stream = learned(dated)
    with pytest.raises(UserError, match="allow_leap=True"):
        stream.update(wrong)
    stream.save("stream.ckpt")
    stream.update(wrong, allow_leap=True)
    wrong.to_csv("wrong.csv")
    run = lightning("fit", "--ckpt_path=stream.ckpt", "--data.path=wrong.csv", "--data.allow_leap=true")
    assert stream.time == TensorStream.load(run.folder / "last.ckpt").time == pd.Timestamp("2037")
    wrong.assign(time="2099-01-01").to_csv("wrong.csv")
    assert "--data.allow_leap" in lightning("fit", "--ckpt_path", run.folder / "last.ckpt").err
