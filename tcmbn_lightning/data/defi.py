"""Aave V2 transactions: a wallet's events, each an action and a coin."""

from collections import Counter
from pathlib import Path

from duckdb import ConstantExpression, DuckDBPyConnection

from streamkit.errors import UserError
from streamkit.tables import first_row, read_table
from streamkit.times import DAYS, parse_times
from tcmbn_lightning.data.module import PLAIN_TABLE, EventsData
from tcmbn_lightning.data.plain_table import PlainTable
from tcmbn_lightning.data.simulator import Shape

BY_ACTION, BY_COIN = "transactionType", "reserveTransactions"


class DefiData(EventsData):
    """The Aave V2 log in `$TCMBN_DATA/defi`, a plain events table, or simulated events of Table 1's shape."""

    set_name = "defi"
    simulated_shape = Shape(5000, 27, 2.0, {"action": 5, "coin": 34}, one_of_each_group=True)

    def read_folder(self, db: DuckDBPyConnection, folder: Path) -> tuple[str, PlainTable]:
        files = [self._transactions(db, path) for kind in (BY_ACTION, BY_COIN) for path in _csv_files(folder, kind)]
        # A transaction may be in both kinds of file, and the by-coin copy sometimes names the wrong coin.
        db.execute(f"""
            CREATE TABLE transactions AS
            SELECT *,
                id IS NOT NULL AND row_number() OVER (PARTITION BY id ORDER BY by_coin, coin, action) > 1 AS repeated,
                action IS NOT DISTINCT FROM 'usageAsCollateral' AS side_effect
            FROM ({" UNION ALL ".join(files)})""")
        repeated, side_effects = first_row(
            db, "SELECT countif(repeated), countif(side_effect AND NOT repeated) FROM transactions"
        )
        left_out = {
            "rows that repeat a transaction's id": repeated or 0,
            "usageAsCollateral rows, a side effect of other actions": side_effects or 0,
        }
        # An incomplete transaction gives one row, so that it is counted once as left out.
        query = """(
            WITH kept AS (
                SELECT "user" AS entity, timestamp AS time, NULL::VARCHAR AS split, action, coin
                FROM transactions WHERE NOT repeated AND NOT side_effect)
            SELECT entity, time, split, action AS label, 'action' AS "group" FROM kept
            UNION ALL SELECT entity, time, split, coin, 'coin' FROM kept
            WHERE entity IS NOT NULL AND time IS NOT NULL)"""
        return "defi-aave-v2", PlainTable(query, DAYS, str(folder), Counter(left_out))

    def _transactions(self, db: DuckDBPyConnection, path: Path) -> str:
        """A query for one file, whose name gives either the action or the coin."""
        named, by_coin = path.stem.removesuffix("_update"), path.parent.name == BY_COIN
        column = "type" if by_coin else "collateralReserve" if named == "liquidationCall" else "reserve"
        action, coin = (column, ConstantExpression(named)) if by_coin else (ConstantExpression(named), column)
        table = read_table(db, path, ["id", "user", "timestamp", column])
        timed, _ = parse_times(db, table, "timestamp", path, self.hparams["time_format"])
        return f'SELECT id, "user", timestamp, {action} AS action, {coin} AS coin, {by_coin} AS by_coin FROM {timed}'


def _csv_files(folder: Path, kind: str) -> list[Path]:
    if files := sorted((folder / kind).glob("[!.]*.csv")):
        return files
    raise UserError(
        f"{folder} has no {kind}/*.csv. The Aave log is a folder with {BY_ACTION}/ and {BY_COIN}/.\n"
        f"Give --data.path such a folder, or {PLAIN_TABLE}."
    )
