"""The files that a path stands for: itself, a folder's, or a glob's."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from streamkit.errors import UserError
from streamkit.splits import SPLIT_NAMES

PARQUET, JSON, PICKLE = (".parquet", ".pq"), (".json", ".jsonl", ".ndjson"), (".pkl", ".pickle")
KINDS = (".csv", ".tsv", *PARQUET, *JSON, *PICKLE)


def kind_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    return Path(re.sub(r"(?i)\.gz$", "", path.name)).stem


def find_files(path: Path) -> list[Path]:
    """In a folder these are the tables at any depth, without the hidden ones and the marks that Spark leaves."""
    if path.is_file():
        return [path]
    if path.is_dir():
        found = (path / name for name in glob.glob("**/[!_]*", root_dir=path, recursive=True))
        files = [file for file in found if kind_of(file) in KINDS and file.is_file()]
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
    return next((word for word in reversed(re.split("[^a-z]+", name.lower())) if word in SPLIT_NAMES), None)


def columns_in_names(files: Sequence[Path]) -> list[dict[str, str]]:
    """For each file, the cells that its path gives: folders called `column=value`, and the split if all name one."""
    root = common_path(files)
    names = [file.relative_to(root) for file in files]
    splits = [split_in_name(str(name)) for name in names]
    return [
        ({"split": str(split)} if all(splits) else {})
        | {unquote(key): unquote(value) for key, value in re.findall("([^/=]+)=([^/]*)", name.parent.as_posix())}
        for name, split in zip(names, splits, strict=True)
    ]
