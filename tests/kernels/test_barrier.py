"""The barrier at which the threads of a boosted tree meet."""

from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

from gputrees.kernels.cpu.boosting import barrier as barrier_module
from gputrees.kernels.cpu.boosting.barrier import (
    NO_STEP,
    announce,
    claim,
    finish,
    new_barrier,
    wait_for_part,
    wait_for_step,
)

N_PARTS, N_STEPS = 4, 3000


@numba.njit(nogil=True)
def run(barrier, part, command, done, n_steps):
    """Part 0 leads. Each part adds the command to its count; the leader checks them all."""
    step, n_done = 0, 0
    while step < n_steps:
        if part == 0:
            command[0] = step + 1
            step = announce(barrier)
        else:
            step = wait_for_step(barrier, step)
            if step == NO_STEP:
                break
        for other in range(part, len(done) if part == 0 else part + 1):
            if claim(barrier, other, step):
                done[other] += command[0]
                n_done += 1
                finish(barrier, other, step)
        if part == 0:
            for other in range(len(done)):
                wait_for_part(barrier, other, step)
                if done[other] != step * (step + 1) // 2:
                    return -1
    return n_done


def new_state():
    stop = np.zeros(1, np.uint8)
    return new_barrier(N_PARTS, stop), np.zeros(1, np.int64), np.zeros(N_PARTS, np.int64)


@pytest.mark.parametrize("n_workers", [0, 1, N_PARTS - 1])
def test_each_part_of_each_step_is_done_once_however_many_workers_turn_up(n_workers):
    barrier, command, done = new_state()
    run(barrier, 0, command, done, 0)  # compiles
    with ThreadPoolExecutor(N_PARTS) as pool:
        parts = range(1, n_workers + 1)
        workers = [pool.submit(run, barrier, part, command, done, N_STEPS) for part in parts]
        by_leader = run(barrier, 0, command, done, N_STEPS)
        barrier.stop[0] = 1
    assert by_leader >= N_STEPS
    assert by_leader + sum(worker.result() for worker in workers) == N_PARTS * N_STEPS


def test_a_worker_does_its_part_of_a_step_that_nobody_else_takes():
    barrier, command, done = new_state()
    command[0], barrier.announced[0, 0] = 7, 1
    assert run(barrier, 2, command, done, 1) == 1
    assert done.tolist() == [0, 0, 7, 0]
    assert run(barrier, 2, command, done, 1) == 0


def test_an_idle_worker_stays_until_the_barrier_is_stopped(monkeypatch):
    yields, barrier = [], new_state()[0]

    def yield_core():
        yields.append(1)
        barrier.stop[0] = len(yields) == 5000

    monkeypatch.setattr(barrier_module, "atomic_load", lambda array: array[0])
    monkeypatch.setattr(barrier_module, "_yield_core", yield_core)
    assert wait_for_step(barrier, 0) == NO_STEP  # as plain Python
    assert len(yields) == 5000
