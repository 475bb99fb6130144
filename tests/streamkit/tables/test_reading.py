"""Tables and times as people save and type them."""

import csv
import gzip
from pathlib import Path

import pandas as pd
import pytest

from streamkit.errors import UserError
from streamkit.tables.write import write_csv
from tests.helpers import as_rows, loaded, loaded_file

CLEAN = "entity,time,label\n007,0,tea\n007,1.5,NA\n7,2,thé\n7,3,01\n"
ROWS = {("007", 0, "tea"), ("007", 1.5, "NA"), ("7", 2, "thé"), ("7", 3, "01")}
SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "header case and spaces": CLEAN.replace("entity,time,label", " Entity ,TIME, Label"),
    "spaces in cells": CLEAN.replace(",", " , "),
    "title": "Export of events, by time\n\n" + CLEAN,
    "padded title": "Events,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n7,2", "\n\n,,\n  \n7,2") + "\n\n",
    "decomposed accents and hard spaces": CLEAN.replace("é", "e\u0301").replace("tea", "tea\u00a0"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spaces between columns": " " + CLEAN.replace(",", "   ").replace("\n", " \n "),
    "double colons": CLEAN.replace(",", "::"),
    "long cells that are not used": "".join(
        f"{line},{'x' * 200_000 * (n > 0) or 'note'}\n" for n, line in enumerate(CLEAN.splitlines())
    ),
    "line breaks in cells": "".join(
        f'{line},"one, two\n\nthree"\n'.replace('label,"one, two\n\nthree"', "label,note")
        for line in CLEAN.splitlines()
    ),
    "Spark's quotes": "".join(
        f'{line},"a 12\\" pizza, 12\\""\n'.replace('label,"a 12\\" pizza, 12\\""', "label,note")
        for line in CLEAN.splitlines()
    ),
    "a backslash before a closing quote": "".join(f'{line},"C:\\"\n' for line in CLEAN.splitlines()),
    "other columns": "".join(f"x,{line},\n" for line in CLEAN.splitlines()),
}


def read(text, name="events.csv", **settings):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return loaded_file(name, **settings)


def days(*times, **settings):
    return loaded(pd.DataFrame({"entity": "a", "time": list(times), "label": "x"}), **settings).events.times.tolist()


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_table_saved_another_way_reads_the_same(text):
    assert as_rows(read(text)) == ROWS


def test_other_formats_and_odd_names_read_the_same():
    frame = pd.DataFrame(sorted(ROWS), columns=["entity", "time", "label"])
    assert as_rows(loaded(frame)) == ROWS
    assert as_rows(read(frame.to_json(orient="records", lines=True), "events.jsonl")) == ROWS
    assert as_rows(read(gzip.compress(CLEAN.encode()), "events.csv.gz")) == ROWS
    Path("it's 1.csv").write_text("entity,time,label\nwrong,1,x\nwrong,2,x\n")
    assert as_rows(read(CLEAN, "it's [1].csv")) == ROWS


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y %H:%M",
        "%d/%m/%y %H:%M",
        "%m/%d/%Y %I:%M %p",
        "%m-%d-%Y %H:%M:%S",
        "%d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %H:%M",
        "%Y%m%d%H%M",
    ],
)
def test_dates_become_days(pattern):
    moments = pd.to_datetime(["2024-01-31 18:00", "2024-02-01 06:00"])
    assert days(*moments.strftime(pattern)) == [19753.75, 19754.25]


@pytest.mark.parametrize(
    "times",
    [
        ["2024-01-31", "2024-02-01"],
        ["1/31/2024", "2/1/2024"],
        ["31/01/2024 05:30 +05:30", "31/01/2024, 7:00pm -05"],
        ["31 Jan 2024", "2024-02-01"],
        [20240131, 20240201],
        [20240131.0, None, 20240201.0],
        [2024013100, 2024020100],
        pd.to_timedelta([19753, 19754], unit="D"),
        ["2024-01-31T02:00:00+02:00", "2024-01-31 19:00:00-05:00"],
        pd.to_datetime(["2024-01-31 01:00", "2024-02-01 01:00"]).tz_localize("Europe/Paris"),
        *([19753 * 86_400 * ticks, 19754 * 86_400 * ticks] for ticks in (1, 10**3, 10**6, 10**9)),
    ],
    ids=str,
)
def test_whole_days_zones_and_unix_time_become_days(times):
    assert days(*times) == pytest.approx([19753, 19754], abs=1e-9)


def test_unix_seconds_a_second_apart_stay_apart():
    data = loaded(
        pd.DataFrame({"entity": "a", "time": [1_700_000_000 + s for s in range(4)], "label": "x", "split": "test"})
    )
    (batch,) = data.test_dataloader()
    assert (batch.sequences.times * 86_400).tolist() == pytest.approx([0, 1, 2], abs=1e-3)


def test_unclear_times_are_refused_until_the_format_is_given():
    with pytest.raises(UserError, match=r"'01/02/2024' could be day first or month first(.|\n)*--data.time_format"):
        days("01/02/2024", "03/02/2024")
    assert days("01/02/2024", "03/02/2024", time_format="%d/%m/%Y") == [19754, 19756]
    with pytest.raises(UserError, match="thousands or decimals"):
        days("999", "1,250")
    with pytest.raises(UserError, match="thousands or decimals"):
        days("14,75", "1.250")
    assert days("999", "1,250", time_format="number") == [1.25, 999]
    assert days(10**9, 2 * 10**9, time_format="number") == [1e9, 2e9]


@pytest.mark.parametrize(
    ("times", "named"),
    [
        (["1", "2", "soon"], "row 3: cannot read 'soon'"),
        (["1", "inf", "3"], "row 2: cannot read 'inf'"),
        (["2024-01-30", "2024-02-30", "2024-03-01"], "row 2: cannot read '2024-02-30'"),
        (["31/01/2024", "30/01/2024", "01/29/2024"], "row 3: cannot read '01/29/2024'"),
        ([20240130, 0, 20240201], "row 2: cannot read '0'"),
        (["30.01.2024", "31.02.2024"], "row 2: cannot read '31.02.2024'"),
        (["2024-01-30", "17", "2024-03-01"], "row 2: cannot read '17'"),
    ],
)
def test_an_unreadable_time_is_named(times, named):
    with pytest.raises(UserError, match=f"frame.parquet: column 'time', data {named}"):
        days(*times)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("cp1252"), "(?s)line 4: it is not UTF-8.*--data.encoding cp1252"),
        (CLEAN.encode("utf-16"), "line 1: it is not UTF-8"),
        ("Shop export\nMay\n\nentity,time,label\nc1,1,tea,extra\n", "(?s)Line: 5.*c1,1,tea,extra.*Columns: 3 Found: 4"),
        (
            CLEAN + '7,4,"12 inch\n' + "7,5,tea\n" * 1000 + '7,6,pizza 12"\n',
            "line 6: a quote .* line 1,007, .* of 1,002",
        ),
        (CLEAN + "7,4," + "x" * 9_000_000, "line 6: it has over 8,388,608 characters"),
        (
            "101\t10\t1600000101\n101\t11\t1600086501\n",
            "(?s)has no header.*its 3 columns in order, as in --data.columns",
        ),
        ("Title\n\n" + CLEAN + "\n7,4,salt,pepper\n", "(?s)Line: 9.*7,4,salt,pepper"),
        (CLEAN + '7,4,"salt\n7,5,pepper\n', "cannot be read"),
        (CLEAN.replace("label", "label,Time"), "more than one column called 'time'"),
    ],
    ids=[
        "cp1252",
        "utf-16",
        "first row",
        "quote closed later",
        "long row",
        "no header",
        "extra cell",
        "open quote",
        "column twice",
    ],
)
def test_a_damaged_file_is_refused(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_written_text_cannot_run_as_a_formula():
    write_csv(Path("out.csv"), [{"label": "=1+1", "score": -1.5}, {"label": "a,b", "score": None}])
    with open("out.csv") as file:
        assert list(csv.reader(file)) == [["label", "score"], ["'=1+1", "-1.5"], ["a,b", ""]]


@pytest.mark.parametrize(
    ("times", "message"),
    [([1706700000, 1706700100, 1706700200000], "in other ticks"), ([31012024, 1022024, 2022024], "a date or a number")],
)
def test_numbers_that_would_fall_out_of_order_are_refused(times, message):
    with pytest.raises(UserError, match=message):
        loaded_file(pd.DataFrame({"entity": "a", "time": times, "label": "x"}))
