"""Anyone's own table: its columns, its files, its lists and its periods."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamkit.errors import UserError
from tcmbn_lightning import EventsData
from tests.helpers import as_rows, loaded, loaded_file, said, small_table, write_files

BASKETS = [["tea"], ["milk", "tea"], ["tea", "crème", "milk"], ["crème"]]
BASKET_ROWS = {("007", time, label) for time, basket in enumerate(BASKETS) for label in basket}


def baskets(cells):
    return pd.DataFrame({"entity": "007", "time": range(len(cells)), "label": cells})


def test_named_columns_train_and_score_again_from_the_checkpoint(lightning):
    frame = small_table().pivot(index=["entity", "time"], columns="group", values="label").reset_index()
    frame.set_axis(["No", "When", "On", "2020"], axis=1).assign(group=range(len(frame))).to_csv("mine.csv")
    columns = "--data.entity", "no", "--data.time", "when", "--data.labels", "[on, 2020]", "--data.min_label_count", 60
    run = lightning("fit", "--config", "events", "--data.path", "mine.csv", *columns, "--trainer.max_epochs", 1)
    labels = pd.read_csv(run.folder / "test_labels.csv", dtype=str)
    assert {"on=action-000", "2020=coin-000"} <= set(labels.label)
    assert (set(labels.group), "rarest labels" in run.out) == ({"on", "2020"}, True)
    assert lightning("test", "--ckpt_path", run.folder / "best.ckpt").metrics["test/auc"] == run.metrics["test/auc"]


def test_a_row_is_counted_once_however_many_label_columns_it_has():
    rows = [("a", 1, "x", "y"), ("a", 2, None, "x"), ("a", 3, None, None), (None, 4, "x", "y")]
    data = loaded(pd.DataFrame(rows, columns=["entity", "time", "p", "q"]), labels=["p", "q"])
    assert as_rows(data) == {("a", 1, "p=x"), ("a", 1, "q=y"), ("a", 2, "q=x")}
    assert list(data.dataset.left_out.values()) == [1, 1, 1]
    assert "1 empty 'p' cells" in said(data)


@pytest.mark.parametrize(
    "write",
    [
        str,
        json.dumps,
        lambda basket: str(tuple(basket)),
        lambda basket: str(set(basket)),
        lambda basket: str(np.array(basket)),
        lambda basket: f"[{', '.join(basket)}]",
        lambda basket: "{" + ",".join(basket) + "}",
        lambda basket: str(list(np.array(basket))),
        lambda basket: f"c({json.dumps(basket)[1:-1]})" if len(basket) > 1 else basket[0],
        "|".join,
        "; ".join,
        ", ".join,
    ],
)
def test_a_list_written_in_a_cell_gives_its_labels(write):
    baskets(list(map(write, BASKETS))).to_csv("baskets.csv")
    assert as_rows(loaded_file("baskets.csv")) == BASKET_ROWS


@settings(max_examples=12)
@given(
    st.lists(st.lists(st.text("ab,'\"\\[]| é", min_size=1, max_size=4), min_size=1, max_size=3), min_size=2, max_size=4)
)
def test_any_names_survive_a_list(cells):
    cells = [[f"x{name}x" for name in basket] for basket in cells]
    expected = {("007", time, label) for time, basket in enumerate(cells) for label in basket}
    assert as_rows(loaded_file(baskets(cells))) == as_rows(loaded_file(baskets(list(map(str, cells))))) == expected


def test_real_lists_load_from_files_and_frames_and_an_empty_one_is_counted():
    frame = baskets([*BASKETS, []])
    frame.to_parquet("baskets.parquet")
    frame.to_json("baskets.jsonl", orient="records", lines=True)
    arrays = pd.read_parquet("baskets.parquet")
    for source in ("baskets.parquet", "baskets.jsonl", frame, arrays, pl.read_parquet("baskets.parquet")):
        assert as_rows(data := loaded_file(source)) == BASKET_ROWS
        assert data.dataset.left_out == {"rows without a label": 1}
    assert loaded(baskets(["[1 22]", "[3]"])).schema.labels == ["1", "22", "3"]


def test_a_separator_inside_names_is_kept_and_an_unclear_one_is_asked_about():
    names = ["Food", "Food|Dairy", "Drink|Tea", "Nausea; vomiting", "Salt, coarse", "[none]"]
    assert loaded(baskets(names)).schema.labels == sorted(names)
    with pytest.raises(UserError, match=r"could be one label or several(.|\n)*--data.label_separator '\|'"):
        loaded(pairs := baskets(["Oslo|Rome", "Rome|Oslo"]))
    assert loaded(pairs, label_separator="none").schema.labels == ["Oslo|Rome", "Rome|Oslo"]
    assert loaded(pairs, label_separator="|").schema.labels == ["Oslo", "Rome"]


def test_each_columns_separator_is_remembered(lightning):
    baskets(["|".join(basket) for basket in BASKETS * 5]).assign(kind="Food|Dairy").to_csv("mine.csv")
    fit = (
        "fit",
        "--config",
        "events",
        "--data.path",
        "mine.csv",
        "--data.labels",
        "[label, kind]",
        "--trainer.max_epochs=1",
    )
    run = lightning(*fit)
    again = lightning("test", "--ckpt_path", run.folder / "best.ckpt")
    assert (again.metrics["test/nll"], run.metrics["data/labels"]) == (run.metrics["test/nll"], 4)
    assert lightning(*fit, "--data.label_separator", "|").metrics["data/labels"] == 5
    whole = lightning("test", "--ckpt_path", run.folder / "best.ckpt", "--data.split_by", "Test")
    assert "not scored: 15 events that the model was trained or chosen on" in whole.out
    assert pd.read_csv(whole.folder / "test_labels.csv").support.max() == 4


def test_a_list_of_objects_gives_a_named_field_and_is_never_taken_whole():
    frame = baskets([[{"sku": label, "count": 1} for label in basket] for basket in BASKETS])
    frame.to_json("orders.jsonl", orient="records", lines=True)
    frame.to_parquet("orders.parquet")
    frame.to_csv("orders.csv")
    for name in ("orders.jsonl", "orders.parquet"):
        assert as_rows(loaded_file(name, labels="label.sku")) == BASKET_ROWS
    for source in ("orders.jsonl", "orders.parquet", "orders.csv", frame, baskets([[["a", "b"]], [["c"]]])):
        with pytest.raises(UserError, match="objects"):
            loaded_file(source)


def test_marks_of_an_empty_cell_are_counted():
    write_files({"r.csv": "entity,time,label\n1,1,NA\n1,2,x\n1,NA,x\n1,3,NULL\n1,4,nan\n"})
    assert (data := loaded_file("r.csv")).dataset.left_out == {"rows without a time": 1, "rows without a label": 2}
    assert data.schema.labels == ["NA", "x"]


def test_ids_that_one_file_saved_as_floats_match_and_codes_do_not_change():
    write_files({"log/a.csv": "entity,time,label\n7,1,250\n7,2,250.0\n", "log/b.csv": "entity,time,label\n7.0,3,1.0\n"})
    assert as_rows(loaded_file("log")) == {("7", 1, "250"), ("7", 2, "250.0"), ("7", 3, "1")}


def test_a_file_that_names_no_split_beside_those_that_do_is_refused():
    write_files({f"log/{name}.csv": f"entity,time,label\n{name},1,x\n{name},2,x\n" for name in ("trainData", "later")})
    with pytest.raises(UserError, match=r"holds 'later.csv'.*--data.split_by entity"):
        loaded_file("log")
    assert loaded_file("log", split_by="entity").counts()["data/sequences"] == 2


def test_frames_equal_their_file_whatever_their_types():
    frame = pd.DataFrame({"entity": [7, 7, 7], "time": pd.date_range("2024-01-01", periods=3), "label": list("xyx")})
    frames = [
        frame.set_index(["entity", "time"]),
        frame.astype({"label": "category", "entity": object}).assign(other=[object(), 1, "a"]),
        frame.assign(time=frame.time.dt.to_period("D")),
        frame.assign(time=frame.time.dt.date),
        frame.assign(time=frame.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
        frame.assign(time=frame.time - pd.Timestamp(0)),
        pl.from_pandas(frame).cast({"label": pl.Categorical}),
    ]
    assert [as_rows(loaded_file(other)) for other in frames] == [as_rows(loaded(frame))] * len(frames)
    assert EventsData(frame).hparams["path"] is None


def test_json_keeps_ids_and_dates_as_they_are_written():
    ids = ["B71F5AAF-3371-c2cd-fb7a-7c0497f569d4", 10**23 + 1, 10**23 + 2, "007"]
    rows = [{"entity": name, "time": f"01-{day}-1970", "item": {"code": "01"}} for name in ids for day in ("02", "13")]
    write_files({"events.json": json.dumps(rows)})
    assert as_rows(loaded_file("events.json", labels="item.code")) == {
        (str(name), day, "01") for name in ids for day in (1, 12)
    }


def test_a_folder_or_a_glob_is_one_table_whose_dates_are_read_together():
    parts = {"a.csv": "entity,time,label\n1,02/01/1970,x\n", "sub/b.tsv.gz": "LABEL\tTime\tentity\ny\t13/01/1970\t1\n"}
    write_files(
        {
            f"log/{name}": text
            for name, text in (parts | {"_temporary/d.csv": "?", "c.csv": "", "README.md": "Hi"}).items()
        }
    )
    assert as_rows(loaded_file("log")) == as_rows(loaded_file("log/**/[ab].*")) == {("1", 1, "x"), ("1", 12, "y")}
    assert "1 other files are not read, such as README.md" in said(loaded_file("log"))
    write_files({"log/d.csv": "entity,time,label\n1,14/01/1970,x\n1,soon,x\n"})
    with pytest.raises(UserError, match=r"d.csv: column 'time', data row 2: cannot read 'soon'"):
        loaded_file("log")
    with pytest.raises(UserError, match="matches no file"):
        loaded_file("log/*.parquet")


def test_the_names_of_files_and_partitions_are_columns():
    frame = small_table(30).assign(split=lambda rows: np.array(["train", "val", "test"])[rows.entity % 3])
    frame.to_parquet("partitioned", partition_cols=["split", "group"])
    Path("named").mkdir()
    for split, rows in frame.groupby("split"):
        rows.drop(columns="split").to_parquet(f"named/events_{split}.parquet")
    found = [(data.events.fingerprint(), data.schema) for data in map(loaded_file, ["partitioned", "named", frame])]
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("resolution", "period"), [("day", "D"), ("1h", "h"), ("Week", "W"), ("months", "M"), ("1min", "min")]
)
def test_a_resolution_rounds_down_as_pandas_does(resolution, period):
    times = pd.Series(pd.date_range("2023-12-25", periods=3000, freq="20min")).repeat(2)
    times -= pd.to_timedelta([0, 1] * 3000, unit="ms")
    starts = times.dt.to_period(period).dt.start_time.drop_duplicates().sort_values()
    data = loaded(pd.DataFrame({"entity": 1, "time": times, "label": "x"}), resolution=resolution)
    assert data.events.times == pytest.approx((starts - pd.Timestamp(0)) / pd.Timedelta(days=1), abs=1e-9)


def test_plain_numbers_take_a_number_as_their_resolution():
    frame = pd.DataFrame({"entity": 1, "time": [0.29, 0.3, 0.39, -0.01], "label": "x"})
    assert loaded(frame, resolution=0.1).events.times == pytest.approx([-0.1, 0.2, 0.3])
    with pytest.raises(UserError, match="plain numbers"):
        loaded(frame, resolution="day")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": "1m"}, "a length of time such as"),
        ({"resolution": 0}, "a length of time such as"),
        ({"entity": "customer"}, r"no column 'customer'(.|\n)*--data.entity"),
        ({"labels": "[label, Time]"}, "'time' is named twice"),
        ({"split_by": "fold"}, "no column 'fold'"),
        ({"min_label_count": 10**6}, "No label is in 1,000,000 events"),
        ({"window": 1}, "--data.window must be"),
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        loaded(small_table(5), **settings)
