"""How the loops are compiled."""

from functools import partial
from typing import Any

import numpy as np

from streamkit.compiling import REORDERED, jit

# The loops allocate nothing, so they run without numba's reference counts, which would cost more than the arithmetic.
compiled_loop = partial(jit, error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
# Only other compiled functions call a helper. Leaving out its Python entry point halves the time to compile it.
helper = partial(compiled_loop, no_cpython_wrapper=True, cache=False)
# A helper is optimised again inside every caller, so one that has a single caller compiles sooner as part of it.
inlined = partial(helper, inline="always")
# For long rows, whose sums pay to vectorise.
vector_helper = partial(helper, **REORDERED)


def blanks(*shapes: int | tuple[int, ...], dtype: type = float) -> list[Any]:
    return [np.empty(shape, dtype) for shape in shapes]
