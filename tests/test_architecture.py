"""Imports run one way, as docs/architecture.md draws them."""

import ast
import re

import pytest

from tests.helpers import ROOT

FORBIDDEN = {
    "streamkit": "tcmbn_lightning|sftl_lightning",
    "tcmbn_lightning": "sftl_lightning",
    "sftl_lightning": "tcmbn_lightning",
    "tcmbn_lightning/data": r"tcmbn_lightning\.(?!data)",
    "tcmbn_lightning/nn": r"lightning|tcmbn_lightning\.(?!data|nn)",
    "tcmbn_lightning/models": r"tcmbn_lightning\.experiments",
    "sftl_lightning/inference": r"lightning|sftl_lightning\.(?!inference|settings)",
    "sftl_lightning/tuning": r"lightning|sftl_lightning\.(model|callbacks)",
}


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_no_import_runs_the_wrong_way(folder):
    imports = {
        (file.name, name)
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in ([node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names])
    }
    assert imports
    assert not {(file, name) for file, name in imports if re.match(FORBIDDEN[folder], name)}
