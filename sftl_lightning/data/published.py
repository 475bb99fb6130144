"""The `.npy` files of SFTL's authors: five folds, each of training and test entries."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from streamkit.errors import UserError
from streamkit.storage.files import data_folder
from streamkit.storage.pickles import read_pickled_npy


class Published(NamedTuple):
    edition: str
    file: str


PUBLISHED = {
    "server": Published("ServerRoom", "server.npy"),
    "beijing2": Published("BeijingAir-2", "beijing_20k.npy"),
    "beijing3": Published("BeijingAir-3", "beijing_15k.npy"),
    "fitrecord": Published("FitRecord", "fitRecord_50k.npy"),
}


def published_path(name: str) -> Path:
    edition, file = PUBLISHED[name]
    if not (path := data_folder() / "tensors" / file).is_file():
        raise UserError(f"{edition} needs {path}. Run `lightning download tensors`, or set TCMBN_DATA.")
    return path


def read_fold(path: Path, fold: int) -> pd.DataFrame:
    """The columns mode1, mode2, …, time, value and split."""
    content = read_pickled_npy(path)
    try:
        folds = content["data"]
        frames = [_part(folds[fold], *part) for part in (("tr", "train"), ("te", "test"))] if fold < len(folds) else []
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{path} is not laid out as the SFTL authors' files are: a list `data` of folds, each with tr_ind, tr_T, "
            "tr_y, te_ind, te_T and te_y. Give other data as a table."
        ) from error
    if not frames:
        raise UserError(f"{path} has {len(folds)} folds. Give --data.fold from 0 to {len(folds) - 1}.")
    return pd.concat(frames, ignore_index=True)


def _part(fold: dict[str, np.ndarray], prefix: str, split: str) -> pd.DataFrame:
    frame = pd.DataFrame(fold[f"{prefix}_ind"]).rename(columns=lambda n: f"mode{n + 1}")
    times, values = (np.ravel(fold[f"{prefix}_{key}"]).astype(float) for key in "Ty")
    return frame.assign(time=times, value=values, split=split)
