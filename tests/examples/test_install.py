"""Installed with no extras, under each `--python`. These download the dependencies."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[0]
WITHOUT_EXTRAS = """
import importlib, importlib.resources
from sklearn.datasets import load_digits
import gputrees
X, y = load_digits(return_X_y=True)
forest = gputrees.RandomForestClassifier(oob_score=True).fit(X, y)
assert importlib.resources.files("gputrees").joinpath("py.typed").is_file()
forest.save("model")
assert gputrees.load("model").score(X, y) == forest.score(X, y)
for extra, call in [
    ("plot", lambda: gputrees.plot.tree(forest, tree=0)),
    ("export", lambda: gputrees.export.to_onnx(forest)),
    ("export", lambda: gputrees.export.to_treelite(forest)),
    ("export", lambda: gputrees.import_model(gputrees.export.to_sklearn(forest))),
    ("dask", lambda: importlib.import_module("gputrees.dask")),
    ("cuda13", lambda: forest.set_params(device="cuda").fit(X, y)),
]:
    try:
        call()
    except (ImportError, RuntimeError) as error:
        assert extra in str(error), error
    else:
        raise AssertionError(extra)
"""


def pytest_generate_tests(metafunc):
    metafunc.parametrize("python", metafunc.config.getoption("--python"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_first_example_runs_and_missing_extras_are_named(python, source, tmp_path):
    def run(*command, check=True):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    requirement, scripts = f"git+{ROOT.as_uri()}", tmp_path / "env/bin"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        [requirement] = tmp_path.glob("gputrees-*.whl")
    run(python, "-m", "venv", "env")
    run(scripts / "pip", "install", "--no-compile", requirement)
    run(scripts / "python", "-I", "-c", WITHOUT_EXTRAS)
    result = run(scripts / "gputrees", "info", check=False)
    assert result.returncode == 1
    assert re.fullmatch(r"error: .*gputrees\[cli\].*\n", result.stderr)
    run(scripts / "pip", "install", "--no-compile", "pandas")  # as the README says to
    assert "Rules that imitate it" in run(scripts / "python", "-I", "-c", EXAMPLE).stdout
