"""Tensor tables as people save them, and the authors' files."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sftl_lightning import TensorData
from sftl_lightning.experiments import reproduce
from streamkit.errors import UserError
from tests.sftl_lightning.helpers import MODES, waves, with_splits


def loaded(path, **settings):
    data = TensorData(path, **settings)
    data.setup("fit")
    return data


def values(*cells):
    Path("t.csv").write_text(
        "Readings\n\nSite;Sensor;Time;Value\n" + "".join(f"a;b;{n};{cell}\n" for n, cell in enumerate(cells))
    )
    return loaded("t.csv", modes=MODES).head(99).values.tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", "-2e3", " 7 "], [1.5, -2000, 7]),
        (["1,5", "-2,250", "7"], [1.5, -2.25, 7]),
        (["1,234.5", "2,000", "7.25"], [1234.5, 2000, 7.25]),
        (["1.234,5", "2.000", "7,25"], [1234.5, 2000, 7.25]),
        (["(1.5)", "2.5-", "$3"], [-1.5, -2.5, 3]),
        (["1 234,5", "−3"], [1234.5, -3]),
        (["1", "", "NA", "#N/A", "null", "2"], [1, 2]),
    ],
)
def test_values_as_people_write_them(cells, expected):
    assert values(*cells) == expected


@pytest.mark.parametrize("cells", [["1,234", "7"], ["1,5", "2.5"], ["1,234.5", "1.234,5"]])
def test_unclear_commas_are_refused(cells):
    with pytest.raises(UserError, match="thousands or decimals"):
        values(*cells)


def test_rows_with_an_empty_cell_are_counted():
    Path("t.csv").write_text("site,sensor,time,value\nNA,b,1,\nNA,b,,2\n,b,3,4\nNA,b,5,6\n,,,\n")
    data = loaded("t.csv", modes=MODES)
    assert (data.counts()["data/entries"], data.counts()["data/rows_skipped"]) == (1, 3)
    assert "  left out: 1 rows without a value" in data.describe()


def test_names_that_differ_only_in_case_are_pointed_out():
    Path("t.csv").write_text("site,sensor,time,value\na,CO2,1,1\na,co2,2,2\n")
    assert "sensor 'CO2' and 'co2' are two objects" in loaded("t.csv", modes=MODES).describe()[-1]


def test_columns_may_have_any_names():
    waves().set_axis(["value", "row", "text", "time"], axis=1).to_csv("t.csv")
    data = loaded("t.csv", modes=["value", "row"], time="text", value="time")
    assert data.head(999).values.sum() == pytest.approx(waves().value.sum())


def published_layout(path, folds=2):
    frame = waves(times=40)
    indices = frame[MODES].map(lambda name: int(name[-1])).to_numpy()

    def fold(seed):
        splits = with_splits(frame, seed, test=0.2).split.to_numpy()
        arrays = {"ind": indices, "T": frame[["time"]].to_numpy(), "y": frame[["value"]].to_numpy()}
        return {
            f"{split[:2]}_{key}": array[splits == split] for split in ("train", "test") for key, array in arrays.items()
        }

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, {"ndims": [np.int64(4), 3], "data": (content := [fold(seed) for seed in range(folds)])})
    return content


def test_a_fold_in_the_authors_layout():
    fold = published_layout("data/tensors/server.npy")[1]
    data = loaded(None, name="server", fold=1)
    assert (data.edition, data.entries.split_sizes.tolist()) == (
        "ServerRoom",
        [len(fold["tr_y"]), 0, len(fold["te_y"])],
    )
    assert sorted(data.head(999).of_split(2).values) == sorted(fold["te_y"].ravel())
    with pytest.raises(UserError, match="has 2 folds"):
        loaded(None, name="server", fold=2)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "named"),
    [({"data": MakesAFolder()}, r"asks to run \w+.mkdir"), (np.eye(2), "bare array"), ({"data": [{}]}, "not laid out")],
)
def test_other_npy_files_are_refused_and_nothing_in_them_runs(content, named):
    np.save("other.npy", content)
    with pytest.raises(UserError, match=named):
        loaded("other.npy")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_the_reproduction_scores_every_method_and_names_a_missing_set(capsys):
    fold = published_layout("data/tensors/server.npy")[0]
    reproduce.main(["--folds=1", "--output=out", "--sets", "server", "fitrecord"])
    errors = pd.read_csv("out/folds.csv").set_index("method").rmse
    assert list(errors.index) == list(reproduce.METHODS)
    assert errors.max() < fold["te_y"].std()
    assert errors["SFTL-CP"] < errors["Streaming CP, static factors"]
    tables = Path("out/tables.md").read_text(encoding="utf-8")
    assert "Not run: FitRecord needs" in tables
    assert "| SFTL-CP | 0.424 ± 0.014 | 0.242 ± 0.006 |" in tables
