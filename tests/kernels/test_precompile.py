"""`compile_kernels`, and that its jobs reach the kernels."""

import gc
from functools import partial

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor

import gputrees
from gputrees.kernels.host import logistic
from gputrees.kernels.jit import tiers
from gputrees.precompile import GROUPS, jobs


def small_job():
    logistic.write_class_probabilities(np.zeros((3, 1)), 1.0, np.empty((3, 2)))


def test_other_processes_leave_optimized_kernels_in_the_folder(cache_folder, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_folder))
    monkeypatch.setattr(jobs, "jobs_for", lambda device, groups: [small_job] * 2)
    # Workers that are left over from another test would have another folder.

    get_reusable_executor().shutdown()
    reports = []
    folder = gputrees.compile_kernels(
        device="cpu", n_jobs=2, progress=lambda *counts: reports.append(counts)
    )
    get_reusable_executor().shutdown()
    (file,) = cache_folder.rglob("*.nbc")
    assert str(file.parent) == folder
    assert "quick" not in file.name
    assert reports == [(1, 2), (2, 2)]
    assert tiers.Budget([file.parent]).is_spent


@pytest.mark.parametrize("option", [{"only": "trees"}, {"device": "gpu"}], ids=str)
def test_an_unknown_choice_is_refused(option):
    with pytest.raises(ValueError, match="must be"):
        gputrees.compile_kernels(**option)


def test_no_writable_folder_is_an_error(monkeypatch):
    monkeypatch.setattr("gputrees.precompile.is_writable", lambda folder: False)
    with pytest.raises(OSError, match="NUMBA_CACHE_DIR"):
        gputrees.compile_kernels()


def test_the_command_passes_its_options_on(monkeypatch, capsys):
    commands = pytest.importorskip("gputrees.cli.commands")
    ran = []
    monkeypatch.setattr(jobs, "jobs_for", lambda *chosen: [partial(ran.append, chosen)])
    assert commands.run(["compile", "--only", "boosters", "--device", "cpu", "--jobs", "1"]) == 0
    assert ran == [("cpu", ["boosters"])]
    assert "1 of 1" in capsys.readouterr().err


@pytest.mark.slow
def test_the_jobs_reach_every_kernel_but_those_of_clusters_and_some_small_ones(device):
    tiers.budget.use_up()
    for job in jobs.jobs_for(device, GROUPS):
        job()
    kernels = [each._optimized for each in gc.get_objects() if type(each) is tiers.Tiers]
    unused = {kernel.py_func.__module__ for kernel in kernels if not kernel.signatures}
    left_out = (
        "boosting.shard",
        "host.level_wise",
        "host.impurity",
        "host.tree_passes",
        "host.paths",
    )
    missed = {
        name for name in unused if name.startswith("gputrees") and not name.endswith(left_out)
    }
    assert device == "cuda" or not missed
