"""Aave's transactions: a wallet's events, each an action and a coin."""

from collections import Counter
from itertools import chain, takewhile
from pathlib import Path
from typing import NamedTuple

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables.database import first_row
from streamkit.tables.find import common_path, stem_of
from streamkit.tables.layout import MISSING
from streamkit.tables.names import quoted
from streamkit.tables.read import has_columns, read_table
from streamkit.tables.times import DAYS, parse_times
from tcmbn_lightning.sources.plain_table import PlainTable, Provenance
from tcmbn_lightning.sources.simulator import Shape
from tcmbn_lightning.sources.source import Reading, Source

BY_ACTION, BY_COIN = "transactionType", "reserveTransactions"


class Export(NamedTuple):
    """For each cell, the columns to take it from: the first that is filled."""

    entity: list[str]
    action: list[str]
    coin: list[str]
    amount: list[str]


# RPI's `user` can be a gateway that acts for the owner. A liquidation's coin is its collateral.
EXPORTS = {
    "rpi": Export(["onBehalfOf", "user"], ["type"], ["reserve", "collateralReserve"], ["amount", "collateralAmount"]),
    "polygon": Export(
        ["userWallet"],
        ["action"],
        ["actionData.assetSymbol", "actionData.collateralReserveSymbol"],
        ["actionData.collateralAmount", "actionData.amount"],
    ),
}
SHAPE = Shape(5000, 27, 2.0, {"action": 5, "coin": 34}, one_of_each_group=True)


def read(db: DuckDBPyConnection, files: list[Path], reading: Reading) -> PlainTable | None:
    if log := [file for file in files if file.parent.name.lower() in (BY_ACTION.lower(), BY_COIN.lower())]:
        if len({file.parent.name for file in log}) == 1:
            raise UserError(f"{common_path(log)} is half of the Aave log, which has {BY_ACTION}/ and {BY_COIN}/.")
        layouts, parts = ["aave-v2"], [_log_file(db, reading, file) for file in log]
    else:
        layouts = list(takewhile(bool, (_layout(db, file, reading) for file in files)))
        if len(layouts) < len(files):
            return None
        parts = [_export(db, reading, file, EXPORTS[layout]) for file, layout in zip(files, layouts, strict=True)]
    # A transaction may be in both kinds of the log's files, and the by-coin copy sometimes names the wrong coin.
    db.execute(f"""
        CREATE TABLE transactions AS
        SELECT *,
            id IS NOT NULL AND row_number() OVER (PARTITION BY id ORDER BY by_coin, coin, action) > 1 AS repeated,
            coalesce(action IN ('usageAsCollateral', 'collateral'), false) AS side_effect
        FROM ({" UNION ALL ".join(parts)})""")
    counting = "SELECT countif(repeated), countif(side_effect AND NOT repeated) FROM transactions"
    repeated, side_effects = first_row(db, counting)
    left_out = {
        "rows that repeat a transaction's id": repeated or 0,
        "usageAsCollateral rows, a side effect of other actions": side_effects or 0,
    }
    provenance = Provenance("-".join(["defi", *sorted(set(layouts))]), str(common_path(files)), Counter(left_out))
    provenance.defaults = {"max_entities": SHAPE.sequences} if "rpi" in layouts else {}
    amount = ", abs(try_cast(amount AS DOUBLE)) AS amount" * bool(reading.with_own(amount="amount").amount)
    query = f"SELECT entity, time, action, coin{amount} FROM transactions WHERE NOT repeated AND NOT side_effect"
    # Each coin has a unit of its own, so an action's amounts cannot be added up.
    return PlainTable(query, DAYS, provenance, groups={"action": "action", "coin": "coin"}, amount_of="coin")


def _log_file(db: DuckDBPyConnection, reading: Reading, path: Path) -> str:
    """The file's name gives either the action or the coin."""
    named, by_coin = stem_of(path).removesuffix("_update"), path.parent.name.lower() == BY_COIN.lower()
    column = "type" if by_coin else "collateralReserve" if named.lower() == "liquidationcall" else "reserve"
    action, coin = (column, ConstantExpression(named)) if by_coin else (ConstantExpression(named), column)
    table = read_table(
        db, path, ["id", "user", "timestamp", column], amounts := EXPORTS["rpi"].amount, layout=reading.layout
    )
    timed, _ = parse_times(db, table, "timestamp", reading.time_format)
    cells = f'"user" AS entity, {action} AS action, {coin} AS coin, {_first_filled(amounts)} AS amount'
    return f"SELECT id, {by_coin} AS by_coin, timestamp AS time, {cells} FROM {timed}"


def _export(db: DuckDBPyConnection, reading: Reading, path: Path, export: Export) -> str:
    table = read_table(db, path, ["timestamp"], list(chain(*export)), layout=reading.layout)
    table.one_of(*export.coin)
    timed, _ = parse_times(db, table, "timestamp", reading.time_format)
    cells = ", ".join(f"{_first_filled(columns)} AS {cell}" for cell, columns in export._asdict().items())
    return f"SELECT NULL AS id, false AS by_coin, timestamp AS time, {cells} FROM {timed}"


def _layout(db: DuckDBPyConnection, path: Path, reading: Reading) -> str:
    for name, export in EXPORTS.items():
        if has_columns(db, path, ["timestamp", export.entity[-1], *export.action], reading.layout):
            return name
    return ""


def _first_filled(columns: list[str]) -> str:
    """R writes NA in an empty cell."""
    return f"coalesce({', '.join(f'if({name} NOT IN ({MISSING}), {name}, NULL)' for name in map(quoted, columns))})"


SOURCE = Source("defi", f"{BY_ACTION}/ and {BY_COIN}/, RPI's transactions.csv, or the Polygon JSON", read, SHAPE)
