"""What is chosen from the data, on simulated tables."""

import numpy as np
import pandas as pd
import pytest
import torch

from sftl_lightning import TensorStream
from sftl_lightning.tuning import start
from streamkit.errors import UserError
from tests.sftl_lightning.helpers import MODES, waves, with_splits


def held_out(frame, **settings):
    """The stream, and its answers for a fifth of the rows that it never saw."""
    frame = with_splits(frame, test=0.2)
    stream = TensorStream(list(frame.columns[:-3]), **{"tuning_passes": 80} | settings)
    stream.update(frame[frame.split == "train"])
    return stream, stream.predict(frame[frame.split == "test"])


def rmse(answers):
    return np.sqrt(((answers.value - answers["mean"]) ** 2).mean())


def coverage(answers):
    return ((answers.value - answers["mean"]).abs() < 1.6449 * answers["std"]).mean()


@pytest.mark.parametrize(
    "shape",
    [
        {"shape": (5, 4), "times": 1000, "entries": 6},
        {"shape": (400, 6), "times": 60, "entries": 150},
        {"shape": (8, 5, 4, 3), "times": 300, "entries": 20, "noise": 0.5},
    ],
)
def test_intervals_cover_about_nine_in_ten(shape):
    stream, answers = held_out(waves(**shape), rank=3)
    assert 0.87 <= coverage(answers) <= 0.94
    assert 0.87 <= stream.scores["coverage90"] <= 0.94


def test_intervals_widen_with_the_distance_ahead():
    frame = waves(times=500)
    stream = TensorStream(MODES, rank=3, tuning_passes=80)
    stream.update(frame[frame.time < 440])
    answers = stream.predict(frame[frame.time >= 440])
    assert answers["std"][-60:].mean() > 2 * answers["std"][:6].mean()
    assert coverage(answers) > 0.75


@pytest.mark.parametrize("form", ["cp", "tucker"])
@pytest.mark.slow
def test_tuning_beats_the_defaults_and_nears_the_noise(form):
    frame = waves((6, 5), times=300, entries=8, noise=0.05)
    (stream, tuned), (_, untuned) = held_out(frame, form=form), held_out(frame, tuning_passes=0)
    assert rmse(tuned) < min(0.9 * rmse(untuned), 0.09)
    assert stream.settings.rank >= 2


@pytest.mark.slow
def test_settings_tuned_on_a_thinned_sample_hold_on_the_whole_stream():
    frame = waves((8000, 20, 5), times=120, entries=500)
    streams = [
        TensorStream([*MODES, "depth"], rank=2, keep_history=False, tuning_passes=n, tuning_entries=4000)
        for n in (0, 80)
    ]
    for stream in streams:
        stream.update(frame)
    assert streams[1].scores["rmse"] < streams[0].scores["rmse"] < frame.value.std()


@pytest.mark.slow
def test_tucker_frees_its_core_where_cp_of_that_rank_falls_short():
    random = np.random.default_rng(0)
    core, factors, index = (
        random.normal(size=(3, 3, 3)),
        random.normal(size=(3, 8, 3)),
        random.integers(8, size=(3, 6000)),
    )
    values = np.einsum("abc,na,nb,nc->n", core, *factors[np.arange(3)[:, None], index]) + random.normal(0, 0.1, 6000)
    frame = pd.DataFrame({**dict(zip("ijk", index, strict=True)), "time": np.arange(6000) // 20, "value": values})
    cp, tucker = (rmse(held_out(frame, form=form, rank=3)[1]) for form in ("cp", "tucker"))
    assert tucker < 0.8 * cp


def test_given_settings_are_respected():
    given = {"rank": 2, "kernel": "matern52", "lengthscale": [7.0, 9.0], "prior_mean": 0.4, "lead_mode": 1}
    settings = held_out(waves(), **given)[0].settings
    assert {name: getattr(settings, name) for name in given} == given


def test_results_come_back_in_the_users_units():
    frame = waves()
    (_, plain), (_, raw) = held_out(frame), held_out(frame.assign(value=1000 + 64 * frame.value, time=frame.time / 8))
    np.testing.assert_allclose([(raw["mean"] - 1000) / 64, raw["std"] / 64], [plain["mean"], plain["std"]], atol=1e-5)


def test_sensors_in_different_units_are_each_predicted_well():
    frame = waves(times=300)
    size = frame.sensor.map({"sensor0": 0.001, "sensor1": 1, "sensor2": 500})
    answers = held_out(frame.assign(value=size * (frame.value + 30)), rank=3)[1]
    for _, own in answers.groupby("sensor"):
        assert rmse(own) / size[own.index[0]] < 0.16


@pytest.mark.parametrize("early", ["absent", "constant"])
def test_a_sensor_of_unknown_unit_waits_outside_the_model_and_then_joins(early):
    frame = waves(times=300, entries=12)
    frame["value"] = frame.sensor.map({"sensor0": 0.001, "sensor1": 1, "sensor2": 500}) * (frame.value + 30)
    frame.loc[(frame.sensor == "sensor0") & (frame.time < 160), "value"] = np.nan if early == "absent" else 0.03
    whole, pieces = (TensorStream(MODES, rank=3, tuning_passes=80) for _ in range(2))
    for stream in (whole, pieces):
        stream.update(frame[frame.time < 150])
    if early == "constant":
        assert whole.predict(frame[:30].assign(sensor="sensor0"))["mean"].tolist() == pytest.approx([0.03] * 30)
    later = frame[frame.time >= 150]
    scored = whole.update(later)
    assert rmse(scored[(scored.sensor == "sensor0") & (scored.time > 220)]) < 0.001 * 0.25
    assert rmse(scored[scored.sensor == "sensor1"]) < 0.2
    pieces.update(later[later.time < 163])
    pieces.save("waiting.ckpt")
    pd.testing.assert_frame_equal(
        TensorStream.load("waiting.ckpt").update(later[later.time >= 163]), scored[scored.time >= 163]
    )


def test_series_far_apart_are_scaled_one_by_one():
    frame = waves(times=300)
    size = 3.0 ** frame.site.str[-1].astype(int) * 10.0 ** frame.sensor.str[-1].astype(int)
    answers = held_out(frame.assign(value=size * (frame.value + 300)), rank=3)[1]
    assert np.sqrt((((answers.value - answers["mean"]) / size[answers.index]) ** 2).mean()) < 0.16


def test_test_rows_choose_nothing():
    frame = with_splits(waves(), test=0.3)
    streams = [TensorStream(MODES, tuning_passes=60, missing="none") for _ in range(2)]
    streams[0].update(frame)
    streams[1].update(frame.assign(value=frame.value.where(frame.split == "train", 77)))
    assert streams[0].settings == streams[1].settings
    assert streams[0].predict(frame).equals(streams[1].predict(frame))


def test_the_choice_ignores_the_number_of_threads(monkeypatch):
    one = held_out(waves())[0].settings
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert held_out(waves())[0].settings == one


def test_tuning_reads_a_bounded_part_that_follows_some_objects_for_long(monkeypatch):
    samples, search = [], start.search
    monkeypatch.setattr(start, "search", lambda *given: samples.append(given[1]) or search(*given))
    held_out(waves((2000, 3), times=40, entries=500), tuning_entries=1000, tuning_passes=1, rank=2)
    assert len(samples[0]) == 1000
    assert len(np.unique(samples[0].times)) > 20


def test_a_first_frame_too_small_to_tune_on_gets_the_defaults():
    stream = TensorStream(MODES)
    with pytest.raises(UserError, match="one time only"):
        stream.update(waves(times=1))
    with pytest.warns(UserWarning, match="Tuning needs 100 entries"):
        stream.update(waves(times=8))
    assert (stream.settings.rank, stream.settings.lengthscale) == (5, 30)


def test_constant_values_are_predicted_as_they_are():
    answers = held_out(waves().assign(value=21.5))[1]
    pd.testing.assert_series_equal(answers["mean"], answers.value, check_names=False, rtol=0.01)
