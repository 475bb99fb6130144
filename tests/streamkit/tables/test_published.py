"""Files as people publish them: in workbooks, without a header, with codes for missing, and with odd times."""

import datetime
import errno
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
import xlwt

from streamkit.errors import UserError
from tcmbn_lightning import EventsData, binary_graph, fit
from tcmbn_lightning.data.loading import load_log
from tests.helpers import as_rows, loaded_file, said, write_files
from tests.streamkit.tables.test_reading import CLEAN, ROWS, read

HEADER = ["entity", "time", "label"]
VISITS = [["007", datetime.datetime(2024, 1, 2), 7], ["007", datetime.datetime(2024, 1, 3, 6), "thé"]]
VISITED = {("007", 19724, "7"), ("007", 19725.25, "thé")}


def workbook(name, **sheets):
    """Dates are shown as 01/02/24, which their text would not tell apart."""
    is_old = name.endswith(".xls")
    book = xlwt.Workbook() if is_old else xlsxwriter.Workbook(name)
    style = xlwt.easyxf(num_format_str="mm/dd/yy") if is_old else book.add_format({"num_format": "mm/dd/yy"})
    for title, rows in sheets.items():
        sheet = book.add_sheet(title) if is_old else book.add_worksheet(title)
        for n, row in enumerate(rows):
            for m, cell in enumerate(row):
                sheet.write(n, m, cell, *[style] * isinstance(cell, datetime.datetime))
    book.save(name) if is_old else book.close()
    return name


def moments(settings=None, **columns):
    frame = pd.DataFrame({"entity": "a", "label": "x", **columns})
    times = load_log(EventsData(frame, time=list(columns), **settings or {}).reading, None, False, True).events.times
    return [str(own) for own in pd.to_datetime(times, unit="D").round("s")]


@pytest.mark.parametrize("name", ["book.xlsx", "book.xls"])
def test_a_workbook_gives_the_sheet_with_the_columns_and_its_dates(name):
    workbook(name, About=[["Our visits"]], Visits=[["Visits of 2024"], [], HEADER, *VISITS])
    assert as_rows(loaded_file(name)) == as_rows(loaded_file(".")) == VISITED


def test_several_sheets_are_asked_about_and_can_be_one_table():
    name = workbook("book.xlsx", **{"2023": [HEADER, *VISITS], "2024": [HEADER, ["8", "2024-01-09", "x"]]})
    with pytest.raises(UserError, match=r"--data.sheet '2023' for one, or --data.sheet '\[2023, 2024\]'"):
        loaded_file(name)
    with pytest.raises(UserError, match=r"no sheet 'May'.*'2023', '2024'"):
        loaded_file(name, sheet="May")
    assert as_rows(loaded_file(name, sheet=2023)) == VISITED
    assert as_rows(loaded_file(name, sheet="[2023, 2024]")) == {*VISITED, ("8", 19731, "x")}
    Path(name).write_text(CLEAN)
    with pytest.raises(UserError, match=r"book.xlsx cannot be read. .*[Zz]ip"):
        loaded_file(name)


def test_a_stray_cell_far_out_is_named():
    with xlsxwriter.Workbook("book.xlsx") as book:
        (sheet := book.add_worksheet()).write_row(0, 0, HEADER)
        sheet.write("XFD99999", "x")
    with pytest.raises(UserError, match="reaches to XFD99999"):
        loaded_file("book.xlsx")


def test_a_merged_cell_counts_for_each_of_its_rows():
    with xlsxwriter.Workbook("book.xlsx") as book:
        (sheet := book.add_worksheet()).write_row(0, 0, HEADER)
        sheet.merge_range(1, 0, 2, 0, "ann")
        sheet.write_column(1, 1, [1.25e-11, 1 / 3])
        sheet.write_column(1, 2, ["x", "y"])
    assert as_rows(loaded_file("book.xlsx")) == {("ann", 1.25e-11, "x"), ("ann", 1 / 3, "y")}


@pytest.mark.parametrize("separator", ["\t", ",", "  ", "::"])
def test_a_file_without_a_header_takes_names(separator):
    header, rows = CLEAN.replace(",", separator).split("\n", 1)
    for text in (rows, f"Our export\n{rows}", f"{header}\n{rows}"):
        assert as_rows(data := read(text, "events.txt", columns="[entity, time, label]")) == ROWS
        assert ("title or units: 1" in said(data)) == text.startswith("Our")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_a_setting(encoding):
    lines = pd.DataFrame(sorted(ROWS), columns=HEADER).to_json(orient="records", lines=True, force_ascii=False)
    assert as_rows(read(CLEAN.encode(encoding), encoding=encoding)) == ROWS
    assert as_rows(read(lines.encode(encoding), "events.jsonl", encoding=encoding)) == ROWS
    with pytest.raises(UserError, match="'windows' is unknown"):
        read(CLEAN, encoding="windows")


def test_leading_rows_that_lack_a_cell_are_no_title():
    with pytest.raises(UserError, match=r"(?s)Line: 1.*Columns: 3 Found: 2"):
        read("7 1\n7 2\n7 3 tea\n7 4 jam\n7 5 jam\n", columns=HEADER)


def test_quotes_between_tabs_may_be_plain_text():
    data = read('a\t1\ttea\na\t2\t"Heroes" (live)\na\t3\t"12 inch\na\t4\tMix 12"\n', columns=HEADER)
    assert data.schema.labels == ['"12 inch', '"Heroes" (live)', 'Mix 12"', "tea"]


def test_a_filter_compares_times_of_day_as_such():
    text, time = "entity,date,clock,label\n" + "".join(f"a,2024-01-31,{n}:15,x\n" for n in range(24)), ["date", "clock"]
    assert len(read(text, time=time, where="clock >= '9:00' and clock < '12:00'").events.times) == 3
    with pytest.raises(UserError, match="holds times of day"):
        read(text, time=time, where="clock >= '2024-01-01'")


def test_a_spreadsheets_serial_dates_are_pointed_out():
    assert "--data.time_format serial" in said(read("entity,time,label\na,45322.5,x\na,45323,x\n"))
    assert moments({"time_format": "serial"}, time=[45322.5]) == ["2024-01-31 12:00:00"]


def test_monthly_customers_are_expected_next_month():
    months = pd.period_range("2021-01", "2022-12", freq="M").strftime("%Y%m").astype(int)
    rows = pd.DataFrame({"entity": np.arange(288) // 24, "time": np.tile(months, 12), "label": np.arange(288) % 3})
    assert fit(rows, max_epochs=1, verbose=False).predict(rows).expected_time.between("2023-01-01", "2023-01-05").all()


def test_json_records_may_each_have_their_own_keys():
    records = [dict(zip(HEADER, row, strict=True)) for row in sorted(ROWS) * 70]
    lines = (json.dumps(own | {f"extra{n}": n}) for n, own in enumerate(records))
    assert as_rows(read("\n".join(lines), "events.jsonl")) == ROWS


def test_columns_of_any_type_and_name_do_no_harm():
    frame = pl.DataFrame(sorted(ROWS), schema=["rowid", "source_row", "label"], orient="row")
    frame = frame.with_columns(half=pl.lit(1, pl.Float16), huge=pl.lit(1, pl.Int128))
    for own in (frame, frame.drop("huge").to_arrow(), frame.drop("huge").to_pandas()):
        assert as_rows(loaded_file(own, entity="rowid", time="source_row")) == ROWS


def test_run_folders_and_graphs_are_not_data():
    others = "runs/20240101-120000_events_tcmbn_fit-2/history.csv", "graphs/all.csv", "graphs/all.graphml", "about.xlsx"
    write_files({"events.csv": CLEAN, **dict.fromkeys(others, "epoch\n1\n")})
    assert as_rows(loaded_file(".")) == as_rows(loaded_file("**/*.csv")) == ROWS


def test_a_full_disk_is_named(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("streamkit.tables.delimited._blocks", full)
    with pytest.raises(UserError, match=r"(?s)temporary folder .* is full.*TMPDIR"):
        read(CLEAN)


def test_codes_empty_measurements_but_no_id_unless_negative():
    text = "entity;time;label;units;note\n999;1;a;999,0;\n999;2;b;2;\n-1;3;a;1;\n999;4;Unknown;1;\n;;;;only a note\n"
    data = read(text, amount="units", missing="[999, -1, unknown]")
    assert as_rows(data) == {("999", 1, "a"), ("999", 2, "b")}
    assert np.nan_to_num(data.events.amounts, nan=-5).tolist() == [-5, 2]
    assert "2 rows without an entity" in said(data)
    assert "1 rows without a label" in said(data)


def test_prices_and_percentages_are_numbers():
    text = "entity;time;label;price;off\na;1;x;$1,200.50;5%\na;2;x;$3;12.5 %\n"
    data = read(text, amount="price", features="off", screen_features=False)
    assert (data.events.amounts.tolist(), data.settled()["kinds"]) == ([1200.5, 3], {"event.off": "number"})


def test_numbers_with_thousands_marks_are_whole_labels_and_look_alikes_are_named():
    labels = [*(f"{n:,}" for n in (*range(95, 105), *range(1095, 1105), 2000)), "Milk", "MILK", "Milk."]
    data = loaded_file(pd.DataFrame({"entity": "a", "time": range(len(labels)), "label": labels}))
    assert sorted(data.schema.labels) == sorted(labels)
    assert "'MILK', 'Milk', 'Milk.' look alike but are different labels" in said(data)


def test_a_file_of_baskets_is_drawn_as_its_table_would_be():
    rows = np.random.default_rng(0).random((60, 4)) < [0.5, 0.4, 0.6, 1]
    table = pd.DataFrame(rows, columns=["egg", "jam", "oil", "tea"])
    Path("baskets.csv").write_text("".join(",".join(table.columns[row]) + "\n" for row in rows))
    with pytest.warns(UserWarning, match="as 60 baskets"):
        found = binary_graph("baskets.csv", components=2)
    pd.testing.assert_frame_equal(found.edges, binary_graph(table, components=2).edges)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": ["31/01/2024", "01/02/2024"], "clock": ["18.30.00", "6:00 AM"]}, None),
        ({"date": pd.to_datetime(["2024-01-31"] * 2), "clock": [datetime.time(18, 30), None]}, ["2024-01-31 18:30:00"]),
        ({"day": [20240131, 20240201], "trans_time": [1830, 600]}, None),
        ({"date": ["2024-01-31", "2024-02-01"], "h": [18, 6], "m": [30, 0]}, None),
        ({"Jahr": [2024] * 2, "Monat": [1, 2], "Tag": [31, 1], "Stunde": [18, 6], "Min.": [30.0, 0.0]}, None),
        ({"day": [31, 1], "month": ["Jan", "February"], "year": [2024] * 2, "time": ["18:30", "06:00"]}, None),
        ({"year": [2024] * 2, "doy": [31, 32], "hour": ["1830", "0600"]}, None),
        ({"date": ["2024-01-31"], "hour": ["24:00"]}, ["2024-02-01 00:00:00"]),
        ({"year": [2020, 2021], "week": [53, 1]}, ["2020-12-28 00:00:00", "2021-01-04 00:00:00"]),
        ({"year": [2020, 2021], "quarter": [4, "Q1"]}, ["2020-10-01 00:00:00", "2021-01-01 00:00:00"]),
        ({"time": ["01/13/55", "12/30/79"]}, ["1955-01-13 00:00:00", "1979-12-30 00:00:00"]),
        ({"time": [202112, 202201]}, ["2021-12-01 00:00:00", "2022-01-01 00:00:00"]),
        ({"time": ["2024-01-31 19:30:00 CET", "2024-02-01 02:00:00 EDT"]}, None),
        ({"time": ["31/01/2024 18:30 GMT", "01/02/2024 07:00 BST"]}, None),
        ({"time": ["1/31/2024 10:30 AM PST", "1/31/2024 11:00 PM PDT"]}, None),
    ],
    ids=lambda own: "-".join(own) if isinstance(own, dict) else "",
)
def test_times_in_parts_in_months_and_in_named_zones(columns, expected):
    assert moments(**columns) == (expected or ["2024-01-31 18:30:00", "2024-02-01 06:00:00"])


@pytest.mark.parametrize(
    ("columns", "question", "answer", "first"),
    [
        ({"time": ["23-01-02", "23-05-30", "24-01-13"]}, "year first or last", "year first", "2023-01-02"),
        (
            {"time": [f"{y}/{m:02}/01" for y in (15, 16) for m in range(1, 13)]},
            "year first or",
            "year first",
            "2015-01",
        ),
        ({"time": ["2024-07-01 10:00:00 BST"]}, "zone 'BST' means other", {"BST": "UTC+1"}, "2024-07-01 09"),
        ({"time": ["2024-07-01 10:00:00 AST"]}, "zone 'AST' means other", {"AST": "UTC-4"}, "2024-07-01 14"),
        ({"time": ["2024-07-01 10:00 IST"]}, "zone 'IST'", {"ist": "UTC+5:30"}, "2024-07-01 04:30"),
        ({"year": [2020] * 2, "period": [2, 4]}, "quarters or months", {"period": "quarter"}, "2020-04-01"),
        ({"date": ["2024-01-31"], "period": [48]}, "half hours", {"period": "half hours"}, "2024-01-31 23:30"),
        ({"time": [202151, 202152, 202201]}, "a date or a number", "%G%V", "2021-12-20"),
        ({"time": [230102, 230130, 230131, 230201, 230315]}, "a date or a number", "%y%m%d", "2023-01-02"),
        ({"year": [24], "month": [1], "day": [2]}, "'24' as a year of four digits", "%y %m %d", "2024-01-02"),
        ({"date": ["01/02/2024"], "hour": [6]}, "day first or month first", "%d/%m/%Y", "2024-02-01 06"),
    ],
)
def test_unclear_times_ask_and_take_the_answer(columns, question, answer, first):
    with pytest.raises(UserError, match=question):
        moments(**columns)
    spellings = answer if isinstance(answer, dict) else {"time": answer}
    assert moments({"time_format": answer} if "%" in answer else {"spellings": spellings}, **columns)[0].startswith(
        first
    )


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"year": [2023] * 2, "month": [2] * 2, "day": [28, 29]}, "data row 2: cannot read '2023 2 29' as a date"),
        ({"date": ["2024-01-31"] * 2, "period": [24, 48]}, "'period', data row 2: cannot read '48' as a time of day"),
        ({"date": ["2024-01-31 06:00"], "clock": ["06:00"]}, "dates without a time of day"),
        ({"year": [2024], "hour": [3]}, "no time that is known"),
    ],
)
def test_parts_that_make_no_time_are_named(columns, message):
    with pytest.raises(UserError, match=message):
        moments(**columns)


@pytest.mark.filterwarnings("ignore:With so few")
def test_later_files_are_read_as_the_training_file_was():
    days = pd.date_range("2024-01-01", periods=60)
    rows = pd.DataFrame({"entity": np.arange(60) % 6, "time": days.strftime("%d/%m/%Y")})
    rows = rows.assign(label=np.resize(["tea, green", "jam, red", "oil"], 60), price=np.resize(["1,5", "2,25"], 60))
    predictor = fit(rows, amount="price", missing="unknown", max_epochs=1, verbose=False, screen_features=False)
    later = pd.DataFrame({"entity": 1, "time": ["01/02/2024", "03/02/2024", "unknown"], "price": "1,250"})
    later["label"] = ["tea, green", "oil", "green, tea"]
    clean = later[:2].assign(time=["2024-02-01", "2024-02-03"], price=1.25)
    with pytest.warns(UserWarning, match="1 rows without a time"):
        pd.testing.assert_frame_equal(predictor.predict(later), predictor.predict(clean))
    with pytest.raises(UserError, match="cannot read '02/13/2024' as a time with the day first"):
        predictor.predict(later.assign(time="02/13/2024"))
    assert EventsData(rows).hparams["spellings"] is None
