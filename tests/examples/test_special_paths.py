"""The benchmark of the special paths follows the library's names."""

import pytest

pytest.importorskip("pandas")
pytest.importorskip("polars")

from benchmarks.special_paths.__main__ import PATHS
from benchmarks.special_paths.measure import switched_off


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.name)
def test_each_path_has_a_switch(path):
    assert path.off
    with switched_off(path):  # raises if a name is gone
        pass
