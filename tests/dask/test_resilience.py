"""A fit outlasts lost workers, a cluster that shrinks and one that closes when idle."""

import itertools
import os
import signal
import time

import pytest
from sklearn.base import clone

import gputrees
from tests.support.assertions import assert_same_model
from tests.support.datasets import noisy_table

distributed, da = map(pytest.importorskip, ("distributed", "dask.array"))

import gputrees.dask  # noqa: E402
from gputrees.dask.shards import Shards  # noqa: E402
from tests.dask.clusters import lose_worker, threaded_client  # noqa: E402

X, Y = noisy_table(1200, 5, 0)
BOOSTER = gputrees.HistGradientBoostingRegressor(
    max_iter=4, max_depth=2, subsample=0.8, early_stopping=True, random_state=0
)


def assert_cluster_agrees(client, estimator, y=Y):
    fitted = gputrees.dask.fit(clone(estimator), da.from_array(X, (150, 5)), y, client=client)
    assert_same_model(fitted, clone(estimator).fit(X, y))


def before_requests(monkeypatch, action, method, occasions):
    """Run `action` on the shards before some of the requests that end in `method`."""
    ask, counter, done = Shards.ask, itertools.count(), []

    def act_and_ask(shards, calls):
        if calls[-1][0] == method and next(counter) in occasions:
            done.append(action(shards))
        return ask(shards, calls)

    monkeypatch.setattr(Shards, "ask", act_and_ask)
    return done


@pytest.mark.parametrize(
    ("estimator", "y", "method"),
    [
        (BOOSTER, Y, "split_nodes"),
        (BOOSTER, Y, "losses"),
        (
            gputrees.GradientBoostingClassifier(n_estimators=4, random_state=0),
            Y > 0,
            "sum_derivatives",
        ),
        (
            gputrees.HistGradientBoostingClassifier(
                max_iter=3, max_depth=2, multi_strategy="multi_output_tree", random_state=0
            ),
            X.argmax(axis=1),
            "sum_leaves",
        ),
    ],
)
def test_boosting_carries_on_after_lost_workers(estimator, y, method, monkeypatch):
    with threaded_client(3) as client:
        lost = before_requests(
            monkeypatch, lambda shards: lose_worker(client, min(shards._addresses)), method, (2, 4)
        )
        assert_cluster_agrees(client, estimator, y)
    assert len(lost) == 2


def test_boosting_gives_up_if_workers_are_always_lost(monkeypatch):
    def fail(shards):
        raise ConnectionError("A worker was lost")

    before_requests(monkeypatch, fail, "split_nodes", range(100))
    with threaded_client(1) as client, pytest.raises(ConnectionError, match="lost 4 times"):
        assert_cluster_agrees(client, BOOSTER)


def test_a_boosting_cluster_is_never_idle_and_spares_no_worker(monkeypatch):
    def wait_until(condition):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def check(shards):
        workers = [scheduler.workers[address] for address in shards._addresses]
        wait_until(lambda: all(worker.long_running for worker in workers))
        spare = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.workers_to_close(n=2))
        assert not shards._addresses & set(spare)
        assert not any(scheduler.check_idle() for _ in range(3))

    with threaded_client(2) as client:
        scheduler = client.cluster.scheduler
        checked = before_requests(monkeypatch, check, "split_nodes", [1])
        assert_cluster_agrees(client, BOOSTER)
        assert checked
        workers = client.cluster.workers.values()
        wait_until(lambda: not any(worker.state.tasks for worker in workers))


def test_a_killed_process_changes_no_model(client, monkeypatch):
    def kill_a_worker(*_):
        processes = client.run(os.getpid, on_error="ignore")
        os.kill(processes[min(processes)], getattr(signal, "SIGKILL", signal.SIGTERM))

    killed = before_requests(monkeypatch, kill_a_worker, "split_nodes", [3])
    assert_cluster_agrees(client, BOOSTER)
    assert killed.pop() is None

    client.wait_for_workers(2)
    monkeypatch.setattr(
        "tqdm.auto.tqdm.update", lambda bar, n=1: killed or killed.append(kill_a_worker())
    )
    assert_cluster_agrees(client, gputrees.RandomForestRegressor(40, random_state=0, verbose=1))
    assert killed
    client.wait_for_workers(2)  # for later tests
