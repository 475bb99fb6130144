"""Simulated purchase logs and readings of any size, in the shapes that are slowest to read."""

from pathlib import Path

from streamkit.tables.database import database

ROWS_A_BASKET, ROWS_A_HOUSEHOLD, PRODUCTS, DEPARTMENTS = 10, 1040, 92_000, 44
OWN_COLUMNS = {"entity": "customer", "time": "bought", "labels": ["product"]}
# Each log's columns, as SQL over `lines`, and the settings that read it.
LOGS = {
    "baskets.csv": ("household AS customer, basket_time AS bought, department AS product, price", OWN_COLUMNS),
    "baskets.parquet": ("household AS customer, basket_time AS bought, department AS product, price", OWN_COLUMNS),
    "clicks.csv": (
        "md5(household::VARCHAR)::UUID AS customer, strftime(own_time, '%m/%d/%Y %H:%M:%S') AS bought, "
        "'product number ' || product % 5000 AS product",
        OWN_COLUMNS,
    ),
    "unix.csv": (
        "household AS customer, epoch_ms(own_time) AS bought, department AS product, 'shop ' || basket % 9 AS shop",
        OWN_COLUMNS | {"labels": ["product", "shop"], "resolution": "1h"},
    ),
    "dunnhumby/transaction_data.csv": (
        "household AS household_key, basket AS BASKET_ID, 1 + basket_second // 86400 AS DAY, product AS PRODUCT_ID, "
        "1 AS QUANTITY, price AS SALES_VALUE, 364 AS STORE_ID, -0.6 AS RETAIL_DISC, 1631 AS TRANS_TIME, "
        "1 AS WEEK_NO, 0 AS COUPON_DISC, 0 AS COUPON_MATCH_DISC",
        {},
    ),
}

# A logger's export of so many values: its variables, and the settings that read it.
TENSORS = {
    "readings.csv": (1, {"modes": ["site", "sensor"]}),
    "wide.csv": (20, {"modes": ["site"], "value": "*"}),
    "very_wide.csv": (1000, {"value": "*"}),
}


def write_readings(path: Path, values: int) -> Path:
    """1,000 series, each minute."""
    width = TENSORS[path.name][0]
    keys = {1: "n % 50 AS site, 'v' || n // 50 % 20 AS sensor,", 20: "n % 50 AS site,"}.get(width, "")
    cells = ", ".join(f"hash(n, {k}) % 10000 / 100 AS {f'v{k}' if width > 1 else 'value'}" for k in range(width))
    time = f"TIMESTAMP '2023-01-01' + to_minutes(n // {1000 // width}) AS time"
    with database() as db:
        db.execute(
            f"COPY (SELECT {keys} {time}, {cells} FROM range({values // width}) AS numbers(n)) TO ?", [str(path)]
        )
    return path


def write_log(folder: Path, name: str, rows: int) -> Path:
    """Two years of rows in no order. Returns what to give as the data's path."""
    if name in TENSORS:
        return write_readings(folder / name, rows)
    path, seconds = folder / name, 711 * 86_400
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = f"""
        SELECT hash(n) % {rows // ROWS_A_BASKET} AS basket, hash(basket, 1) % {rows // ROWS_A_HOUSEHOLD} AS household,
            (hash(basket, 2) % {seconds})::BIGINT AS basket_second, hash(n, 3) % {PRODUCTS} AS product,
            TIMESTAMP '2023-01-01' + to_seconds(basket_second) AS basket_time,
            TIMESTAMP '2023-01-01' + to_seconds((hash(n, 4) % {seconds})::BIGINT) AS own_time,
            'department ' || product % {DEPARTMENTS} AS department, product % 1000 / 100 AS price
        FROM range({rows}) AS numbers(n)"""
    with database() as db:
        db.execute(f"COPY (SELECT {LOGS[name][0]} FROM ({lines})) TO ?", [str(path)])
        if path.parent == folder:
            return path
        products = f"SELECT range AS PRODUCT_ID, 'D' || range % {DEPARTMENTS} AS DEPARTMENT FROM range({PRODUCTS})"
        db.execute(f"COPY ({products}) TO ?", [str(path.with_name("product.csv"))])
    return path.parent
