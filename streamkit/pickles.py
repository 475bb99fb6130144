"""Researchers' pickled arrays, read without running anything in them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray

from streamkit.errors import UserError

# NumPy 1 wrote `numpy.core`, and NumPy 2 writes `numpy._core`.
ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    **{
        (f"numpy.{core}.multiarray", name): getattr(multiarray, name)
        for core in ("core", "_core")
        for name in ("_reconstruct", "scalar")
    },
}


class ArrayUnpickler(pickle.Unpickler):
    """Builds only Python's plain containers and NumPy's arrays and scalars."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only plain data is read")
        return ALLOWED[module, name]


def read_pickled_npy(path: Path) -> Any:
    """The object that `np.save` wrapped."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            if not np.lib.format.read_array_header_1_0(file)[2].hasobject:
                raise ValueError("it holds a bare array")
            return ArrayUnpickler(file).load().item()
    except (pickle.UnpicklingError, OSError, EOFError, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"{path} cannot be read as a saved dictionary of arrays: {error}.") from error
