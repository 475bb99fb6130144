import pandas as pd

from tests.helpers import as_rows


def days(dates):
    return (pd.to_datetime(dates, utc=True, format="mixed") - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def assert_holds(data, rows):
    """The DataModule has the counts and the rows of this frame of entity, time and label, less its single events."""
    kept = rows[rows.groupby("entity").time.transform("nunique") > 1]
    assert data.counts() == {
        "data/sequences": kept.entity.nunique(),
        "data/events": len(kept.groupby(["entity", "time"])),
        "data/labels": rows.label.nunique(),
    }
    expected = zip(kept.entity.astype(str), kept.time * 86_400, kept.label, strict=True)
    found = {(entity, round(time * 86_400), label) for entity, time, label in as_rows(data)}
    assert found == {(entity, round(seconds), label) for entity, seconds, label in expected if not pd.isna(label)}


def most_frequent(rows, count):
    """The other labels become empty, and their events stay."""
    sizes = rows.drop_duplicates(["entity", "time", "label"]).groupby("label").size()
    return rows.assign(label=rows.label.where(rows.label.isin(sizes.nlargest(count).index)))
