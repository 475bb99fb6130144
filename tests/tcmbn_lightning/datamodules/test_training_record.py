"""A model is never scored unawares on events that it was trained or chosen on."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import tcmbn_lightning
from tcmbn_lightning import TCMBN, EventsData
from tests.helpers import quiet_trainer, small_table

DOUBT = "may include events that the model was trained on"


@pytest.fixture
def trained(fit):
    return fit()


def score_all(lightning, checkpoint, path, *options):
    return lightning("test", "--ckpt_path", checkpoint, "--data.path", path, "--data.split_by=test", *options)


@pytest.mark.parametrize("place", [shutil.copy, shutil.move])
def test_the_whole_training_table_scores_as_its_test_split(trained, lightning, table, place):
    scored = score_all(lightning, trained.folder / "best.ckpt", place(table, "other.csv"))
    assert scored.scores == pytest.approx({name: trained.scores[name] for name in scored.scores})
    assert ("not scored: " in scored.out, DOUBT in scored.out) == (True, False)


def test_a_grown_table_scores_the_old_test_split_and_the_new_entities(trained, lightning, table):
    data = EventsData(table)
    data.setup("test")
    unseen = data.events.entities[data.events.splits[data.events.starts[:-1]] == 2].astype(int)
    old, new = small_table(), small_table(20, seed=1).eval("entity = entity + 100")
    pd.concat([old, new]).to_parquet("grown.parquet")
    pd.concat([old[old.entity.isin(unseen)], new]).to_parquet("unseen.parquet")
    grown, expected = (
        score_all(lightning, trained.folder / "best.ckpt", f"{name}.parquet") for name in ("grown", "unseen")
    )
    assert (grown.scores, "not scored" in expected.out) == (pytest.approx(expected.scores), False)
    old[~old.entity.isin(unseen)].to_csv("learned.csv")
    assert "trained or chosen on all" in score_all(lightning, trained.folder / "best.ckpt", "learned.csv").err


def test_a_table_saved_another_way_is_matched_or_doubted(trained, lightning):
    frame, best = small_table(), trained.folder / "best.ckpt"
    frame.astype({"entity": float}).replace("coin-003", "coin-002").to_csv("floats.csv")
    frame.assign(entity=frame.entity.map("{:04}".format)).to_csv("padded.csv")
    floats, padded = score_all(lightning, best, "floats.csv"), score_all(lightning, best, "padded.csv")
    events = [pd.read_csv(run.folder / "test_labels.csv").support.sum() for run in (floats, trained)]
    assert (events[0], DOUBT in floats.out, DOUBT in padded.out) == (events[1], False, True)


@pytest.mark.slow
def test_without_the_training_table_the_scores_say_what_they_may_hold(trained, lightning, table):
    Path(table).unlink()
    small_table()[10:].to_csv("most.csv")
    small_table().eval("time = time + 1000").to_csv("later.csv")
    most, later = (
        score_all(lightning, trained.folder / "best.ckpt", f"{name}.csv", "--report=true") for name in ("most", "later")
    )
    assert most.metrics["test/events_maybe_learned"] > 300
    assert all(DOUBT in text for text in (most.out, (most.folder / "report.html").read_text()))
    assert (later.metrics["test/events_maybe_learned"], DOUBT in later.out) == (0, False)


def test_a_fit_that_resumes_with_another_split_says_so_and_so_does_its_checkpoint(trained, lightning):
    resumed = lightning(
        "fit", "--ckpt_path", trained.folder / "last.ckpt", "--data.split_seed=1", "--trainer.max_epochs=3"
    )
    assert all(DOUBT in run.out for run in (resumed, lightning("test", "--ckpt_path", resumed.folder / "best.ckpt")))


@pytest.mark.slow
def test_a_frame_is_known_again_from_python_and_from_a_file(lightning, table):
    predictor = tcmbn_lightning.fit(frame := small_table(), max_epochs=1, verbose=False)
    predictor.save("model.ckpt")
    frame.to_parquet("frame.parquet")
    assert score_all(lightning, "model.ckpt", "frame.parquet").metrics["test/auc"] == pytest.approx(
        predictor.scores["test/auc"]
    )

    model, trainer, everything = TCMBN(components=2), quiet_trainer(max_epochs=1), EventsData(frame, split_by="test")
    trainer.fit(model, data := EventsData(frame))
    assert trainer.test(model, everything)[0] == pytest.approx(trainer.test(model, data)[0])
    everything.setup("test")
    assert (everything.events.splits == 2).all()
