"""The manual's examples run, and its links lead somewhere."""

import importlib.util
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples_of(page):
    """Python, and the lines of shell that call the command. The slow ones have their own tests."""
    command = r"^gputrees ((?!bench|compile)[a-z]+[^\n]*)\n(?=(?:gputrees[^\n]*\n)*```)"
    pattern = rf"```python\n(.*?)```|{command}"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def needs_a_missing_library(code):
    """Of those that only the `peers` extra or a GPU brings."""
    names = re.findall(r"^(?:import|from) (catboost|cudf|cuml)\b", code, re.MULTILINE)
    return not all(map(importlib.util.find_spec, names))


@pytest.fixture
def titanic(request, tmp_path, monkeypatch):
    """In the working folder: the real table under `--data`, or else made-up passengers."""
    monkeypatch.chdir(tmp_path)
    if folder := request.config.getoption("--data"):
        return shutil.copy(request.config.invocation_params.dir / folder / "titanic.csv", ".")
    rng = np.random.default_rng(0)
    counts = {name: rng.integers(1, 4, 300) for name in ("pclass", "sibsp", "parch")}
    frame = pytest.importorskip("pandas").DataFrame(counts)
    frame["sex"], frame["embarked"] = rng.choice(["female", "male"], 300), "S"
    frame["age"], frame["fare"] = rng.integers(80, size=300), rng.gamma(2, 15, 300).round(2)
    frame["survived"] = 1 * (rng.random(300) < 0.2 + 0.5 * (frame.sex == "female"))
    frame["alive"] = np.where(frame.survived, "yes", "no")
    return frame.to_csv("titanic.csv", index=False)


@pytest.mark.usefixtures("titanic")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.gpu] * (page.stem == "gpu"))
        for page in filter(examples_of, PAGES)
    ],
)
def test_the_examples_of_a_page(page):
    names = {"__name__": "__main__"}
    for code, command in examples_of(page):
        if command:
            assert pytest.importorskip("gputrees.cli.commands").run(shlex.split(command)) == 0
        elif not needs_a_missing_library(code):
            exec(code, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings
            ]
