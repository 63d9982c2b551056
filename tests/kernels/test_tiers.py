"""Small jobs run quickly compiled kernels, any more work optimizes them, and no bit changes."""

from unittest import mock

import numba
import numpy as np
import pytest
from sklearn.base import clone

from gputrees.kernels.cpu.boosting import builder
from gputrees.kernels.cpu.forest import grow
from gputrees.kernels.jit import notice, tiers
from gputrees.kernels.jit.decorators import cpu_kernel
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table
from tests.support.estimators import classifier, regressor

SMALL = np.ones(3)


def first(values):
    return values[0]


def last(values):
    return values[-1]


@pytest.fixture
def budget(cache_folder, monkeypatch):
    """A new one, for the kernels that the test defines."""
    monkeypatch.delenv(tiers.SETTING)
    monkeypatch.setattr(tiers, "budget", tiers.Budget([cache_folder]))
    return tiers.budget


def tier_of(kernel):
    return "optimized" if kernel.signatures else "quick" if kernel.tiers.quick.signatures else None


def test_a_small_job_is_not_optimized_and_its_compilation_is_not_counted(budget, monkeypatch):
    clock = mock.Mock(thread_time=lambda: 60 * len(kernel.tiers.quick.signatures))
    monkeypatch.setattr(tiers, "time", clock)
    for is_loaded in (False, True):
        kernel = cpu_kernel(first)
        assert kernel(SMALL) == kernel(SMALL) == 1
        assert tier_of(kernel) == "quick"
        assert bool(kernel.tiers.quick.stats.cache_hits) == is_loaded


def test_many_small_jobs_optimize_all_the_kernels_in_use(budget, monkeypatch):
    monkeypatch.setattr(tiers, "_BUDGET_SECONDS", 0.05)
    often, once = cpu_kernel(first), cpu_kernel(last)
    once(SMALL)
    while not often.signatures:
        assert often(SMALL) == 1
    assert tier_of(once) == "optimized"


def test_short_programs_add_up(cache_folder):
    for _ in range(3):
        of_program = tiers.Budget([cache_folder])
        assert not of_program.is_spent
        of_program.spend(0.4 * tiers._BUDGET_SECONDS)
    assert tiers.Budget([cache_folder]).is_spent


def test_a_large_array_is_never_given_to_a_quick_kernel(budget):
    kernel = cpu_kernel(first)
    assert kernel((1.0, (SMALL, np.empty(1 << 22)))) == 1
    assert (tier_of(kernel), kernel.tiers.quick.signatures) == ("optimized", [])


def test_an_optimized_kernel_on_disk_is_preferred(budget, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv(tiers.SETTING, "always")
        cpu_kernel(first)(SMALL)
    assert tiers.is_optimizing()
    monkeypatch.setattr(tiers, "budget", tiers.Budget([]))
    kernel = cpu_kernel(first)
    assert kernel(SMALL) == 1
    assert kernel.stats.cache_hits
    assert not kernel.tiers.quick.signatures


def test_an_unknown_setting_is_refused(budget, monkeypatch):
    monkeypatch.setenv(tiers.SETTING, "1")
    with pytest.raises(ValueError, match="'auto' or 'always'"):
        cpu_kernel(first)(SMALL)


@pytest.mark.parametrize("n_classes", [0, 2, 5, 80])
@pytest.mark.parametrize(
    ("kind", "module", "name"),
    [
        ("RandomForest", grow, "grow_subtrees"),
        ("ExtraTrees", grow, "grow_subtrees"),
        ("HistGradientBoosting", builder, "run_thread"),
    ],
    ids=["forest", "extra trees", "booster"],
)
def test_both_tiers_grow_the_same_trees(kind, module, name, n_classes):
    X, y = noisy_table(1000, 5, n_classes, n_values=100, missing=0.1)
    weights = np.random.default_rng(n_classes).random(len(y))
    model = (classifier if n_classes else regressor)(kind, categorical_features=[1], device="cpu")
    kernel, models = getattr(module, name), []
    for tier in (kernel, kernel.tiers.quick):

        def run(*arguments, tier=tier):
            return tier.compile(tuple(map(numba.typeof, arguments)))(*arguments)

        with mock.patch.object(module, name, side_effect=run) as patched:
            models.append(clone(model).fit(X, y, weights))
        assert patched.called
    assert_same_model(*models)


@pytest.mark.parametrize(("is_interactive", "n_lines"), [(True, 2), (False, 1)])
def test_each_long_wait_is_announced_but_only_once_in_a_log(
    is_interactive, n_lines, monkeypatch, caplog
):
    clock = mock.Mock(monotonic=lambda: now)
    monkeypatch.setattr(notice, "time", clock)
    monkeypatch.setattr(notice, "_is_interactive", lambda: is_interactive)
    now, teller = 0, notice.Notice()
    for n_kernels, n_expected in [(1, 0), (9, 1), (1, 1), (9, n_lines)]:
        for _ in range(n_kernels):
            teller.start()
            now += 1
            teller.check()
            teller.end()
        assert caplog.text.count("is compiling") == n_expected
        now += 60


def test_the_compiler_gives_the_notice(budget, monkeypatch, caplog):
    monkeypatch.setattr(notice, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr("gputrees.kernels.jit.decorators._notice", notice.Notice())
    cpu_kernel(first)(SMALL)
    assert "gputrees compile" in caplog.text
