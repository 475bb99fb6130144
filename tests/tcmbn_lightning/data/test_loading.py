import os
import stat
from pathlib import Path

import pytest

from streamkit.storage.cache import cache_folder
from tcmbn_lightning.data import loading
from tests.helpers import as_rows, loaded_file, said, small_table, write_files


@pytest.fixture(autouse=True)
def reads(monkeypatch):
    """Grows by one whenever files are really read."""
    calls, read = [], loading.read_log
    monkeypatch.setattr(loading, "SMALLEST_CACHED", 0)
    monkeypatch.setattr(loading, "read_log", lambda *arguments: calls.append(1) or read(*arguments))
    Path("log").mkdir()
    small_table().assign(entity=lambda rows: rows.entity.replace(3, None)).to_csv("log/a.csv", index=False)
    return calls


def test_a_second_run_has_the_same_report_and_scores_without_reading(fit, reads):
    first, second = fit(path="log"), fit(path="log")
    assert (len(reads), first.scores, first.out.split("\n\n")[0]) == (1, second.scores, second.out.split("\n\n")[0])
    assert [path.name for path in Path("log").iterdir()] == ["a.csv"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in cache_folder().glob("*.cache")] == [0o600]


def test_a_changed_or_added_file_is_noticed_though_size_and_date_are_kept():
    loaded_file("log")
    before = os.stat("log/a.csv")
    write_files({"log/a.csv": Path("log/a.csv").read_text().replace("coin-000", "coin-999")})
    os.utime("log/a.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "coin-999" in loaded_file("log").schema.labels
    write_files({"log/b.csv": "entity,time,label\n1,500,new\n"})
    assert "new" in loaded_file("log").schema.labels
    assert len(list(cache_folder().glob("*.cache"))) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"split_seed": 1},
        {"split_by": "time"},
        {"resolution": 5},
        {"labels": "group"},
        {"max_labels": 2},
        {"max_entities": 9},
    ],
    ids=str,
)
def test_a_changed_setting_gives_what_no_cache_gives(settings):
    before, cached, fresh = (loaded_file("log", **own) for own in ({}, settings, settings | {"cache": False}))
    assert cached.events.fingerprint() == fresh.events.fingerprint() != before.events.fingerprint()
    assert said(cached) == said(fresh)


@pytest.mark.parametrize("size", [0, 10, 2000])
def test_a_damaged_entry_is_made_again(reads, size):
    rows = as_rows(loaded_file("log"))
    os.truncate(next(cache_folder().glob("*.cache")), size)
    assert as_rows(loaded_file("log")) == as_rows(loaded_file("log")) == rows
    assert len(reads) == 2


def test_an_entry_with_a_flipped_bit_is_made_again(reads):
    data = loaded_file("log")
    rows, stored = as_rows(data), bytearray((entry := next(cache_folder().glob("*.cache"))).read_bytes())
    stored[stored.index(data.events.times.tobytes()) + 14] ^= 1
    entry.write_bytes(stored)
    assert (as_rows(loaded_file("log")), len(reads)) == (rows, 2)


def test_a_cache_that_cannot_be_written_costs_only_time(monkeypatch):
    monkeypatch.setenv("TCMBN_CACHE", "log/a.csv/cache")
    assert loaded_file("log").counts()["data/sequences"] == 59


def test_only_the_caches_own_old_entries_are_removed():
    loaded_file("log")
    write_files({f"{cache_folder()}/notes.cache": "mine"})
    for path in cache_folder().glob("*.cache"):
        os.utime(path, (0, 0))
    loaded_file("log", split_seed=1)
    assert sorted(path.stat().st_mtime == 0 for path in cache_folder().glob("*.cache")) == [False, True]
    assert (cache_folder() / "notes.cache").exists()


def test_an_edit_in_any_folder_of_the_program_is_noticed(reads, monkeypatch):
    write_files({"kit/__init__.py": "", "kit/inner/deeper/reader.py": "STEP = 1"})
    monkeypatch.setattr("streamkit.__file__", str(Path("kit/__init__.py").absolute()))
    loaded_file("log"), loaded_file("log")
    write_files({"kit/inner/deeper/reader.py": "STEP = 2"})
    loaded_file("log")
    assert len(reads) == 2
