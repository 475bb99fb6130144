"""What features and amounts do to predictions, on simulated sales."""

from functools import cache
from pathlib import Path

import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import TCMBN, fit, load
from tests.helpers import shop

pytestmark = pytest.mark.filterwarnings("ignore:.*have no row in", "ignore:With so few")
SALES, PEOPLE, ITEMS = shop()
TODAY, HORIZONS = pd.Timestamp("2024-06-15"), pytest.mark.parametrize("horizon", [None, 28])
NAMED = {"entity": "customer", "time": "date", "labels": "item", "verbose": False}
ALL = NAMED | {"amount": "units", "features": ["store"], "entity_features": ["born", "region"], "until": "closed"}
ALL |= {"label_features": ["aisle"], "label_name": "title", "as_of": TODAY, "screen_features": False}


def fitted(horizon, sales=SALES, people=PEOPLE):
    return fit(sales, **ALL, horizon=horizon, entity_table=people, label_table=ITEMS, max_epochs=2 if horizon else 8)


trained = cache(fitted)


def predicted(predictor, sales=SALES, people=PEOPLE, **settings):
    return predictor.predict(sales, as_of=TODAY, entity_table=people, **settings)


@HORIZONS
def test_the_ended_get_no_row_and_others_their_names_and_kind_of_item(horizon):
    found = predicted(trained(horizon)).merge(PEOPLE, left_on="entity", right_on="customer")
    assert set(found.entity) == set(PEOPLE.customer[PEOPLE.closed.isna()])
    assert dict(zip(found.label, found.name, strict=True))["tea3"] == "Fine tea no. 3"
    teas = found[found.label.str.startswith("tea")].groupby("region").probability
    assert teas.max()["south"] < 0.01 < teas.median()["north"]


def test_a_feature_of_the_last_event_tells_the_next():
    found, last = (
        predicted(trained(None)),
        SALES[SALES.date < TODAY].sort_values("date").groupby("customer").store.last(),
    )
    gifts = found[found.label == "gift"].set_index("entity").probability.groupby(last == "mall").mean()
    assert (gifts[True] > 0.8, gifts[False] < 0.1) == (True, True)
    assert trained(None).scores["compared/gain_from/event.store"] > 0.3


@HORIZONS
def test_amounts_follow_the_entitys_own(horizon):
    found = predicted(trained(horizon)).merge(PEOPLE, left_on="entity", right_on="customer")
    sums = found.groupby(found.born < "2006").sum(numeric_only=True)
    assert (sums.expected_amount / sums.get("expected_count", sums.probability)).tolist() == pytest.approx(
        [2, 4], rel=0.25
    )


@HORIZONS
def test_nothing_from_the_as_of_moment_on_moves_a_prediction(horizon):
    later = SALES.date >= TODAY
    sales = SALES.assign(store=SALES.store.mask(later, SALES.item), units=SALES.units.mask(later, 1000))
    people = PEOPLE.assign(closed=PEOPLE.closed.fillna(TODAY + pd.to_timedelta(PEOPLE.index.to_series() % 9, unit="D")))
    pd.testing.assert_frame_equal(predicted(fitted(horizon, sales, people), sales, people), predicted(trained(horizon)))


@HORIZONS
def test_a_checkpoint_holds_no_entity_and_serves_one_as_it_does_all(horizon):
    trained(horizon).save("shop.ckpt")
    stored = str((loaded := load("shop.ckpt"))._checkpoint | {"state_dict": None})
    assert not [own for own in PEOPLE.customer if f"'{own}'" in stored]
    whole, one = predicted(trained(horizon)), predicted(loaded, SALES[SALES.customer == 7001])
    both = (own[own.entity == 7001].select_dtypes("number").reset_index(drop=True) for own in (one, whole))
    pd.testing.assert_frame_equal(*both, rtol=1e-3)
    ended = SALES[SALES.customer == 7000]
    assert predicted(loaded, ended, explain=True).empty
    assert horizon or loaded.sample_futures(ended, as_of=TODAY, entity_table=PEOPLE).empty


@HORIZONS
def test_labels_newer_than_the_model_go_to_those_who_like_their_kind(horizon):
    new = pd.DataFrame({"item": ["x", "y"], "aisle": ["tea", "jam"], "title": ["Fine tea", "Fine jam"]})
    found = predicted(trained(horizon), label_table=pd.concat([ITEMS, new]))
    chances = found.pivot(index="entity", columns="label", values="probability")
    assert ((chances.x > chances.y) == (PEOPLE.set_index("customer").region == "north")[chances.index]).all()


def test_a_feature_that_is_missing_or_respelled_at_prediction_is_named():
    predictor = trained(None)
    for change, message in [
        ({"sales": SALES.drop(columns="store")}, "no column 'store'"),
        ({"people": PEOPLE.drop(columns="born")}, "no column 'born'"),
        ({"people": None}, "'born', 'region', 'closed' must come from an entity_table"),
        ({"features": None}, "trained with 'store'"),
        ({"targets": "gift"}, "They cannot change"),
    ]:
        with pytest.raises(UserError, match=message):
            predicted(predictor, **change)
    with pytest.warns(UserWarning, match="knows no 'region' like"):
        predicted(predictor, people=PEOPLE.assign(region=PEOPLE.region.str[0]))
    pd.testing.assert_frame_equal(
        predicted(predictor, SALES.assign(store=SALES.store.str.upper())), predicted(predictor)
    )


def test_the_papers_model_reads_only_times_and_labels():
    plain, given = (
        fit(SALES, TCMBN(components=2), 1, **NAMED, **own).predict(SALES)
        for own in ({}, {"features": ["store"], "amount": "units"})
    )
    pd.testing.assert_frame_equal(plain, given)


def test_an_output_never_replaces_a_table_of_entities(lightning):
    SALES.to_csv("sales.csv"), PEOPLE.to_csv("people.csv"), trained(None).save("shop.ckpt")
    tables = "--data.path=sales.csv", "--data.entity_table=people.csv"
    assert "would overwrite" in lightning("predict", "--ckpt_path=shop.ckpt", *tables, "--output=people.csv").err
    assert Path("people.csv").read_text() == PEOPLE.to_csv()
