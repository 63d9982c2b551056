"""The runs of one report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gputrees.bench.cases import Case, first_rows
from gputrees.bench.contenders import Library
from gputrees.bench.machine import describe_machine
from gputrees.bench.measure import Run, TimingConfig, measure
from gputrees.bench.startup import time_startup

Report = dict[str, Any]

SECTIONS = ("times", "scaling", "startup")
_SHARES = (1 / 16, 1 / 4)


def new_report(protocol: TimingConfig) -> Report:
    limits = {
        name: None if own == float("inf") else own for name, own in protocol._asdict().items()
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
    contenders: Sequence[Library],
    protocol: TimingConfig,
    sections: Sequence[str],
    note: Callable[[str], None],
) -> Report:
    """Scaling is of the first two cases, for our backends and the fastest peer."""
    report = new_report(protocol)
    for case in cases if {"times", "scaling"} & set(sections) else ():
        for contender in (own for own in contenders if own.enters(case)):
            note(f"{case.name}: {contender.name}")
            report["results"].append(measure(case, contender, protocol))
    for case in cases[:2] if "scaling" in sections else ():
        timed = [
            run for run in report["results"] if run["case"] == case.name and "skipped" not in run
        ]
        peers = sorted(
            (run for run in timed if not run["is_ours"]), key=lambda run: run["fit_seconds"]
        )
        for run in [own for own in timed if own["is_ours"]] + peers[:1]:
            note(f"{case.name}: scaling of {run['contender']}")
            contender = next(own for own in contenders if own.name == run["contender"])
            report["scaling"] += _scaling(
                case, contender, protocol._replace(trees=run["trees"]), run
            )
    for contender in (
        own for own in contenders if own.is_ours and "startup" in sections and not own.absence()
    ):
        for estimator in ("RandomForestClassifier", "HistGradientBoostingClassifier"):
            note(f"first run of {estimator}: {contender.name}")
            times = time_startup(estimator, contender.device or "cpu")
            report["startup"].append({"estimator": estimator, "contender": contender.name} | times)
    return report


def _scaling(case: Case, contender: Library, protocol: TimingConfig, whole: Run) -> Iterator[Run]:
    quick = protocol._replace(seconds=protocol.seconds / 4, least_fits=1)
    counts = {max(int(protocol.trees * share), 1) for share in _SHARES}
    threads = {1, max(protocol.threads // 4, 1), max(protocol.threads // 2, 1)} - {protocol.threads}
    variants = {
        "rows": [
            (case._replace(load=partial(first_rows, case.load, share)), quick) for share in _SHARES
        ],
        "trees": [
            (case._replace(rounds=case.rounds and n), quick._replace(trees=n))
            for n in sorted(counts)
        ],
        "threads": [(case, quick._replace(threads=n)) for n in sorted(threads)],
    }
    for axis, settings in variants.items():
        for run in [*(measure(own, contender, limits) for own, limits in settings), whole]:
            if "skipped" not in run:
                yield {"axis": axis} | {
                    name: run[name] for name in ("case", "contender", axis, "fit_seconds")
                }
