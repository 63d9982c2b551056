import contextlib
import gc
import math
import os
import signal
from pathlib import Path

import pytest

from gputrees.kernels.cuda import probe
from gputrees.kernels.jit import tiers

os.environ.setdefault(tiers.SETTING, "auto")  # importing `benchmarks` would choose "always"
_BUDGET_OF_CHILD_PROCESSES = tiers.budget.files[-1]


def pytest_configure():
    gc.set_threshold(100_000)  # the default collects every 700 objects, and libraries make millions


def pytest_collection_finish():
    gc.freeze()  # no collection need visit the imported modules again


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(3600))


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("needs --slow")
    if item.get_closest_marker("gpu") and (problem := probe.find_problem(None)):
        if item.config.getoption("--require-gpu"):
            pytest.fail(problem)
        pytest.skip(problem)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--slow", action="store_true", help="also run the slow and large tests")
    parser.addoption("--python", action="append", default=[], help="one to install under")
    parser.addoption("--data", type=Path, help="the folder of public tables that benchmarks take")
    parser.addoption("--rows", type=int, help="the most of a public table to fit on a GPU")


@pytest.fixture(autouse=True)
def renewed_budget():
    """Only the test that uses up the time for quick kernels optimizes those that it calls."""
    if tiers.budget.is_spent or tiers.budget.files:
        tiers.budget = tiers.Budget([])
    tiers.budget.in_use.clear()
    with contextlib.suppress(OSError):
        _BUDGET_OF_CHILD_PROCESSES.unlink()


@pytest.fixture(autouse=True)
def small_tables_on_gpu(request, monkeypatch):
    """A test's table is often so small that the host would predict it."""
    if request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("gputrees.estimators.base._FEW_ROWS", 4)


@pytest.fixture
def optimized(monkeypatch):
    """For the first tests of the commonest kernels. Later tests then find those optimized."""
    monkeypatch.setenv(tiers.SETTING, "always")


@pytest.fixture
def no_change_of_tier(renewed_budget, monkeypatch):
    """For a test that would count the compiler's memory, or optimize what no other test needs."""
    monkeypatch.setattr(tiers.budget, "spend", lambda seconds: None)
    monkeypatch.setattr(tiers, "_LARGE_ARRAY_BYTES", math.inf)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def data_folder(request):
    return request.config.getoption("--data") or pytest.skip("needs --data")


@pytest.fixture
def always_converted(monkeypatch):
    """The CPU tests the tops of the trees on any batch, however small: up to 255 splits of each."""
    for cost in ("_TEST", "_BINNING_VALUE", "_STARTING_BLOCKS", "_LISTING_SPLIT", "_LISTING_MODEL"):
        monkeypatch.setattr(f"gputrees.kernels.cpu.predict.conversion.{cost}", 0)
    monkeypatch.setattr("gputrees.kernels.cpu.predict.conversion._TRANSPOSING_VALUE", math.inf)
    monkeypatch.setattr("gputrees.kernels.cpu.predict.conversion.is_optimizing", lambda: True)


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """An empty one, for the kernels that the test defines."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def quick_collections():
    """`gc.collect` visits only the test's own objects, not the millions that compiling leaves."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(params=["pandas.DataFrame", "polars.DataFrame", "pyarrow.table"])
def frame_of(request):
    library, constructor = request.param.split(".")
    return getattr(pytest.importorskip(library), constructor)


@pytest.fixture
def hears_ctrl_c():
    """A background job starts with the signal ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
