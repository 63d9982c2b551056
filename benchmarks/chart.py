"""The README's chart: our lead in each case of some results of `python -m benchmarks`."""

import argparse
import json
import statistics
from pathlib import Path

from matplotlib.figure import Figure

from gputrees.bench.report import by_case, speedup_of


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", nargs="+", help="TITLE=FILE.json")
    parser.add_argument("--output", type=Path, default=Path("docs/images/leads.png"))
    options = parser.parse_args()
    figure = Figure((4.5 * len(options.results), 3), layout="constrained")
    panels = figure.subplots(1, len(options.results), squeeze=False)[0]
    for ax, named in zip(panels, options.results, strict=True):
        title, _, path = named.partition("=")
        cases = [runs for _, runs in by_case(json.loads(Path(path).read_text())["results"])]
        leads = [speedup_of(runs[0], runs) for runs in cases]
        ax.semilogx([runs[0]["rows"] for runs in cases], leads, "o", alpha=0.7)
        ax.axhline(1, color="0.5", linewidth=1)
        ax.set_title(f"{title}: {statistics.geometric_mean(leads):.1f}x")
        ax.set(xlabel="Training rows", ylim=(0, None))
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Speed of fit over the fastest peer's")
    figure.savefig(options.output)


if __name__ == "__main__":
    main()
