import pandas as pd

from tests.helpers import as_rows


def days(dates):
    return (pd.to_datetime(dates, utc=True, format="mixed") - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


def assert_holds(data, rows):
    """The DataModule has the counts and the rows of this frame of entity, time and label.

    Without a shared clock, it lacks the entities of one event.
    """
    labels = rows.label.nunique()
    rows = rows if data.schema.clock else rows[rows.groupby("entity").time.transform("nunique") > 1]
    assert data.counts() == {
        "data/sequences": rows.entity.nunique(),
        "data/events": len(rows.groupby(["entity", "time"])),
        "data/labels": labels,
    }
    expected = zip(rows.entity.astype(str), rows.time * 86_400, rows.label, strict=True)
    found = {(entity, round(time * 86_400), label) for entity, time, label in as_rows(data)}
    assert found == {(entity, round(seconds), label) for entity, seconds, label in expected if not pd.isna(label)}


def most_frequent(rows, count):
    """The other labels become empty, and their events stay."""
    sizes = rows.drop_duplicates(["entity", "time", "label"]).groupby("label").size()
    return rows.assign(label=rows.label.where(rows.label.isin(sizes.nlargest(count).index)))
