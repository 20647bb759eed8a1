"""Plots of dictionary sweeps and similarity matrices, as PNG, SVG or PDF."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polyspan.core.errors import OptionError, require_extra
from polyspan.core.filesystem import write_atomically

_IMAGE_FORMATS = ("png", "svg", "pdf")
_CELL_INCHES = 0.25
_MAX_ANNOTATED_ROWS = 10


def validate_plot_path(path: Path) -> None:
    """Raise an error if matplotlib is missing or `path` has an unsupported suffix."""
    require_extra("plot", "matplotlib")
    if path.suffix.lower()[1:] not in _IMAGE_FORMATS:
        raise OptionError(f"{path}: a plot's file name must end in .png, .svg or .pdf.")


def plot_sweep(curves: Mapping[str, Sequence[tuple[int, float]]], path: Path) -> None:
    """Plot `curves`, which maps names to (dictionary size, F1 from 0 to 1) points, to `path`."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), dpi=150, layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        sizes, scores = [size for size, _ in points], [100 * f1 for _, f1 in points]
        axes.plot(sizes, scores, marker="o", label=_escape_mathtext(name))
    ticks = sorted({size for points in curves.values() for size, _ in points})
    axes.set(xscale="log", xlabel="Target words in the dictionary", ylabel="F1 on dev")
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.set_ylim(bottom=0)
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend()
    _save_figure(figure, path)


def plot_similarity_matrix(
    cosines: NDArray[Any],
    rows: Sequence[str],
    columns: Sequence[str],
    path: Path,
    *,
    marked: bool = False,
) -> None:
    """Plot `cosines` [rows, columns] to `path` as a heat map labeled with `rows` and `columns`.

    If `marked` is true, a dot marks each row's maximum. Otherwise a small matrix shows its values.
    """
    from matplotlib.figure import Figure

    size = (3.5 + _CELL_INCHES * len(columns), 2.5 + _CELL_INCHES * len(rows))
    figure = Figure(figsize=size, dpi=150, layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(cosines, cmap="Blues")
    figure.colorbar(image, label="Cosine", shrink=0.8)
    column_labels = map(_escape_mathtext, columns)
    axes.set_xticks(range(len(columns)), column_labels, rotation=90 if marked else 0)
    axes.set_yticks(range(len(rows)), map(_escape_mathtext, rows))
    if marked:
        axes.scatter(cosines.argmax(axis=1), range(len(rows)), color="orange", s=20)
    elif len(rows) <= _MAX_ANNOTATED_ROWS:
        for (row, column), cosine in np.ndenumerate(cosines):
            color = "white" if cosine > cosines.min() + 0.6 * np.ptp(cosines) else "black"
            axes.text(column, row, f"{cosine:.3f}", ha="center", va="center", c=color, size=7)
    _save_figure(figure, path)


def _escape_mathtext(label: str) -> str:
    """Escape each "$" in `label`, so that matplotlib does not parse it as mathematics."""
    return label.replace("$", r"\$")


def _save_figure(figure: Any, path: Path) -> None:
    """Write `figure` to `path` atomically, in the image format that its suffix names."""
    from matplotlib import rc_context

    image_format = path.suffix.lower()[1:]
    with (
        write_atomically(path) as temporary_path,
        rc_context({"svg.fonttype": "none"}),
        warnings.catch_warnings(),
    ):
        if image_format == "svg":  # SVG text is drawn with the viewer's fonts, not matplotlib's
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        figure.savefig(temporary_path, format=image_format)
