"""Moments on the shared clock: the periods, their snapshots, and the labels' shares, against plain counts."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning.data.shares import FIRST_TIMES, REACHES, label_counts
from tests.helpers import as_rows, leavers, loaded_file, said, small_table

SPAN = "runs from 2024-01-0. to 2024-07-18"


def rows_of(data):
    return pd.DataFrame(sorted(as_rows(data)), columns=["entity", "time", "label"])


@pytest.mark.parametrize("horizon", ["14d", "2w", "2 Weeks", "336h", 14, "14", timedelta(14), pd.Timedelta("14D")])
def test_a_horizon_has_many_spellings(horizon):
    assert loaded_file(leavers(30), horizon=horizon).schema.horizon == pytest.approx(14)


@pytest.mark.parametrize("as_of", ["2024-06-20", "20.06.2024", "Jun 20, 2024", date(2024, 6, 20), "2024-06-19 15:00"])
def test_a_moment_has_many_spellings(as_of):
    assert "val from 2024-06-06, test from 2024-06-20" in said(loaded_file(leavers(30), horizon=14, as_of=as_of))


@pytest.mark.parametrize("as_of", [None, "2024-06-20"])
def test_snapshots_hold_the_next_horizon_and_no_target_reaches_a_later_period(as_of):
    data = loaded_file(leavers(40), "fit", horizon=14, as_of=as_of)
    rows, ends = rows_of(data), []
    for split in Split:
        ((examples, batch),) = data.batches(split).in_order()
        firsts = rows.groupby("entity").time.min().to_numpy()
        assert examples.size == (firsts[:, None] < data.dataset.moments(split)).sum()
        for number in np.random.default_rng(0).choice(examples.size, 30):
            moment, own = examples.as_of[number], rows[rows.entity == data.events.entities[examples.entities[number]]]
            expected = own[own.time.between(moment, moment + 14, "left")].label.value_counts()
            found = batch.next_labels.dense()[number]
            assert found.tolist() == expected.reindex(data.schema.labels, fill_value=0).tolist()
            assert data.events.times[examples.latest[number]] == own.time[own.time < moment].max()
        ends += [examples.as_of.min(), examples.as_of.max() + 14]
    assert ends == sorted(ends)


@pytest.mark.parametrize("horizon", [None, 10])
def test_the_labels_shares_equal_plain_counts(horizon):
    data = loaded_file(leavers(60), horizon=horizon)
    rows, clock = rows_of(data), data.schema.clock
    moments = clock.start + np.array([20.0, 21, 90, 150, 260])
    counts = label_counts(data.events, data.schema, clock, moments)
    for moment, found in zip(moments, counts, strict=True):
        past = rows[rows.time < moment]
        past = pd.concat([past, past.assign(label="any").drop_duplicates()])
        names, ages = [*data.schema.labels, "any"], past.time.max() - past.time
        for reach, length in enumerate(REACHES * clock.span):
            held = past[ages < length].groupby("label").entity.agg("nunique" if horizon else "size")
            assert found[:, reach].tolist() == held.reindex(names, fill_value=0).tolist()
        firsts = past.groupby(["label", "entity"]).time.min()
        late = (past.time.max() - firsts < 3 * clock.span).groupby("label").sum()
        assert found[:, FIRST_TIMES].tolist() == late.reindex(names, fill_value=0).tolist()


def test_dates_are_split_by_time_and_plain_numbers_by_entity():
    assert "split by time" in said(loaded_file(leavers(30)))
    assert "split by time" not in said(loaded_file(leavers(30), split_by="entity"))
    assert "split by time" not in said(loaded_file(small_table()))
    assert "split by time" in said(loaded_file(small_table(), shared_clock=True))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": "100d"}, f"100 days leaves nothing to train on.* {SPAN}"),
        ({"horizon": "3y"}, f"leaves nothing to train on.* {SPAN}"),
        ({"horizon": "28d", "as_of": "2024-02-01"}, f"leaves nothing to train on.* {SPAN}"),
        ({"as_of": "2023-12-01"}, f"lies outside.* {SPAN}"),
        ({"as_of": "2025-01-01", "horizon": 7}, f"lies outside.* {SPAN}"),
        ({"as_of": "soon"}, "must be a date"),
        ({"horizon": "0d"}, "a length of time"),
        ({"horizon": -3}, "a length of time"),
        ({"horizon": "28 parsecs"}, "a length of time"),
        ({"horizon": 7, "split_by": "entity"}, "which split by time"),
    ],
)
def test_a_horizon_or_a_moment_that_cannot_work_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        loaded_file(leavers(), "fit", **settings)


@pytest.mark.parametrize("end", ["2024-03-31", "2024-04-30", "2024-05-31", "2024-06-30"])
@pytest.mark.parametrize(("horizon", "months"), [("1mo", 1), ("30d", 1), ("4w", 1), ("3mo", 3)])
@pytest.mark.parametrize("day", ["start_time", "end_time"])
def test_a_horizon_of_months_holds_so_many_whatever_their_lengths(end, horizon, months, day):
    times = getattr(pd.period_range(end=end, periods=30, freq="M"), day).normalize()
    data = loaded_file(pd.DataFrame({"entity": 1, "time": times, "label": "rent"}), "fit", horizon=horizon)
    for split in Split:
        examples = data.dataset.examples(split)
        assert set(examples.until - examples.latest) == {months}
        assert set(examples.as_of) <= set(data.events.times)
    assert examples.until.tolist() == [29]


@pytest.mark.parametrize("late", [["2024-09-01"], ["2025-07-01", "2099-12-31"]])
@pytest.mark.parametrize("horizon", [None, "2w"])
def test_a_few_events_long_after_the_others_are_left_out(late, horizon):
    strays = pd.DataFrame({"entity": 1, "time": pd.to_datetime(late), "label": "tea"})
    clean, typed = (loaded_file(own, horizon=horizon) for own in (leavers(), pd.concat([leavers(), strays])))
    assert typed.fingerprint() == clean.fingerprint()
    assert f"{len(late)} events from {late[0]} on, long after all the others" in said(typed)


@pytest.mark.parametrize(("end", "test_start"), [("2024-07-14", "2024-07-08"), ("2024-07-16", "2024-07-08")])
def test_an_unfinished_week_is_no_test(end, test_start):
    data = loaded_file(leavers().query(f"time <= '{end}'"), horizon="1w", resolution="week")
    assert f"test from {test_start}" in said(data)
    assert ("in an unfinished period" in said(data)) == (end == "2024-07-16")


def test_an_empty_validation_period_is_named():
    with pytest.raises(UserError, match=f"no event from 2024-06-21 to 2024-07-05 .* {SPAN}"):
        loaded_file(leavers().query("not '2024-06-20' < time < '2024-07-06'"), "fit", horizon=14)


def test_plain_numbers_take_a_plain_horizon():
    assert loaded_file(small_table(), "fit", horizon=5, as_of=30).has_examples(Split.TEST)
    with pytest.raises(UserError, match=r"Give --data\.horizon as a number"):
        loaded_file(small_table(), horizon="5d")
