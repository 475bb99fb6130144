"""What `lint-imports` cannot see."""

import re

import pytest

from tests.helpers import ROOT

ALL = "streamkit", "tcmbn_lightning", "sftl_lightning"


@pytest.mark.parametrize(
    ("packages", "pattern"), [(["streamkit"], "tcmbn_lightning|sftl_lightning"), (ALL, "TYPE_CHECKING|hasattr[(]self")]
)
def test_the_source_never_says(packages, pattern):
    files = [file for package in packages for file in (ROOT / package).rglob("*.py")]
    assert files
    assert [file for file in files if re.search(pattern, file.read_text())] == []
