"""The cache of machine code, on a tiny package of kernels."""

import importlib
import sys
from pathlib import Path

import pytest
from numba.core.caching import _CacheLocator

from streamkit import compiling
from tests.helpers import write_files

JIT = "from streamkit.compiling import jit\n"
PACKAGE = {
    "loops/__init__.py": "",
    "loops/inner/__init__.py": "",
    "loops/inner/sizes.py": "STEP = 1\n",
    "loops/helper.py": f"{JIT}from loops.inner import sizes\n@jit()\ndef more(x): return x + sizes.STEP\n",
    "loops/outer.py": f"{JIT}from loops.helper import (\n more\n)\n@jit('(i8,)')\ndef twice(x): return 2 * more(x)\n",
}


@pytest.fixture
def started(monkeypatch):
    """Imports the package as a new process would, and gives twice(10) and whether the cache had it."""
    write_files(PACKAGE)
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def start():
        compiling._source.cache_clear()
        try:
            twice = importlib.import_module("loops.outer").twice
            return twice(10), bool(twice.stats.cache_hits)
        finally:
            for name in [name for name in sys.modules if name.partition(".")[0] == "loops"]:
                del sys.modules[name]

    return start


def test_an_edit_to_a_helper_or_a_constant_in_another_file_is_compiled(started):
    assert [started(), started()] == [(22, False), (22, True)]
    write_files({"loops/helper.py": PACKAGE["loops/helper.py"].replace("+", "-")})
    assert started() == (18, False)
    write_files({"loops/inner/sizes.py": "STEP = 5\n"})
    assert [started(), started()] == [(10, False), (10, True)]


@pytest.mark.parametrize(("ending", "size"), [("nbi", 0), ("nbi", 60), ("nbc", 100)])
def test_a_cut_off_file_is_compiled_again_and_replaced(started, ending, size):
    started()
    for file in Path("loops").rglob(f"*.{ending}"):
        file.write_bytes(file.read_bytes()[:size])
    assert [started(), started()] == [(22, False), (22, True)]


def test_with_no_folder_to_write_in_it_compiles_each_time(started, monkeypatch):
    def refuse(_):
        raise PermissionError

    monkeypatch.setattr(_CacheLocator, "ensure_cache_path", refuse)
    assert [started(), started()] == [(22, False), (22, False)]
