"""A study's results as tables, in Markdown and in JSON."""

import json
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from gputrees.bench.measure import Run
from gputrees.bench.study import Report
from gputrees.text import counted, printable


class Section(NamedTuple):
    """One table of a report, with the runs to chart above it, if any."""

    title: str
    text: str
    rows: list[list[str]]  # the first is the header
    runs: list[Run] | None = None


def by_case(runs: list[Run]) -> Iterator[tuple[str, list[Run]]]:
    """The runs of each case, in the order in which the cases first appear."""
    for case in dict.fromkeys(run["case"] for run in runs):
        yield case, [run for run in runs if run["case"] == case]


def speedup_of(run: Run, runs: list[Run]) -> float | None:
    """The fastest peer's time to fit, over that of one of our backends."""
    peers = [peer["fit_seconds"] for peer in runs if not peer["is_ours"] and "skipped" not in peer]
    return (
        min(peers) / run["fit_seconds"]
        if peers and run["is_ours"] and "skipped" not in run
        else None
    )


def summary(report: Report) -> list[str]:
    """The sentences at the top of a report."""
    speedups: dict[str, list[float]] = {}
    for _, runs in by_case(report["results"]):
        for run in runs:
            if speedup := speedup_of(run, runs):
                speedups.setdefault(run["contender"], []).append(speedup)
    machine = report["machine"]
    return [
        *(
            f"{name} fits {statistics.geometric_mean(ratios):.1f}x as fast as the fastest peer, as "
            f"the geometric mean of {counted(len(ratios), 'case')}; the least is "
            f"{min(ratios):.1f}x."
            for name, ratios in speedups.items()
        ),
        f"{machine['cpu'] or 'CPU'}, {counted(report['protocol']['threads'], 'thread')}, "
        f"{machine['system']}. GPUs: {'; '.join(machine['gpus']) or 'none'}.",
        ", ".join(map(" ".join, machine["versions"].items())) + ".",
        "Times are medians over seeds, with the least and the greatest in brackets. They include "
        "binning but not compilation. Memory is the most that a fit adds on the host.",
    ]


def sections(report: Report) -> Iterator[Section]:
    """One for each case, then scaling and start-up."""
    for case, runs in by_case(report["results"]):
        timed = [run for run in runs if "skipped" not in run]
        metric = timed[0]["metric"] if timed else "score"
        header = ["Library", "Fit, s", "Speedup", "Predict, s", f"Held-out {metric}", "Peak, MB"]
        yield Section(case, _describe(timed), [header, *(_cells(run, runs) for run in runs)], timed)
    if report["scaling"]:
        rows = [
            [
                run["case"],
                run["contender"],
                f"{run[run['axis']]:,} {run['axis']}",
                f"{run['fit_seconds']:.3g}",
            ]
            for run in report["scaling"]
        ]
        yield Section(
            "Scaling",
            "One thing varies at a time.",
            [["Case", "Library", "Size", "Fit, s"], *rows],
        )
    if report["startup"]:
        rows = [
            [
                run["estimator"],
                run["contender"],
                *(f"{run[key]:.2f}" for key in ("first", "later", "scikit-learn")),
            ]
            for run in report["startup"]
        ]
        header = ["Estimator", "Backend", "First run, s", "Later runs, s", "scikit-learn, s"]
        text = (
            "A whole process that fits and predicts 1,000 rows. The first run compiles the kernels."
        )
        yield Section("Start-up", text, [header, *rows])


def _describe(timed: list[Run]) -> str:
    if not timed:
        return "Nothing ran."
    digests, first = [run["digest"] for run in timed if run["is_ours"]], timed[0]
    sameness = "Only one backend ran, so no models were compared."
    if len(digests) > 1:
        sameness = "The backends' models " + (
            "are identical." if len(set(digests)) == 1 else "DIFFER."
        )
    shape = f"{first['rows']:,} rows x {first['features']:,} columns"
    return f"{shape}, {counted(first['trees'], 'tree')}. {sameness}"


def _cells(run: Run, runs: list[Run]) -> list[str]:
    if "skipped" in run:
        return [run["contender"], run["skipped"], *[""] * 4]
    speedup, peak = speedup_of(run, runs), run["peak_bytes"]
    return [
        run["contender"],
        _median_and_range(run["fits"]),
        f"{speedup:.1f}x" if speedup else "",
        _median_and_range(run["predictions"]),
        f"{run['score']:.5g}",
        "" if peak is None else f"{peak / 1e6:.0f}",
    ]


def _median_and_range(times: list[float]) -> str:
    median = f"{statistics.median(times):.3g}"
    return f"{median} ({min(times):.3g} to {max(times):.3g})" if len(times) > 1 else median


def markdown_table(rows: list[list[str]]) -> str:
    """The first row is the header. No cell is taken for markup."""
    header, *body = (f"| {' | '.join(map(_as_text, row))} |" for row in rows)
    return "\n".join([header, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body])


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(text))


def to_markdown(report: Report) -> str:
    """The summary and every section."""
    blocks = ["# gputrees benchmark", *map(_as_text, summary(report))]
    for title, text, rows, _ in sections(report):
        blocks += [f"## {_as_text(title)}", text, markdown_table(rows)]
    return "\n\n".join(blocks) + "\n"


def to_json(report: Report) -> str:
    """Every run in full."""
    return json.dumps(report, indent=1)
