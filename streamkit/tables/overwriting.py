"""An output never takes the place of data, and never becomes part of it."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from fsspec.utils import glob_translate

from streamkit.errors import UserError
from streamkit.tables.database import database
from streamkit.tables.read import has_columns


def require_apart(output: Path, sources: Iterable[str | Path | None]) -> None:
    """Each source is a file, a folder or a glob, which need not be there any more."""
    for source in map(str, filter(None, sources)):
        pattern = glob.has_magic(source) and not os.path.exists(source)
        files = glob.iglob(source if pattern else f"{glob.escape(source)}/**", recursive=True)
        if output.exists() and any(os.path.isfile(file) and output.samefile(file) for file in [source, *files]):
            raise UserError(f"--output {output} would overwrite the data in {source}. Give another file.")
        place, resolved = output.resolve(), Path(source).resolve()
        if re.match(glob_translate(resolved.as_posix()), place.as_posix()) if pattern else resolved in place.parents:
            raise UserError(f"--output {output} lies in {source}, and would be read as data. Give another place.")


def require_no_data(output: Path, data_columns: Sequence[str], answer_columns: Sequence[str]) -> None:
    """A table that was moved, or learned from as a frame, is known by its columns alone."""
    is_data = False
    if output.is_file():
        with suppress(UserError), database() as db:
            is_data = has_columns(db, output, data_columns) and not has_columns(db, output, answer_columns)
    if is_data:
        raise UserError(f"--output {output} would overwrite data: it has {', '.join(data_columns)}. Give another file.")
