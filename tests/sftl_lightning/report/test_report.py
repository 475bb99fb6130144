"""The back-test and the report, on simulated tables."""

import numpy as np
import pandas as pd
import pytest

from benchmarks.sensors import sensors
from sftl_lightning import TensorData, TensorStream
from sftl_lightning.report import rivals
from tests.sftl_lightning.helpers import FIXED, MODES, waves
from tests.tcmbn_lightning.report.test_report import HOSTILE


def back_test(run):
    return {name: own for name, own in run.metrics.items() if name.startswith("backtest/")}


def test_the_back_test_is_that_of_a_stream_stopped_at_each_origin(fit_frame, monkeypatch):
    monkeypatch.setattr(rivals, "READ_AT_ONCE", 100)
    frame = sensors(days=12, sites=2)
    run, stream, parts = fit_frame(frame), TensorStream(MODES, **FIXED), []
    wide, times = frame.pivot(index="time", columns=MODES, values="value"), np.sort(frame.time)
    for origin in times[np.array(TensorData("readings.csv", MODES).origins) - 1]:
        stream.update(frame[(frame.time <= origin) & (frame.time > (stream.time if parts else "2000"))])
        ahead = (frame.time - origin) / pd.Timedelta("1h")
        asked = stream.predict(frame[ahead.between(2, 24)])
        backs = {"last_value": [origin] * len(asked), "last_day": asked.time - pd.Timedelta("1D")}
        backs["last_week"] = asked.time - pd.Timedelta("7D")
        parts.append(
            asked.assign(
                **{
                    name: [*map(wide.T.stack().get, zip(asked.site, asked.sensor, own, strict=True))]
                    for name, own in backs.items()
                }
            )
        )
    rows = pd.concat(parts).rename(columns={"mean": "error"})
    since = frame.time >= times[TensorData("readings.csv", MODES).origins[0] - 1] - pd.Timedelta("169h")
    spreads = rows.join(frame[since].groupby(MODES).value.std().rename("spread"), MODES).spread
    expected = {name: np.sqrt((((rows[name] - rows.value) / spreads) ** 2).mean()) for name in ("error", *backs)}
    expected |= {"entries": len(rows), "coverage90": rows.value.between(rows.lower, rows.upper).mean()}
    assert {name: run.metrics[f"backtest/near/{name}"] for name in expected} == pytest.approx(expected, rel=5e-3)


def test_the_console_the_metrics_and_the_report_give_one_verdict_and_names_stay_text(lightning):
    sensors(days=10, sites=1).replace({"site0": HOSTILE}).to_csv("t.csv", index=False)
    options = "--data.modes=[site, sensor]", "--model.tuning_passes=0", "--model.variance=0", "--report=true"
    run = lightning("fit", "--config=tensor", "--data.path=t.csv", *options)
    page, verdict = (run.folder / "report.html").read_text(), run.metrics["backtest/verdict"]
    assert verdict == "SFTL's forecasts are worse than repeating the last value, day or week"
    assert (verdict in run.out, verdict.replace("'", "&#39;") in page) == (True, True)
    assert (page.count("<img"), "&lt;img src=x" in page) == (3, True)
    by_series = pd.read_csv(run.folder / "backtest.csv")
    assert by_series.rmse.tolist() == pytest.approx([row["rmse"] for row in run.metrics["backtest/by_series"]])


@pytest.mark.slow
def test_tuning_stops_before_the_back_test(fit_frame):
    frame = sensors(days=10, sites=1)
    changed = frame.assign(value=frame.value + 5 * (frame.time > frame.time.quantile(0.81)))
    runs = [fit_frame(own, settings=["--model.tuning_passes=20"]) for own in (frame, changed)]
    assert len({(run.folder / "chosen.yaml").read_text() for run in runs}) == 1
    assert runs[0].metrics["backtest/near/error"] < runs[0].metrics["backtest/near/last_day"]


@pytest.mark.parametrize("keep_history", [True, False])
@pytest.mark.slow
def test_a_resumed_pass_ends_with_the_whole_back_test(fit_frame, lightning, keep_history):
    whole, first = (
        fit_frame(waves(), f"--model.keep_history={keep_history}", f"--trainer.max_steps={steps}") for steps in (-1, 5)
    )
    rest = lightning("fit", "--ckpt_path", first.folder / "last.ckpt", "--trainer.max_steps=-1")
    assert back_test(first) != back_test(rest) == back_test(whole)


def test_a_later_file_is_forecast_from_the_end_of_the_earlier_one(lightning, no_pictures):
    frame = sensors(days=2, sites=6)
    last, stream = frame.time == frame.time.max(), TensorStream(MODES, **FIXED)
    stream.update(frame[~last])
    stream.save("early.ckpt")
    frame[last].to_csv("later.csv", index=False)
    run = lightning("fit", "--ckpt_path=early.ckpt", "--data.path=later.csv")
    found = pd.DataFrame(run.metrics["backtest/by_series"]).sort_values("last_value")
    assert found.last_value.tolist() == pytest.approx(sorted(frame.groupby(MODES).value.diff()[last].abs()))
    assert "backtest/next/last_day" not in run.metrics
