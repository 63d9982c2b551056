"""The manual's examples run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/tables.md",
        "docs/trees.md",
        "docs/boosting.md",
        pytest.param("docs/gpu.md", marks=pytest.mark.gpu),
    ],
)
def test_the_examples_of_a_page(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), {})
