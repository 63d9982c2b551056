"""scikit-learn's own installed tests, run on our classes in another process."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import sklearn

from tests.sklearn.substitution.reasons import DIFFERENT, PRIVATE

TREES = [
    "tree/tests/test_tree.py",
    "tree/tests/test_monotonic_tree.py",
    "ensemble/tests/test_forest.py",
]
BOOSTING = ["ensemble/_hist_gradient_boosting/tests/test_gradient_boosting.py"]


@pytest.mark.parametrize(
    ("modules", "least_cases", "least_fraction"),
    [(TREES, 800, 0.95), (BOOSTING, 90, 0.9)],
    ids=["trees", "boosting"],
)
@pytest.mark.skipif(
    not sklearn.__version__.startswith(("1.9.", "1.10.")),
    reason="the reasons are listed for scikit-learn 1.9 and 1.10",
)
def test_scikit_learns_tests_pass_or_have_a_reason(tmp_path, modules, least_cases, least_fraction):
    package = Path(sklearn.__file__).parent
    paths = [package / module for module in modules]
    options = [
        "-q",
        "--tb=line",
        "-p",
        "no:cacheprovider",
        "-p",
        "tests.sklearn.substitution.plugin",
    ]
    options += ["-o", "filterwarnings="]  # our own tests take warnings for errors
    options += [f"--confcutdir={package}"]  # its fixtures
    record = tmp_path / "outcomes.json"
    command = [sys.executable, "-m", "pytest", *options, f"--outcomes={record}", *paths]
    run = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED), (
        run.stdout + run.stderr
    )

    outcomes = [
        (case.split("::")[1].partition("[")[0], passed)
        for case, passed in json.loads(record.read_text()).items()
    ]
    assert {name for name, passed in outcomes if not passed} - {*PRIVATE, *DIFFERENT} == set()
    public = [passed for name, passed in outcomes if name not in PRIVATE]
    print(f"{sum(public)} of {len(public)} public cases pass, of {len(outcomes)} in all")
    assert len(public) > least_cases
    assert sum(public) >= least_fraction * len(public)
