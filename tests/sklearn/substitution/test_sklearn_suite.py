"""scikit-learn's own installed tests, run on our classes in another process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn

from tests.sklearn.substitution.reasons import DIFFERENT

TREES = [
    "tree/tests/test_tree.py",
    "tree/tests/test_monotonic_tree.py",
    "ensemble/tests/test_forest.py",
]
BOOSTING = ["ensemble/_hist_gradient_boosting/tests/test_gradient_boosting.py"]


@pytest.mark.skipif(
    not sklearn.__version__.startswith(("1.9.", "1.10.")),
    reason="the reasons are listed for scikit-learn 1.9 and 1.10",
)
def test_scikit_learns_tests_pass_or_have_a_reason(tmp_path):
    package = Path(sklearn.__file__).parent
    paths = [package / module for module in TREES + BOOSTING]
    options = ["-q", "--tb=line", "--assert=plain", "-p", "no:cacheprovider"]
    options += ["-p", "tests.sklearn.substitution.plugin"]
    options += ["-c", os.devnull]  # not the settings of whichever project holds the environment
    options += [f"--rootdir={package}"]
    options += [f"--confcutdir={package}"]  # its fixtures
    record = tmp_path / "outcomes.json"
    command = [sys.executable, "-m", "pytest", *options, f"--outcomes={record}", *paths]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), (
        run.stdout + run.stderr
    )

    outcomes = json.loads(record.read_text())
    failed = {case.split("::")[1].partition("[")[0] for case, ok in outcomes.items() if not ok}
    assert failed - set(DIFFERENT) == set()
    for modules, least_cases, least_fraction in [(TREES, 800, 0.95), (BOOSTING, 90, 0.9)]:
        passed = [ok for case, ok in outcomes.items() if case.startswith(tuple(modules))]
        print(f"{sum(passed)} of {len(passed)} public cases pass")
        assert len(passed) > least_cases
        assert sum(passed) >= least_fraction * len(passed)
