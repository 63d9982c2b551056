"""The files and functions that docs/architecture.md names exist."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = " ".join((ROOT / "docs/architecture.md").read_text("utf-8").split())
FOLDERS = (ROOT / "gputrees", ROOT / "gputrees/kernels", ROOT)


def find(path):
    return next((folder / path for folder in FOLDERS if (folder / path).exists()), None)


def test_every_path_exists():
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert paths
    assert [path for path in paths if not find(path)] == []


def test_every_function_is_in_its_file():
    places = re.findall(r"`(\w+)` in `([\w/]+\.py)`", PAGE)
    assert places
    for name, path in places:
        assert re.search(rf"^(def|class) {name}\b", find(path).read_text("utf-8"), re.MULTILINE)
