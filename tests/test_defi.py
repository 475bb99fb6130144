from pathlib import Path

import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import DefiData
from tests.helpers import as_rows

DAY = 86_400
FILES = {
    "transactionType/borrow_update.csv": (
        f"id,user,reserve,timestamp\n1,0x01,WETH,{19000 * DAY}\n6,,WETH,{19000 * DAY}\n"
    ),
    "transactionType/liquidationCall_update.csv": (
        f"id,user,collateralReserve,principalReserve,timestamp\n2,0x01,LINK,DAI,{19001 * DAY}\n"
    ),
    "reserveTransactions/DAI.csv": (
        f"id,type,user,timestamp\n2,liquidationCall,0x01,{19001 * DAY}\n3,deposit,0x01,{19002 * DAY}\n"
        f"4,usageAsCollateral,0x01,{19003 * DAY}\n5,deposit,0x02,{19002 * DAY}\n"
    ),
}


def loaded_defi(path=None):
    data = DefiData(path)
    data.setup("any")
    return data


def test_raw_files_become_actions_and_coins():
    for name, text in FILES.items():
        (path := Path("data/defi") / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    data = loaded_defi()
    events = {19000: ("borrow", "WETH"), 19001: ("liquidationCall", "LINK"), 19002: ("deposit", "DAI")}
    assert as_rows(data) == {("0x01", day, label) for day, labels in events.items() for label in labels}
    assert [data.schema.labels[m] for m in data.schema.members("coin")] == ["DAI", "LINK", "WETH"]
    for line in ("1 rows that repeat", "1 usageAsCollateral", "1 rows without an entity", "1 sequences of one event"):
        assert line in "\n".join(data.describe())


def test_a_folder_in_another_layout_is_refused_not_simulated():
    Path("data/defi").mkdir(parents=True)
    with pytest.raises(UserError, match="has no transactionType"):
        loaded_defi()


def test_the_real_log_equals_a_reading_by_pandas(real_data):
    folder = real_data("defi")
    by_action = [
        pd.read_csv(path, dtype=str)
        .rename(columns={"collateralReserve": "reserve"})
        .assign(type=path.stem.split("_")[0])
        for path in folder.glob("transactionType/*.csv")
    ]
    by_coin = [
        pd.read_csv(path, dtype=str).assign(reserve=path.stem) for path in folder.glob("reserveTransactions/*.csv")
    ]
    rows = pd.concat(by_action + by_coin).drop_duplicates("id").query("type != 'usageAsCollateral'")
    assert (len(rows), rows.user.nunique()) == (44_825, 12_807)
    rows = rows[rows.groupby("user").timestamp.transform("nunique") > 1]

    data = loaded_defi(folder)
    expected = {(row.user, int(row.timestamp), label) for row in rows.itertuples() for label in (row.type, row.reserve)}
    assert {(entity, round(days * DAY), label) for entity, days, label in as_rows(data)} == expected
    assert data.counts() == {"data/sequences": 6086, "data/events": 36_278, "data/labels": 50}
