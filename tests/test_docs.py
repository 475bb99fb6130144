import re

import pytest

from tests.helpers import ROOT, loaded_file


def first_block(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


@pytest.mark.usefixtures("table")
def test_the_python_example_runs():
    names = {}
    exec(first_block("docs/models.md", "python"), names)
    assert names["next_event"].mean.shape == names["batch"].targets.shape


def test_the_example_table_loads(tmp_path):
    (tmp_path / "example.csv").write_text(first_block("docs/data.md", "csv"))
    assert loaded_file("example.csv").counts() == {"data/sequences": 1, "data/events": 2, "data/labels": 4}
