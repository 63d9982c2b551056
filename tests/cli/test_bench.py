"""`gputrees bench`, and what its report says of absent and unequal libraries."""

import json
import re

import numpy as np
import pytest

from gputrees.bench import page, report
from gputrees.bench.cases import Case, generate
from gputrees.bench.libraries import LIBRARIES, Library
from gputrees.bench.measure import TimingConfig, measure
from gputrees.bench.study import new_report
from tests.support.datasets import messy_frame

commands = pytest.importorskip("gputrees.cli.commands")


def test_a_users_table_gives_three_reports(tmp_path, capsys):
    frame, y = messy_frame(200)
    frame.assign(y=y > 4).to_csv(data := tmp_path / "<b>sales|2.csv", index=False)
    options = "--target y --trees 3 --seconds 0 --section times --contender gputrees-cpu"
    arguments = ["bench", str(data), "-o", str(tmp_path), *options.split()]
    assert commands.run([*arguments, "--contender", "lightgbm"]) == 0
    runs = json.loads((tmp_path / "benchmark.json").read_text())["results"]
    assert [run["contender"] for run in runs] == ["gputrees-cpu", "gputrees-cpu", "lightgbm"]
    assert all(len(run["fits"]) >= 3 and run["rows"] == 160 for run in runs)
    assert runs[0]["score"] > 0.6
    markdown, html = ((tmp_path / f"benchmark.{kind}").read_text() for kind in ("md", "html"))
    assert markdown.strip() == capsys.readouterr().out.strip()
    assert r"\<b\>sales\|2" in markdown
    assert "&lt;b&gt;sales|2" in html
    assert {source[:5] for source in re.findall(r'(?:src|href)="(.*?)"', html)} == {"data:"}


@pytest.mark.parametrize(("digest", "verdict"), [("a", "are identical"), ("b", "DIFFER")])
def test_the_report_compares_the_backends_and_names_who_is_absent(digest, verdict):
    figures = {"fits": [1, 2], "fit_seconds": 1.5, "predictions": [1], "peak_bytes": None}
    run = figures | {"case": "c", "is_ours": True, "rows": 9, "features": 2, "trees": 1}
    run |= {"metric": "accuracy", "score": 1}
    results = new_report(config := TimingConfig(1))
    results["results"] = [
        run | {"contender": "gputrees-cpu", "digest": "a"},
        run | {"contender": "gputrees-cuda", "digest": digest},
        measure(Case("c", None), Library("other", "no_such_library", None), config),
    ]
    for text in (report.to_markdown(results), page.to_html(results)):
        assert verdict in text
        assert "not installed" in text


def test_a_peer_that_would_run_other_code_is_not_timed():
    data, onedal = generate(50, 10, 2), LIBRARIES["onedal"]
    assert onedal.objection(data, Case("c", None)) is None
    data.X[0, 0] = np.nan
    assert "falls back" in onedal.objection(data, Case("c", None))
