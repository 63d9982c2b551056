"""A study's results as tables, in Markdown and in JSON."""

import itertools
import json
import re
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from gputrees.bench.measure import Run
from gputrees.bench.study import Report
from gputrees.text import counted, printable


class Section(NamedTuple):
    title: str
    text: str
    rows: list[list[str]]  # the first is the header
    runs: list[Run] | None = None


def by_case(runs: list[Run]) -> Iterator[tuple[str, list[Run]]]:
    cases = list(dict.fromkeys(run["case"] for run in runs))
    ordered = sorted(runs, key=lambda run: cases.index(run["case"]))
    return ((case, list(own)) for case, own in itertools.groupby(ordered, lambda run: run["case"]))


def speedup_of(run: Run, runs: list[Run]) -> float | None:
    """The fastest peer's time to fit, over that of one of our backends."""
    peers = [own["fit_seconds"] for own in runs if not own["is_ours"] and "skipped" not in own]
    return (
        min(peers) / run["fit_seconds"]
        if peers and run["is_ours"] and "skipped" not in run
        else None
    )


def summary(report: Report) -> list[str]:
    leads: dict[str, list[float]] = {}
    for _, runs in by_case(report["results"]):
        for run in runs:
            if lead := speedup_of(run, runs):
                leads.setdefault(run["contender"], []).append(lead)
    machine = report["machine"]
    return [
        *(
            f"{name} fits {statistics.geometric_mean(own):.1f}x as fast as the fastest peer, as "
            f"the geometric mean of {counted(len(own), 'case')}; the least is {min(own):.1f}x."
            for name, own in leads.items()
        ),
        f"{machine['cpu'] or 'CPU'}, {counted(report['protocol']['threads'], 'thread')}, "
        f"{machine['system']}. GPUs: {'; '.join(machine['gpus']) or 'none'}.",
        ", ".join(map(" ".join, machine["versions"].items())) + ".",
        "Times are medians over seeds, with the least and the greatest in brackets. They include "
        "binning but not compilation. Memory is the most that a fit adds on the host.",
    ]


def sections(report: Report) -> Iterator[Section]:
    for case, runs in by_case(report["results"]):
        timed = [run for run in runs if "skipped" not in run]
        metric = timed[0]["metric"] if timed else "score"
        header = ["Contender", "Fit, s", "Lead", "Predict, s", f"Held-out {metric}", "Peak, MB"]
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
            [["Case", "Contender", "Size", "Fit, s"], *rows],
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
    lead, peak = speedup_of(run, runs), run["peak_bytes"]
    fit, predict = (
        f"{statistics.median(own):.3g}" + f" ({min(own):.3g} to {max(own):.3g})" * (len(own) > 1)
        for own in (run["fits"], run["predictions"])
    )
    return [
        run["contender"],
        fit,
        f"{lead:.1f}x" if lead else "",
        predict,
        f"{run['score']:.5g}",
        "" if peak is None else f"{peak / 1e6:.0f}",
    ]


def markdown_table(rows: list[list[str]]) -> str:
    header, *body = (f"| {' | '.join(map(_as_text, row))} |" for row in rows)
    return "\n".join([header, "|---" + "|--:" * (len(rows[0]) - 1) + "|", *body])


def _as_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~]", r"\\\g<0>", printable(text))


def to_markdown(report: Report) -> str:
    blocks = ["# gputrees benchmark", *map(_as_text, summary(report))]
    for title, text, rows, _ in sections(report):
        blocks += [f"## {_as_text(title)}", text, markdown_table(rows)]
    return "\n\n".join(blocks) + "\n"


def to_json(report: Report) -> str:
    return json.dumps(report, indent=1)
