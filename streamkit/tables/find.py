"""The files that a path stands for: itself, a folder's, or a glob's."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from streamkit.errors import UserError
from streamkit.tables.splits import SPLIT_NAMES

PARQUET, JSON, PICKLE = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson"), (".pkl", ".pickle")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls"
# A folder's tables are those of the first of these that it has. Beside CSV files, the others only describe them.
KINDS = (".csv", ".tsv", *PARQUET, *JSON, *PICKLE), WORKBOOKS, (".txt", ".dat", ".data")
OWN_FOLDERS = re.compile(r"(^|/)(\d{8}-\d{6}_[^/]*_(fit|update|validate|test|sweep)(-\d+)?|runs/reproduce)/")


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def visible_files(folder: Path) -> list[Path]:
    """At any depth, without hidden files, what Spark and Excel leave beside their own, and this program's outputs."""
    names = map(Path, glob.glob("**", root_dir=folder, recursive=True))
    files = (folder / name for name in names if "/_" not in f"/{name.as_posix()}" and not _is_litter(name, folder))
    return list(filter(Path.is_file, files))


def unread_notes(path: Path, files: Sequence[Path]) -> list[str]:
    unread = sorted(set(visible_files(path)) - set(files)) if path.is_dir() else []
    return [f"{len(unread):,} other files are not read, such as {own.name}" for own in unread[:1]]


def _is_litter(name: Path, folder: Path) -> bool:
    is_graph = kind_of(name) == ".csv" and (folder / name).with_suffix(".graphml").exists()
    return is_graph or name.name.startswith("~$") or bool(OWN_FOLDERS.search(name.as_posix()))


def find_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        visible = [file for file in visible_files(path) if not file.name.lower().startswith(("readme", "licen"))]
        files = next(filter(None, ([file for file in visible if kind_of(file) in own] for own in KINDS)), [])
        fault = "holds no CSV, text, Excel, Parquet, JSON or pickle file"
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
        files = [file for file in files if not _is_litter(file, Path())] or files
        fault = "matches no file" if glob.has_magic(str(path)) else "does not exist"
    if not files:
        raise UserError(f"{path} {fault}. Give the path of a table, or of a folder of them.")
    return sorted(files)


def common_path(files: Sequence[Path]) -> Path:
    """The one file, or the folder that holds them all."""
    return Path(os.path.commonpath(files))


def files_called(files: Sequence[Path], pattern: str) -> list[Path]:
    """Those whose name, without its ending and in any letter case, the regular expression matches."""
    return [file for file in files if re.fullmatch(pattern, stem_of(file), re.IGNORECASE)]


def one_file(files: Sequence[Path], *patterns: str) -> Path | None:
    """The file called by the first pattern to match. One table kept in two formats is one file."""
    found = next((found for pattern in patterns if (found := files_called(files, pattern))), [])
    if len({(file.parent, stem_of(file).lower()) for file in found}) > 1:
        raise UserError(f"Either {found[0]} or {found[-1]} could be meant. Give a folder that holds only one of them.")
    return next(iter(found), None)


def needed_file(files: Sequence[Path], name: str, *patterns: str) -> Path:
    """One of the files that a data set cannot do without."""
    if file := one_file(files, *(patterns or [stem_of(Path(name))])):
        return file
    raise UserError(
        f"{name} is missing from {common_path(files)}. Give --data.path the folder with all the set's files."
    )


def split_in_name(name: str) -> str | None:
    """The split that a name such as `events_train.csv` or `dev/part-0.parquet` tells."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((word for word in reversed(words) if word in SPLIT_NAMES), None)


def columns_in_names(files: Sequence[Path]) -> list[dict[str, str]]:
    """For each file, the cells that its path gives: its `file`, folders called `column=value`, and any split.

    The split of a file that names none is its name, for the message that refuses it.
    """
    root = common_path(files)
    names = [file.relative_to(root).as_posix() for file in files]
    splits = [split_in_name(name) for name in names]
    return [
        {"file": (Path(name).parent / stem_of(file)).as_posix()}
        | ({"split": split or name} if any(splits) else {})
        | {unquote(key): unquote(cell).replace(HIVE_NULL, "") for key, cell in re.findall("([^/=]+)=([^/]*)/", name)}
        for file, name, split in zip(files, names, splits, strict=True)
    ]
