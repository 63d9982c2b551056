"""A study's results as one HTML page, with its charts inside it."""

import base64
import html
import io
from typing import Any

import numpy as np

from gputrees.bench.measure import Run
from gputrees.bench.report import Section, by_case, sections, summary
from gputrees.bench.study import Report
from gputrees.plot.canvas import PLAIN, matplotlib
from gputrees.text import html_tag

_COLORS = {"gputrees-cpu": "#1f77b4", "gputrees-cuda": "#2ca02c"}
_PEER = "#9aa0a6"
_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width"><title>gputrees benchmark</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: white; }
body { max-width: 62em; margin: 2em auto; padding: 0 1em; }
h2 { margin-top: 2em; } img { width: 100%; } div { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: .3em .6em; border-bottom: 1px solid #ddd; }
th:first-child, td:first-child { text-align: left; }
</style><h1>gputrees benchmark</h1>"""


def to_html(report: Report) -> str:
    """A page that loads nothing from elsewhere."""
    parts = [_HEAD, *(html_tag("p", line) for line in summary(report))]
    for section in sections(report):
        parts += [html_tag("h2", section.title), html_tag("p", section.text)]
        if section.title == "Scaling" and section.runs is None:
            for case, runs in by_case(report["scaling"]):
                parts.append(_image(_curves(case, runs), f"Scaling of {case}"))
            parts.append(f"<details><summary>Figures</summary>{_table(section)}</details>")
            continue
        if section.runs:
            parts.append(_image(_bars(section.runs), "The table below, as bars"))
        parts.append(_table(section))
    return "\n".join(parts)


def _table(section: Section) -> str:
    rows = (
        "".join(html_tag("td" if number else "th", cell) for cell in row)
        for number, row in enumerate(section.rows)
    )
    return f"<div><table><tr>{'<tr>'.join(rows)}</table></div>"


def _panels(height: float, **sharing: bool) -> tuple[Any, Any]:
    figure = matplotlib("figure").Figure((10, height), layout="constrained")
    panels = figure.subplots(1, 3, **sharing)
    for ax in panels:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _bars(runs: list[Run]) -> Any:
    figure, panels = _panels(0.8 + 0.33 * len(runs), sharey=True)
    names = [run["contender"] for run in runs]
    measures = {
        "Fit, s": [run["fits"] for run in runs],
        "Predict, s": [run["predictions"] for run in runs],
        "Peak memory, MB": [[(run["peak_bytes"] or 0) / 1e6] for run in runs],
    }
    for ax, (title, samples) in zip(panels, measures.items(), strict=True):
        low, middle, high = np.transpose([np.quantile(sample, [0, 0.5, 1]) for sample in samples])
        spread = {"xerr": [middle - low, high - middle], "ecolor": "0.25"}
        bars = ax.barh(names, middle, color=[_COLORS.get(name, _PEER) for name in names], **spread)
        ax.bar_label(bars, [f"{value:.3g}" for value in middle], padding=3, fontsize=9)
        ax.set(title=title, xlim=(0, 1.25 * high.max() or 1))
    panels[0].invert_yaxis()
    return figure


def _curves(case: str, runs: list[Run]) -> Any:
    figure, panels = _panels(2.9, sharey=True)
    for ax, axis in zip(panels, ("rows", "trees", "threads"), strict=True):
        for name in dict.fromkeys(run["contender"] for run in runs):
            points = [
                (run[axis], run["fit_seconds"])
                for run in runs
                if (run["axis"], run["contender"]) == (axis, name)
            ]
            ax.loglog(*np.transpose(points), "o-", color=_COLORS.get(name, _PEER), label=name)
        sizes = sorted({run[axis] for run in runs if run["axis"] == axis})
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.set_xticks([], minor=True)
        ax.set_xlabel(axis)
    panels[0].set_ylabel("Fit, s")
    panels[0].legend(frameon=False)
    figure.suptitle(case, **PLAIN)
    return figure


def _image(figure: Any, description: str) -> str:
    figure.savefig(drawing := io.BytesIO(), format="svg")
    source = base64.b64encode(drawing.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/svg+xml;base64,{source}">'
