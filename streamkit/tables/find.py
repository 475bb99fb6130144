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
KINDS = (".csv", ".tsv", *PARQUET, *JSON, *PICKLE)


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def visible_files(folder: Path) -> list[Path]:
    """At any depth, without hidden files and what Spark leaves under names that start with `_`."""
    names = map(Path, glob.glob("**", root_dir=folder, recursive=True))
    return [folder / name for name in names if "/_" not in f"/{name.as_posix()}" and (folder / name).is_file()]


def find_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if path.is_dir():
        files = [file for file in visible_files(path) if kind_of(file) in KINDS]
        fault = "holds no CSV, TSV, Parquet, JSON or pickle file"
    else:
        files = [Path(name) for name in glob.glob(str(path), recursive=True) if os.path.isfile(name)]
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
    """For each file, the cells that its path gives: folders called `column=value`, and the split where any names one.

    The split of a file that names none is its name, for the message that refuses it.
    """
    root = common_path(files)
    names = [file.relative_to(root).as_posix() for file in files]
    splits = [split_in_name(name) for name in names]
    return [
        ({"split": split or name} if any(splits) else {})
        | {unquote(key): unquote(cell).replace(HIVE_NULL, "") for key, cell in re.findall("([^/=]+)=([^/]*)/", name)}
        for name, split in zip(names, splits, strict=True)
    ]
