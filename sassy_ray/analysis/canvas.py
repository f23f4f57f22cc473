"""What the figures share: their style and fonts, each model's look, and panels under a legend."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import cycle
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from sassy_ray.analysis.published import PUBLISHED
from sassy_ray.analysis.study import Study
from sassy_ray.common.terminal import warn

WIDTH = 9.5  # inches, as are all lengths here
LINE = 0.16  # the height of a line of text
CHARACTERS_PER_INCH = 13
LEFT_OF_PANEL = 0.72  # room for the labels of its y axis
ABOVE_PANEL = 0.1
ROUND_STEPS = [1, 2, 5, 10]  # between an axis's ticks
MOST_PIXELS = 30_000  # in a picture's height
# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
COLOURS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9", "#333333", "#8C6D31", "#7B4FB5")
MARKERS = "sD^ovPX*<>h"
DEFAULT_FONT = "DejaVu Sans"  # which comes with matplotlib
STYLE = {
    "text.parse_math": False,  # so that a name such as $x$ is not a formula
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # a fixed place saves measuring every tick label
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "sassy",  # the same results give the same bytes
}
_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}  # a file's metadata, by its format

Look = dict[str, Any]  # a model's `color` and `marker`, as arguments of `plot`


@contextmanager
def style(study: Study) -> Iterator[None]:
    """Draw in the report's style, whatever matplotlibrc says, with fonts that can show the study's names."""
    names = [*study.models.values(), *study.complications.values(), study.manifest.data.name]
    fonts = _fonts("".join(names))
    with matplotlib.style.context(["default", STYLE | {"font.family": fonts}]), warnings.catch_warnings():
        # `_fonts` has warned of these once, with the remedy. matplotlib would for each character and label.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def looks(study: Study) -> dict[str, Look]:
    """Return each model's colour and marker. The models of a published study look the same in every run."""
    published_models = [model for published in PUBLISHED.values() for model in published.models]
    models = dict.fromkeys([*published_models, *study.models])
    return {
        model: {"color": colour, "marker": marker}
        for model, colour, marker in zip(models, cycle(COLOURS), cycle(MARKERS))
    }


def wrapped(text: str, inches: float) -> str:
    """Break a label into lines of about this width."""
    return textwrap.fill(text, max(int(inches * CHARACTERS_PER_INCH), 8), break_on_hyphens=False)


def line_count(text: str) -> int:
    """Count a label's lines. An empty label takes one."""
    return text.count("\n") + 1


def panels(study: Study, count: int, height: float, below: float) -> tuple[Figure, list[Axes]]:
    """Make a figure with a legend of the models above some panels, with `below` inches under each.

    The panels are placed by arithmetic, because matplotlib's layout engines take longer than all the drawing.
    """
    names = [wrapped(title, 4) for title in study.models.values()]
    longest = max(len(line) for name in names for line in name.splitlines())
    legend_columns = min(len(names), int(WIDTH / (0.7 + longest / CHARACTERS_PER_INCH)))
    legend_rows = math.ceil(len(names) / legend_columns)
    legend_height = 0.15 + legend_rows * (0.06 + LINE * max(line_count(name) for name in names))
    total_height = legend_height + count * (ABOVE_PANEL + height + below)

    figure = Figure((WIDTH, total_height))
    axes = []
    for panels_below in reversed(range(count)):
        bottom = below + panels_below * (ABOVE_PANEL + height + below)
        width = WIDTH - 0.15 - LEFT_OF_PANEL
        box = (LEFT_OF_PANEL / WIDTH, bottom / total_height, width / WIDTH, height / total_height)
        axes.append(figure.add_axes(box))
    look = looks(study)
    handles = [Line2D([], [], **look[model]) for model in study.models]
    figure.legend(handles, names, loc="upper center", ncols=legend_columns, frameon=False)
    return figure, axes


@contextmanager
def captioned(figure: Figure, caption: str) -> Iterator[None]:
    """Put a caption under a figure for a while. `saved` then extends the figure to hold it."""
    width = figure.get_figwidth()
    lines = textwrap.fill(caption, int((width - 0.3) * 17), break_on_hyphens=False)
    text = figure.text(0.15 / width, 0, lines, fontsize=7.5, color="#444444", va="top", gid="caption")
    yield
    text.remove()


def saved(figure: Figure, file_format: str) -> bytes:
    """Return a figure as the content of a `png`, `pdf` or `svg` file."""
    width, height = figure.get_size_inches()
    box = None
    for text in figure.texts:
        if text.get_gid() == "caption":
            caption_height = 0.125 * (line_count(text.get_text()) + 1)
            box = Bbox.from_extents(0, -caption_height, width, height)
    file = io.BytesIO()
    dpi = min(200, MOST_PIXELS / height)
    figure.savefig(
        file, format=file_format, dpi=dpi, metadata=_WITHOUT_DATE.get(file_format), bbox_inches=box
    )
    return file.getvalue()


@cache
def _fonts(text: str) -> list[str]:
    """Choose the font families for a text: matplotlib's own, then any that have characters which it lacks."""
    families = [DEFAULT_FONT]
    lacking = {ord(char) for char in text} - _characters_in(font_manager.findfont(DEFAULT_FONT))
    if lacking:
        _list_new_fonts()
    for font in font_manager.fontManager.ttflist:
        if not lacking:
            break
        if font.style != "normal" or font.name.startswith("Last Resort"):
            continue
        with suppress(OSError, RuntimeError):  # it was removed since it was listed
            if found := lacking & _characters_in(font.fname):
                families.append(font.name)
                lacking -= found
    if lacking:
        characters = " ".join(chr(code) for code in sorted(lacking)[:8])
        warn(
            f"no installed font has {characters}, so the figures show boxes. "
            "Install one that does, such as Noto Sans CJK, and run `sassy report` again."
        )
    return [*families, "sans-serif"]


def _characters_in(font_file: str) -> set[int]:
    return set(font_manager.get_font(font_file).get_charmap())


def _list_new_fonts() -> None:
    """Tell matplotlib of the fonts that were installed after it listed them, which it does only once."""
    known = {font.fname for font in font_manager.fontManager.ttflist}
    for file in sorted(set(font_manager.findSystemFonts()) - known):
        with suppress(OSError, RuntimeError):  # it is not scalable
            font_manager.fontManager.addfont(file)
