"""What the figures share: style, colours, a grid of panels under a legend, and labels that stay text."""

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

from sassy_ray.analysis.study import Study
from sassy_ray.clevr import paper
from sassy_ray.common.terminal import warn

WIDTH = 9.5  # inches, as are all lengths here
LINE = 0.16  # the height of a line of text
# Okabe and Ito's colours, which colour-blind readers can tell apart, and two more.
COLOURS = ("#D55E00", "#E69F00", "#009E73", "#0072B2", "#CC79A7", "#56B4E9", "#333333", "#8C6D31", "#7B4FB5")
MARKERS = "sD^ovPX*<>h"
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


@contextmanager
def style(study: Study) -> Iterator[None]:
    """Our style whatever the user's matplotlibrc says, with fonts for the characters in the study's names."""
    parts = [part for info in study.manifest.complications.values() for part in info.parts]
    names = [*study.models.values(), *study.complications.values(), study.manifest.data.name]
    fonts = _fonts("".join([*names, *(part.name + part.meaning for part in parts)]))
    with matplotlib.style.context(["default", STYLE | {"font.family": fonts}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def looks(study: Study) -> dict[str, dict[str, Any]]:
    """Each model's colour and marker. The paper's four look the same in every run."""
    order = dict.fromkeys([*paper.MODELS, *study.models])
    every = zip(order, cycle(COLOURS), cycle(MARKERS))
    return {model: {"color": colour, "marker": marker} for model, colour, marker in every}


def wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, max(int(inches * 13), 8), break_on_hyphens=False)


def panels(
    study: Study, titles: list[str], columns: int, height: float, below: float = 0.55
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, with `below` inches under each for its labels.

    Placed by arithmetic, because matplotlib's layout engines take longer than all the drawing.
    """
    names = [wrapped(title, 4) for title in study.models.values()]
    longest = max(len(line) for name in names for line in name.splitlines())
    across = min(len(names), int(WIDTH / (0.7 + longest / 13)))
    legend = 0.15 + math.ceil(len(names) / across) * (0.06 + LINE * max(n.count("\n") + 1 for n in names))
    step = (WIDTH - 0.15) / columns
    titles = [wrapped(title, step - 0.5) for title in titles]
    above = 0.1 + LINE * max(len(title.splitlines()) for title in titles)
    total = legend + math.ceil(len(titles) / columns) * (above + height + below)

    figure, axes, look = Figure((WIDTH, total)), [], looks(study)
    for index, title in enumerate(titles):
        row, column = divmod(index, columns)
        bottom = total - legend - (row + 1) * (above + height) - row * below
        box = ((0.72 + column * step) / WIDTH, bottom / total, (step - 0.72) / WIDTH, height / total)
        axes.append(figure.add_axes(box, title=title))
    handles = [Line2D([], [], **look[model]) for model in study.models]
    figure.legend(handles, names, loc="upper center", ncols=across, frameon=False)
    return figure, axes


def add_caption(figure: Figure, caption: str) -> None:
    """Under the figure, which `saved` then extends to hold it."""
    width = figure.get_figwidth()
    lines = textwrap.fill(caption, int((width - 0.3) * 17), break_on_hyphens=False)
    figure.text(0.15 / width, 0, lines, fontsize=7.5, color="#444444", va="top", gid="caption")


def saved(figure: Figure, kind: str) -> bytes:
    sink = io.BytesIO()
    undated = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind)
    width, height = figure.get_size_inches()
    lines = sum(text.get_text().count("\n") + 2 for text in figure.texts if text.get_gid() == "caption")
    box = Bbox.from_extents(0, -0.125 * lines, width, height) if lines else None
    figure.savefig(sink, format=kind, dpi=min(200, 30_000 / height), metadata=undated, bbox_inches=box)
    return sink.getvalue()


@cache
def _fonts(text: str) -> list[str]:
    """Matplotlib's own font, then any installed ones that have characters it lacks."""
    families = ["DejaVu Sans"]
    wanted = (
        set(map(ord, text)) - font_manager.get_font(font_manager.findfont(families[0])).get_charmap().keys()
    )
    if wanted:  # matplotlib lists the fonts once, and misses any that are installed later
        known = {font.fname for font in font_manager.fontManager.ttflist}
        for file in sorted(set(font_manager.findSystemFonts()) - known):
            with suppress(OSError, RuntimeError):  # not scalable
                font_manager.fontManager.addfont(file)
    for font in font_manager.fontManager.ttflist:
        if wanted and font.style == "normal" and not font.name.startswith("Last Resort"):
            with suppress(OSError, RuntimeError):  # removed since it was listed
                found = wanted & font_manager.get_font(font.fname).get_charmap().keys()
                families += [font.name] * bool(found)
                wanted -= found
    if wanted:
        warn(
            f"no installed font has {' '.join(map(chr, sorted(wanted)[:8]))}, so the figures show boxes. "
            "Install one that does, such as Noto Sans CJK, and run `sassy report` again."
        )
    return [*families, "sans-serif"]
