"""Amounts, features and the tables beside the events, as they are read."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from streamkit.errors import UserError
from streamkit.tables.splits import Split
from tcmbn_lightning import EventsData
from tests.helpers import label_events, loaded_file, said, shop

SALES, PEOPLE, ITEMS = shop()
NAMED = {"entity": "customer", "time": "date", "labels": "item"}
ALL = NAMED | {"amount": "units", "features": ["store"], "entity_features": ["born", "region"], "until": "closed"}
ALL |= {"label_features": ["aisle"], "label_name": "title"}


def read(sales=SALES, people=PEOPLE, items=ITEMS, **settings):
    return loaded_file(sales, **ALL | {"entity_table": people, "label_table": items} | settings)


def amounts(data):
    events = data.events
    owners = label_events(events)
    keys = (
        events.entities.repeat(events.lengths)[owners],
        events.times[owners],
        np.array(data.schema.labels)[events.label_ids],
    )
    return dict(zip(zip(*keys, strict=True), events.amounts.tolist(), strict=True))


def test_returns_are_counted_rows_are_added_and_a_cells_labels_share_its_amount():
    rows = [
        (1, ["a"], 2),
        (1, ["a"], 3),
        (1, ["b"], -1),
        (2, ["b"], -4),
        (3, ["a", "b"], 5),
        (4, ["a"], 0),
        (5, ["b"], None),
    ]
    data = loaded_file(pd.DataFrame(rows, columns=["time", "label", "units"]).assign(entity="x"), amount="units")
    expected = {("x", 1, "a"): 5, ("x", 3, "a"): 2.5, ("x", 3, "b"): 2.5, ("x", 4, "a"): 0, ("x", 5, "b"): np.nan}
    assert amounts(data) == pytest.approx(expected, nan_ok=True)
    assert "left out: 2 returns" in said(data)


def test_tables_as_a_spreadsheet_saves_them_and_the_cache_give_what_frames_do(monkeypatch):
    monkeypatch.setattr("tcmbn_lightning.data.loading.SMALLEST_CACHED", 0)
    people = PEOPLE.assign(customer=PEOPLE.customer.astype(float).map(str))
    for name, frame in {"sales": SALES.assign(units=SALES.units / 1), "people": people, "items": ITEMS}.items():
        text = frame.rename(columns=str.upper).to_csv(sep=";", decimal=",", index=False, date_format="%d.%m.%Y")
        Path(f"{name}.csv").write_text(f"Export\n\n{text}\n;;\n")
    clean = read()
    for _ in range(2):
        saved = read("sales.csv", "people.csv", "items.csv")
        assert (asdict(saved.schema), amounts(saved)) == (asdict(clean.schema), amounts(clean))
        np.testing.assert_array_equal(saved.events.ends, clean.events.ends)
    PEOPLE.assign(closed=None).to_csv("people.csv")
    assert np.isinf(read("sales.csv", "people.csv", "items.csv").events.ends).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"people": pd.concat([PEOPLE, PEOPLE[:1]])}, "entity_table: the id '7000' has 2 rows"),
        ({"items": pd.concat([ITEMS, ITEMS[:1]])}, "label_table: the id 'tea0' has 2 rows"),
        ({"people": PEOPLE.assign(customer=PEOPLE.index)}, "none of the entities .* like '0', and theirs like '7000'"),
        ({"items": ITEMS.assign(item=ITEMS.title)}, "none of the labels"),
        ({"sales": SALES.assign(units=SALES.units.mask(SALES.index == 4, "two"))}, "row 5: 'two' is not a number"),
        ({"people": PEOPLE.assign(born=["old", *range(119)])}, "row 1: 'old' is not a number.*\n.*born: category"),
        ({"sales": SALES.assign(units=np.where(SALES.index % 2, "950", "1.200"))}, "thousands or decimals"),
        ({"people": PEOPLE.assign(born="25.03.67")}, "either century"),
        ({"people": PEOPLE.drop(columns="region")}, "entity_table has no column 'region'"),
        ({"people": None}, "must come from an entity_table"),
        ({"where": "units > 99"}, "keeps none of the"),
        ({"targets": "coffee*"}, "is no label or group"),
    ],
)
def test_a_fault_in_a_table_is_named(change, message):
    with pytest.raises(UserError, match=message):
        read(**change)


def test_an_open_gap_stops_at_the_entitys_end_and_a_placeholder_is_no_end():
    people = PEOPLE.assign(
        closed=PEOPLE.closed.fillna(pd.Timestamp("1900-01-01")).mask(PEOPLE.index == 1, "9999-12-31")
    )
    data = read(people=people)
    data.use_labels_of(replace(data.schema, features=("trends",)))
    data.serve(data.dataset.all_for_training())
    stops = pd.concat(
        pd.Series(own.as_of + batch.gaps.numpy(), data.events.entities[own.entities])[own.until == own.latest]
        for own, batch in data.batches(Split.TRAIN).in_order()
    )
    last = (SALES.date.max() - pd.Timestamp(0)).days
    expected = (PEOPLE.closed - pd.Timestamp(0)).dt.days.fillna(last + 0.5).set_axis(PEOPLE.customer.map(str))
    assert stops.to_dict() == pytest.approx(expected.to_dict())


def test_a_horizon_asks_only_about_those_who_have_not_ended():
    data = read(horizon=14)
    asked = {split: set(data.events.entities[data.dataset.examples(split).entities]) for split in Split}
    assert asked[Split.TRAIN] - asked[Split.TEST] == set(PEOPLE.dropna().customer.map(str))


def test_noise_is_left_out_and_a_link_is_found_in_short_histories():
    rng, noise = np.random.default_rng(1), [f"n{n}" for n in range(10)]
    people = PEOPLE.assign(**{name: rng.integers(2 + 9 * n, size=len(PEOPLE)) for n, name in enumerate(noise)})
    sales = SALES.sort_values("date").groupby("customer").head(4).assign(till=lambda own: rng.random(len(own)))
    settings = {"entity_features": ["region", *noise], "features": ["store", "till"]}
    inputs = read(sales, people, **settings).schema.inputs
    assert (inputs.of_entities.features, inputs.of_events.features) == (["region"], ["store"])
    assert len(read(sales, people, **settings, screen_features=False).schema.inputs.of_entities.features) == 11


def test_a_label_has_its_first_rows_name_and_shared_names_are_told_apart():
    sales = SALES.assign(title=np.where(SALES.date < "2024-05-01", SALES.item.str[:3], "later"))
    schema = loaded_file(sales, **NAMED, label_name="title").schema
    assert schema.shown[:2] == ["gif", "jam [jam0]"]


def test_a_table_without_its_columns_is_refused_at_once():
    with pytest.raises(UserError, match="Name the entity_table's columns"):
        EventsData(SALES, entity_table=PEOPLE)
