import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkit.errors import UserError
from streamkit.tables.database import database
from streamkit.tables.read import read_table
from streamkit.tables.where import Where

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "row": range(60),
        "units": RNG.choice([-2, 0, 1.5, 9, 10, np.nan], 60),
        "unit price": RNG.integers(12, size=60),
        "store": RNG.choice(["test", "it's", "a AND b", None], 60),
        "date": pd.to_datetime(RNG.integers(20, size=60), unit="D", origin="2024-01-25"),
        "card": 2**60 + RNG.integers(3, size=60),
        "web": RNG.random(60) < 0.5,
    }
)
ORDERS = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
COMPARISONS = st.one_of(
    st.builds("units {} {}".format, ORDERS, st.sampled_from(["-2", "1.5", "1e1", "`unit price`"])),
    st.builds("'2024-02-01' {} date".format, st.sampled_from(["<", "<=", ">", ">="])),
    st.sampled_from(["store != 'test'", 'store in ["it\'s", "a AND b"]', "units not in (0, 9)", "0 < units <= 9"]),
    st.sampled_from([f"card == {2**60 + 1}", "web == True", "web == 0"]),
)
FILTERS = st.recursive(
    COMPARISONS,
    lambda own: st.builds("({} {} {})".format, own, st.sampled_from(["and", "or"]), own) | own.map("not ({})".format),
    max_leaves=3,
)


def kept(text, rows=ROWS):
    with database() as db:
        where = Where(text)
        table = read_table(db, rows, ["row", *where.columns])
        try:
            where.apply(db, table, None)
        except UserError as error:
            if "keeps none" not in str(error):
                raise
        return [int(row) for (row,) in db.sql(f"SELECT row FROM {table}").fetchall()]


@given(FILTERS)
def test_a_filter_keeps_what_pandas_does(text):
    assert kept(text) == ROWS.query(text).row.tolist()


def test_sqls_spellings_and_a_files_own_numbers_and_dates():
    saved = ROWS.assign(date=ROWS.date.dt.strftime("%d.%m.%Y"), units=ROWS.units.map(str).str.replace(".", ","))
    expected = ROWS.query("units > 1 and date >= '2024-02-01' and store.notna() and store != 'test'").row.tolist()
    assert kept("UNITS > 1 AND date >= '2024-02-01' AND store IS NOT NULL AND store <> 'test'", saved) == expected


@pytest.mark.parametrize(
    "text",
    [
        "store in (select * from read_csv('secrets.csv'))",
        "getenv('HOME') != store",
        "__import__('os').system('touch x') == 0",
        "units > 0; COPY rows TO 'x'",
        "units + 1 > 0",
        "units",
        '"unit price" > 0',
        "units > f'{1}'",
        "(" * 500 + "units > 0" + ")" * 500,
    ],
)
def test_all_but_comparisons_is_refused(text):
    with pytest.raises(UserError, match="is no filter"):
        Where(text)


def test_text_in_a_value_stays_text():
    assert len(kept("""store != "x') OR true; DROP TABLE rows; --" """)) == len(ROWS)
