"""The sizes of the caches come from the system, and from defaults where it does not tell."""

import pytest

from gputrees.kernels.cpu import processor
from gputrees.kernels.cpu.processor import CacheSizes

LEVEL_1 = [("Data", 1, "48K"), ("Instruction", 1, "64K")]


@pytest.mark.parametrize(
    ("caches", "expected"),
    [
        ([*LEVEL_1, ("Unified", 2, "1280K"), ("Unified", 3, "24M")], (1280, 24 << 10)),
        ([*LEVEL_1, ("Unified", 2, "2048K"), ("Unified", 3, "0K")], (2048, 2048)),
        ([*LEVEL_1, ("Unified", 2, "")], [size >> 10 for size in CacheSizes()]),
        ([], [size >> 10 for size in CacheSizes()]),
    ],
)
def test_cache_sizes_as_linux_gives_them(caches, expected, tmp_path, monkeypatch):
    for number, cache in enumerate(caches):
        (folder := tmp_path / f"index{number}").mkdir()
        for name, value in zip(("type", "level", "size"), cache, strict=True):
            (folder / name).write_text(f"{value}\n")
    monkeypatch.setattr(processor, "_LINUX_CACHES", tmp_path)
    monkeypatch.setattr("sys.platform", "linux")
    assert processor.cache_sizes.__wrapped__() == tuple(size << 10 for size in expected)
