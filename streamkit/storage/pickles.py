"""Researchers' pickled arrays, read without running anything in them."""

import gzip
import pickle
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy._core import multiarray, numeric

from streamkit.errors import UserError

NUMPY_CORE = {
    # The class itself would build an array of objects over raw bytes, and an array's pickle never calls it.
    ("multiarray", "_reconstruct"): lambda *_: np.empty(0),
    ("multiarray", "scalar"): multiarray.scalar,
    ("numeric", "_frombuffer"): numeric._frombuffer,  # type: ignore[attr-defined]
}
ALLOWED = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): "ndarray",
    # NumPy 1 wrote `numpy.core`, and NumPy 2 writes `numpy._core`.
    **{(f"numpy.{core}.{part}", name): made for core in ("core", "_core") for (part, name), made in NUMPY_CORE.items()},
    **{
        (module, kind.__name__): kind for module in ("builtins", "__builtin__") for kind in (list, dict, set, frozenset)
    },
    **{("collections", kind.__name__): kind for kind in (OrderedDict, defaultdict)},
    # Protocol 2 writes bytes so.
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class ArrayUnpickler(pickle.Unpickler):
    """Builds only Python's plain containers and NumPy's arrays and scalars."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in ALLOWED:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}, and only plain data is read")
        return ALLOWED[module, name]


def read_pickle(path: Path) -> Any:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with _refusing(path), opener(path, "rb") as file:
        # Python 2 wrote arrays' bytes as text.
        return ArrayUnpickler(file, encoding="latin1").load()


def read_pickled_npy(path: Path) -> Any:
    """The object that `np.save` wrapped."""
    with _refusing(path), path.open("rb") as file:
        np.lib.format.read_magic(file)
        if not np.lib.format.read_array_header_1_0(file)[2].hasobject:
            raise ValueError("it holds a bare array")
        return ArrayUnpickler(file).load().item()


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        raise UserError(f"{path} cannot be read as a saved dictionary of arrays: {error}.") from error
