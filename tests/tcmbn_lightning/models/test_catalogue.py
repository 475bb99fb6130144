"""A large catalogue, made small by lowering the sizes at which it starts."""

import numpy as np
import pandas as pd
import pytest
import torch

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning import TCMBN, TCMBNPlus, fit, load
from tests.helpers import loaded_file

pytestmark = pytest.mark.filterwarnings("ignore:With so few")
SIZES = {"data.dataset": {"FEW_LABELS": 50, "CORE_LABELS": 8, "OWNED_LABELS": 40}}
SIZES |= {"features.columns": {"UNSEEN_DRAWS": 12, "RANKED": 60}}


@pytest.fixture(autouse=True)
def _small_sizes(monkeypatch):
    for module, sizes in SIZES.items():
        for name, size in sizes.items():
            monkeypatch.setattr(f"tcmbn_lightning.{module}.{name}", size)


def baskets(customers=40, visits=25):
    """Simulated: of a basket's eight items, three are among the customer's ten favourites. There are about 400."""
    rng, size = np.random.default_rng(0), customers * visits * 8
    entity, visit, place = np.unravel_index(np.arange(size), (customers, visits, 8))
    label = np.where(place < 3, (entity * 37 + rng.integers(10, size=size) * 11) % 400, 400 * rng.random(size) ** 3)
    time = pd.to_datetime(visit * 6 + entity % 6, unit="D", origin="2024-01-01")
    return pd.DataFrame(
        {"entity": entity, "time": time, "label": label.astype(int), "units": 1 + label.astype(int) % 3}
    )


ROWS = baskets()
KINDS = {"amount": "units", "label_features": "aisle", "entity_features": "sex", "screen_features": False}
KINDS |= {"label_table": pd.DataFrame({"label": range(400), "aisle": np.resize(list("abcde"), 400)})}
PEOPLE = pd.DataFrame({"entity": range(40), "sex": list("FM") * 20})
CASES = {
    "next": {},
    "no clock": {"shared_clock": False},
    "horizon, with features": {"horizon": 14, "entity_table": PEOPLE, **KINDS},
}


@pytest.mark.parametrize("case", CASES)
def test_the_sampled_loss_is_on_average_that_over_all_labels(case):
    data, model = loaded_file(ROWS, "fit", **CASES[case]), TCMBNPlus()
    model.build(data.schema)
    data.use_labels_of(model.schema)
    model.start_from(data.dataset)
    for weights in model.eval().parameters():
        weights.data += torch.randn_like(weights) / 20
    examples = data.dataset.examples(Split.VAL).take(np.arange(30))

    @torch.no_grad()
    def losses(reach, draws):
        batches = data.batches_of(examples, Split.VAL, reach=reach)
        made = [batches.of(np.arange(len(batches.sizes)), seed) for seed in range(draws)]
        return np.array([float(model.training_step(own, 0)) for own in made]), len(made[0].habits.of_pairs)

    ((whole,), all_pairs), (sampled, pairs) = losses("all", 1), losses("sampled", 60)
    assert sampled.mean() == pytest.approx(whole, abs=3 * sampled.std() / 60**0.5)
    assert (pairs < all_pairs, sampled.std() < whole / 20) == (True, True)


@pytest.mark.parametrize("case", CASES)
def test_the_top_k_are_those_of_all_labels_and_chances_are_calibrated(case):
    tables = {"entity_table": PEOPLE} if "features" in case else {}
    (predictor := fit(ROWS, max_epochs=2, verbose=False, **CASES[case])).save("model.ckpt")
    whole = predictor.predict(ROWS, **tables)
    for only in (None, "new", "repeat"):
        expected = whole if only is None else whole[whole.new == (only == "new")]
        found = load("model.ckpt").predict(ROWS, top_k=5, only=only, explain=True, **tables)
        columns = ["entity", "label", "probability", "new"]
        pd.testing.assert_frame_equal(
            found[columns], expected.groupby("entity").head(5)[columns].reset_index(drop=True), atol=1e-5
        )
    scores = predictor.scores
    late = ROWS[ROWS.time > ROWS.time.max() - pd.Timedelta(days=14)]
    usual = late.groupby(["entity"] if tables else ["entity", "time"]).label.nunique().mean()
    assert whole.probability.sum() / 40 == pytest.approx(usual, rel=0.15)
    assert scores["compared/model/labels_expected"] == pytest.approx(usual, rel=0.15)
    assert scores["compared/model/log_loss"] < scores["compared/recent/log_loss"]


@pytest.mark.slow
def test_the_other_questions_and_the_report_have_answers(tmp_path):
    predictor, one = fit(ROWS, max_epochs=1, verbose=False, default_root_dir="runs"), ROWS[ROWS.entity == 3]
    assert "Calibration" in next(tmp_path.glob("runs/*/report.html")).read_text()
    assert len(predictor.given(one, present=0)) == len(predictor.labels) - 1
    assert len(predictor.most_likely_sets(one)) == 1
    assert predictor.sample_futures(one, steps=2, samples=30).groupby(
        ["sample", "step"]
    ).size().mean() == pytest.approx(8, abs=1.5)
    assert len(predictor.graphs(ROWS)[0].labels) == 8
    later = ROWS[ROWS.time == ROWS.time.max()].assign(time=pd.Timestamp("2024-06-01"), label=999)
    assert predictor.update(pd.concat([ROWS, later]), verbose=False).labels[-1] == "999"


def test_the_number_of_threads_does_not_change_a_fit(monkeypatch):
    monkeypatch.setattr("tcmbn_lightning.datamodules.steps.STEP_EVENTS", (8, 16))
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
        found.append(fit(ROWS, max_epochs=1, verbose=False).model.state_dict())
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_what_is_too_large_is_refused(monkeypatch):
    predictor = fit(ROWS, max_epochs=1, verbose=False)
    for module in ("models.base", "prediction.forecasts"):
        monkeypatch.setattr(f"tcmbn_lightning.{module}.MAX_EXACT_LABELS", 100)
    monkeypatch.setattr("tcmbn_lightning.prediction.forecasts.MOST_PAIRS", 1000)
    with pytest.raises(UserError, match="Give top_k"):
        predictor.predict(ROWS)
    for model in (TCMBN(), TCMBNPlus(exact=True)):
        with pytest.raises(UserError, match="takes 100"):
            fit(ROWS, model, verbose=False)


def test_a_model_that_scores_every_label_keeps_its_groups_and_its_limit_on_a_step(monkeypatch):
    rows = ROWS.assign(label=ROWS.label.astype(str), group="item")
    assert fit(rows, TCMBN(components=2), 1, verbose=False, q=8).model.schema.q == {"item": 8}
    monkeypatch.setattr("tcmbn_lightning.datamodules.steps.MAX_STEP_CELLS", 25 * 8 * 300)
    with pytest.raises(UserError, match="A step would hold"):
        fit(rows, TCMBN(components=2), 1, verbose=False, batch_size=8, split_by="entity")
