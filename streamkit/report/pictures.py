"""A figure saved as a file, in which users' text stays text."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "date.converter": "concise",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "font.size": 9,
    "svg.fonttype": "none",
}
# The usual fonts of Linux, macOS and Windows for the scripts that matplotlib's own lacks.
WIDER_FONTS = "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei"


@contextmanager
def picture(path: Path | None, width: float, height: float, *copies: Path) -> Iterator[Any]:
    # Importing matplotlib takes half a second, which predicting need not pay.
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.font_manager import fontManager

    installed = fontManager.get_font_names()
    fonts = {"font.family": ["sans-serif", *(name for name in WIDER_FONTS if name in installed)]}
    with matplotlib.rc_context(STYLE | fonts), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", message="Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        yield figure
        for target in filter(None, (path, *copies)):
            figure.savefig(target, dpi=120)
