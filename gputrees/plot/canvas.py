"""What the pictures share."""

from collections.abc import Sequence
from typing import Any

from gputrees.extras import require
from gputrees.text import printable

PLAIN = {"parse_math": False, "usetex": False}  # names and labels are not formulas


def matplotlib(module: str) -> Any:
    """One of its modules, imported on first use."""
    return require(f"matplotlib.{module}", "plot")


def axes(ax: Any, size: tuple[float, float] | None = None, n_columns: int = 1) -> Any:
    """`ax` if it is given, or those of a new figure."""
    if ax is not None:
        return ax
    return matplotlib("pyplot").subplots(1, n_columns, figsize=size, layout="constrained")[1]


def class_colors(n_classes: int) -> Any:
    """RGBA, [class, 4]."""
    color_map = matplotlib("pyplot").get_cmap(
        "tab10" if n_classes <= 10 else "turbo", max(n_classes, 10)
    )
    return color_map(range(n_classes))


def add_legend(ax: Any, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    """Add a legend with every label, where Matplotlib would drop those that start with "_"."""
    legend = ax.legend(handles, ["-"] * len(handles), **options)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=printable(str(label)), **PLAIN)
