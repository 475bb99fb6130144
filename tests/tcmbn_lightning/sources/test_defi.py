import json
from functools import partial

import pandas as pd
import pytest

from streamkit.errors import UserError
from tcmbn_lightning import DefiData
from tests.helpers import as_rows, loaded_file, said, write_files
from tests.tcmbn_lightning.sources.helpers import assert_holds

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


loaded_defi = partial(loaded_file, source=DefiData)


def test_raw_files_become_actions_and_coins():
    write_files({f"data/defi/{name}": text for name, text in FILES.items()})
    data = loaded_defi(None, shared_clock=False)
    events = {19000: ("borrow", "WETH"), 19001: ("liquidationCall", "LINK"), 19002: ("deposit", "DAI")}
    assert as_rows(data) == {("0x01", day, label) for day, labels in events.items() for label in labels}
    assert [data.schema.labels[m] for m in data.schema.members("coin")] == ["DAI", "LINK", "WETH"]
    for line in ("1 rows that repeat", "1 usageAsCollateral", "1 rows without an entity", "1 sequences of one event"):
        assert line in said(data)


def test_a_folder_in_another_layout_is_refused_not_simulated():
    write_files({"data/defi/trades.csv": "wallet,when\n1,2\n"})
    with pytest.raises(UserError, match="own files are transactionType/"):
        loaded_defi(None)


def test_rpi_rows_belong_to_the_owner_and_a_liquidation_has_its_collateral():
    rows = [
        "timestamp,user,onBehalfOf,type,reserve,collateralReserve",
        f"{19001 * DAY},gateway,0x01,deposit,WETH,",
        f"{19000 * DAY},0x01,NA,swap,DAI,NA",
        f"{19002 * DAY},0x01,,liquidation,NA,LINK",
        f"{19003 * DAY},0x01,,collateral,DAI,",
    ]
    write_files({"transactions.csv": "\n".join(rows)})
    events = {19000: ("swap", "DAI"), 19001: ("deposit", "WETH"), 19002: ("liquidation", "LINK")}
    assert as_rows(data := loaded_defi("transactions.csv")) == {("0x01", day, x) for day in events for x in events[day]}
    assert data.edition == "defi-rpi"


def test_rpis_export_is_sampled_to_the_papers_size_unless_all_is_asked_for():
    wallets = pd.DataFrame({"user": range(5100)}).merge(pd.DataFrame({"timestamp": [10**9, 10**9 + 1]}), how="cross")
    wallets.assign(type="borrow", reserve="DAI").to_csv("transactions.csv")
    assert "100 sequences outside a fixed sample of 5,000" in said(loaded_defi("transactions.csv"))
    assert loaded_defi("transactions.csv", max_entities=0).counts()["data/sequences"] == 5100


def test_the_polygon_json_gives_its_nested_coin():
    details = [{"assetSymbol": "DAI"}, {"assetSymbol": "", "collateralReserveSymbol": "WETH"}]
    records = [
        {"userWallet": "0x01", "timestamp": (19000 + n) * DAY, "action": action, "actionData": details[n]}
        for n, action in enumerate(["repay", "liquidationcall"])
    ]
    write_files({"wallets.json": json.dumps(records, indent=2)})
    events = {19000: ("repay", "DAI"), 19001: ("liquidationcall", "WETH")}
    assert as_rows(loaded_defi("wallets.json")) == {("0x01", day, label) for day in events for label in events[day]}


def test_the_real_exports_equal_a_reading_by_pandas(real_data):
    folder = real_data("defi_other_layouts")
    polygon = pd.json_normalize(json.loads((folder / "user-wallet-transactions.json").read_text()))
    coins = polygon["actionData.collateralReserveSymbol"].fillna(polygon["actionData.assetSymbol"])
    frames = {
        "liquidations.csv": pd.read_csv(folder / "liquidations.csv").rename(columns={"collateralReserve": "reserve"}),
        "swaps.csv": pd.read_csv(folder / "swaps.csv"),
        "user-wallet-transactions.json": polygon.assign(user=polygon.userWallet, type=polygon.action, reserve=coins),
    }
    for name, frame in (frames | {"": pd.concat(frames.values())}).items():
        frame = frame.assign(entity=frame.user, time=frame.timestamp / DAY)
        assert_holds(
            loaded_defi(folder / name), frame.melt(["entity", "time"], ["type", "reserve"], value_name="label")
        )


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

    data = loaded_defi(folder, shared_clock=False)
    expected = {(row.user, int(row.timestamp), label) for row in rows.itertuples() for label in (row.type, row.reserve)}
    assert {(entity, round(days * DAY), label) for entity, days, label in as_rows(data)} == expected
    assert data.counts() == {"data/sequences": 6086, "data/events": 36_278, "data/labels": 50}


def test_the_amount_is_the_coins_and_a_liquidations_is_its_collateral():
    header = "timestamp,user,type,reserve,amount,collateralReserve,collateralAmount\n"
    write_files({"rpi.csv": header + "1600000000,w,borrow,DAI,5,,\n1600000100,w,liquidation,,,WETH,7\n"})
    data = loaded_file("rpi.csv", source=DefiData)
    found = pd.Series(data.events.amounts, [data.schema.labels[own] for own in data.events.label_ids])
    assert found.dropna().to_dict() == {"DAI": 5, "WETH": 7}
