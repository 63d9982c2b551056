"""The runs of one report."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gputrees.bench.cases import Case, first_rows
from gputrees.bench.libraries import Library
from gputrees.bench.machine import describe_machine
from gputrees.bench.measure import Run, TimingConfig, measure
from gputrees.bench.startup import time_startup

Report = dict[str, Any]

SECTIONS = ("times", "scaling", "startup")
_STARTED_ESTIMATORS = ("RandomForestClassifier", "HistGradientBoostingClassifier")
_FRACTIONS = (1 / 16, 1 / 4)


def new_report(config: TimingConfig) -> Report:
    """A report with the machine and the settings, and no results yet."""
    limits = {
        name: None if value == float("inf") else value for name, value in config._asdict().items()
    }
    return {
        "machine": describe_machine(),
        "protocol": limits,
        "results": [],
        "scaling": [],
        "startup": [],
    }


def run_study(
    cases: Sequence[Case],
    libraries: Sequence[Library],
    config: TimingConfig,
    sections: Sequence[str],
    note: Callable[[str], None],
) -> Report:
    """Scaling is of the first two cases, for our backends and the fastest peer."""
    report = new_report(config)
    if "times" in sections or "scaling" in sections:
        for case, library in itertools.product(cases, libraries):
            if library.enters(case):
                note(f"{case.name}: {library.name}")
                report["results"].append(measure(case, library, config))
    if "scaling" in sections:
        by_name = {library.name: library for library in libraries}
        for case in cases[:2]:
            for run in _ours_and_fastest_peer(report["results"], case):
                library = by_name[run["contender"]]
                note(f"{case.name}: scaling of {library.name}")
                report["scaling"] += _scaling(
                    case, library, config._replace(trees=run["trees"]), run
                )
    if "startup" in sections:
        backends = [library for library in libraries if library.is_ours and not library.absence()]
        for library, estimator in itertools.product(backends, _STARTED_ESTIMATORS):
            note(f"first run of {estimator}: {library.name}")
            times = time_startup(estimator, library.device or "cpu")
            report["startup"].append({"estimator": estimator, "contender": library.name} | times)
    return report


def _ours_and_fastest_peer(runs: list[Run], case: Case) -> list[Run]:
    timed = [run for run in runs if run["case"] == case.name and "skipped" not in run]
    peers = sorted((run for run in timed if not run["is_ours"]), key=lambda run: run["fit_seconds"])
    return [run for run in timed if run["is_ours"]] + peers[:1]


def _scaling(case: Case, library: Library, config: TimingConfig, whole: Run) -> Iterator[Run]:
    quick = config._replace(seconds=config.seconds / 4, min_fits=1)
    counts = {max(int(config.trees * fraction), 1) for fraction in _FRACTIONS}
    threads = {1, max(config.threads // 4, 1), max(config.threads // 2, 1)} - {config.threads}
    variants = {
        "rows": [
            (case._replace(load=partial(first_rows, case.load, fraction)), quick)
            for fraction in _FRACTIONS
        ],
        "trees": [
            (case._replace(rounds=case.rounds and n), quick._replace(trees=n))
            for n in sorted(counts)
        ],
        "threads": [(case, quick._replace(threads=n)) for n in sorted(threads)],
    }
    for axis, settings in variants.items():
        for run in [*(measure(varied, library, limits) for varied, limits in settings), whole]:
            if "skipped" not in run:
                yield {"axis": axis} | {
                    name: run[name] for name in ("case", "contender", axis, "fit_seconds")
                }
