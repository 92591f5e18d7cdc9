"""Plots for HTML pages. Each function returns an SVG data URI."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from detaug.detection.evaluation.statistics import BETTER, WORSE, Gain
from detaug.detection.reports.html import data_uri
from detaug.detection.terminal import printable

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser draws the text, in whatever script it is
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}
_FEW_POINTS = 12  # so few are each marked
_VERDICT_COLOURS: dict[str | None, str] = {BETTER: "#1a7f4b", WORSE: "#c0392b"}


@dataclass(frozen=True, slots=True)
class Line:
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None  # shaded from low to high


def line_plot(
    panels: Mapping[str, Mapping[str, Line]],
    xlabel: str,
    ylabel: str,
    *,
    colours: Sequence[str] = (),
    log_ticks: Sequence[float] = (),
    gains: bool = False,
) -> str:
    """Draw titled panels on one scale.

    Lines take colours in the order that their names appear, in `colours` and then in the panels.
    `log_ticks` makes the x axis logarithmic, and `gains` marks zero. With only single points,
    there is no plot.
    """
    if all(np.size(line.x) < 2 for lines in panels.values() for line in lines.values()):
        return ""
    names = list(dict.fromkeys([*colours, *(name for lines in panels.values() for name in lines)]))
    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    size = (7, 3.6) if columns == 1 else (10, 0.8 + rows * (2 if columns == 4 else 2.8))
    across = max(1, 64 // (8 + max(len(_label(name)) for name in names)))
    with _figure(size[0], size[1] + 0.22 * len(names) / across) as figure:
        grid = list(figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).flat)
        handles = {}
        for axes, (title, lines) in zip(grid, panels.items(), strict=False):
            axes.set_title(_label(title, 110 // columns))
            axes.grid()
            for name, line in lines.items():
                turn, colour = divmod(names.index(name), 10)
                style = ("o" if np.size(line.x) <= _FEW_POINTS else "") + ("-", "--", ":")[turn % 3]
                (handles[name],) = axes.plot(line.x, line.y, style, color=f"C{colour}", ms=4)
                if line.band:
                    axes.fill_between(line.x, *line.band, color=f"C{colour}", alpha=0.15, lw=0)
            if log_ticks:
                axes.set_xscale("log")
                axes.set_xticks(log_ticks, [f"{tick:,}" for tick in log_ticks])
                axes.minorticks_off()
            elif all(np.asarray(line.x).dtype.kind == "i" for line in lines.values()):
                axes.locator_params("x", integer=True)
            if gains:
                axes.axhline(0, color="#566072", lw=1)
        for axes in grid[len(panels) :]:
            axes.remove()
        for axes in grid[len(panels) - columns : len(panels)]:
            axes.tick_params(labelbottom=True)
            axes.set_xlabel(xlabel)
        for axes in grid[::columns]:
            axes.set_ylabel(ylabel)
        labels = [_label(name) for name in handles]
        figure.legend(handles.values(), labels, loc="outside upper left", ncols=across)
        return _svg(figure)


def gain_plot(gains: Mapping[str, Gain], xlabel: str) -> str:
    """Draw each gain, in points out of 100, as a dot on its interval. One gain needs no plot."""
    if len(gains) < 2:
        return ""
    with _figure(8, 0.9 + 0.38 * len(gains)) as figure:
        axes = figure.subplots()
        axes.axvline(0, color="#566072", lw=1)
        for row, gain in enumerate(gains.values()):
            colour = _VERDICT_COLOURS.get(gain.verdict, "#566072")
            axes.plot(100 * gain.mean, row, "o", color=colour)
            if gain.interval:
                axes.plot(np.multiply(100, gain.interval), [row, row], color=colour, lw=2)
        axes.set_yticks(range(len(gains)), [_label(name) for name in gains])
        axes.set(xlabel=xlabel, ylim=(len(gains) - 0.5, -0.5))
        axes.grid(axis="x")
        return _svg(figure)


def count_plot(
    counts: NDArray[np.int64], rows: Sequence[str], columns: Sequence[str], ylabel: str, xlabel: str
) -> str:
    """Draw a matrix of counts, each shaded by its share of its row."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    side = max(4.5, 2.2 + 0.36 * len(rows))
    with _figure(side, side) as figure:
        axes = figure.subplots()
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            text = str(counts[row, column])
            axes.text(int(column), int(row), text, color=colour, ha="center", va="center", size=8)
        axes.set_yticks(range(len(rows)), [_label(name, 20) for name in rows])
        axes.set_xticks(range(len(columns)), [_label(name, 20) for name in columns], rotation=90)
        axes.set(xlabel=xlabel, ylabel=ylabel)
        return _svg(figure)


def places_plot(panels: Mapping[str, NDArray[np.float64]]) -> str:
    """Shade where (n, 2) points lie, as shares of an image's width and height."""
    columns = min(len(panels), 4)
    rows = -(-len(panels) // columns)
    with _figure(2.5 * columns, 2.2 * rows) as figure:
        for number, (title, points) in enumerate(panels.items(), 1):
            counts = np.histogram2d(
                points[:, 1], points[:, 0], bins=(12, 16), range=((0, 1), (0, 1))
            )[0]
            axes = figure.add_subplot(rows, columns, number, xticks=[], yticks=[])
            axes.imshow(counts, cmap="Blues", vmin=0, interpolation="none")
            axes.set_title(f"{_label(title, 20)} ({len(points):,})")
            axes.spines[:].set(visible=True, color="#c5cbd5")
        return _svg(figure)


@contextmanager
def _figure(width_inches: float, height_inches: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # only used to measure the text
        yield Figure((width_inches, height_inches), layout="constrained")


def _svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return data_uri(buffer.getvalue(), "image/svg+xml")


def _label(name: str, width: int = 56) -> str:
    """Shorten from the middle: similar names tend to differ at their ends."""
    name = printable(name)
    return name if len(name) <= width else f"{name[: width // 2]}…{name[1 - width // 2 :]}"
