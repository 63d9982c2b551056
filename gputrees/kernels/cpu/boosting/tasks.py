"""Many rounds in one call, without Python between them.

The work is a list of *tasks*. A round has one for each of its trees, and before those it may have
some that bring the log-sum-exp and the loss up to date. The leader of each group of threads takes
the next task, waits for those that it depends on, and divides its steps among the group's threads.
"""

from typing import NamedTuple

import numpy as np

from gputrees.kernels.cpu.boosting.barrier import (
    NO_STEP,
    atomic_add,
    atomic_load,
    claim,
    finish,
    new_counters,
    wait_for_step,
    wait_until,
)
from gputrees.kernels.cpu.boosting.leaf_wise import grow_leaf_wise
from gputrees.kernels.cpu.boosting.steps import gradient_bounds_of, run_part, run_step
from gputrees.kernels.cpu.boosting.workspace import SCORE_ROWS, RoundContext
from gputrees.kernels.cpu.simd import vector
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import START, STOP, Int64Array
from gputrees.kernels.layout.boosting import BOOSTING_NODE, GRADIENT, HESSIAN, GrowingTree
from gputrees.kernels.layout.level_wise import FinishedTrees

LEADER = 0  # the part of the thread that leads a group

_TAKEN, _DONE, _STORED_NODES = range(3)
_FIRST_SPARE_BYTES = 1 << 20


class Tasks(NamedTuple):
    """What all the groups share during some rounds."""

    counters: Int64Array  # [_TAKEN, _DONE or _STORED_NODES, word]
    n_tasks: int
    n_scoring: int  # of a round's tasks
    first_round: int
    reserved_nodes: int  # the most that the trees in progress can still store
    finished: FinishedTrees


def new_tasks(
    rounds: range, n_trees: int, groups: list[RoundContext], n_scoring: int, sums_losses: bool
) -> Tasks:
    """List the tasks of rounds of `n_trees`. The loss after the last takes tasks of its own."""
    tree, n_all_trees = groups[0].tree, len(rounds) * n_trees
    reserved = len(groups) * tree.nodes.size
    spare = _FIRST_SPARE_BYTES // (BOOSTING_NODE.itemsize + tree.category_bitsets[0].nbytes)
    finished = FinishedTrees(
        np.empty((n_all_trees, 2), np.int64),
        np.empty((n_all_trees, 2)),
        np.empty(reserved + spare, BOOSTING_NODE),
        np.empty((reserved + spare, tree.category_bitsets.shape[1]), np.int64),
    )
    n_scorings = len(rounds) + 1 if sums_losses else len(rounds)
    n_tasks = n_all_trees + n_scorings * n_scoring
    return Tasks(new_counters(3), n_tasks, n_scoring, rounds.start, reserved, finished)


def are_all_taken(tasks: Tasks) -> bool:
    """Whether every task was taken. If not, the leaders returned for lack of room."""
    return bool(tasks.counters[_TAKEN, 0] >= tasks.n_tasks)


def with_more_room(tasks: Tasks) -> Tasks:
    """The same tasks, with room for twice as many finished nodes."""
    old, n_stored = tasks.finished, tasks.counters[_STORED_NODES, 0]
    nodes = np.empty(2 * len(old.nodes), BOOSTING_NODE)
    bitsets = np.empty((len(nodes), old.category_bitsets.shape[1]), np.int64)
    nodes[:n_stored].view(np.uint8)[:] = old.nodes[:n_stored].view(np.uint8)
    bitsets[:n_stored] = old.category_bitsets[:n_stored]
    return tasks._replace(finished=old._replace(nodes=nodes, category_bitsets=bitsets))


@cpu_kernel
def run_thread(context: RoundContext, part: int, tasks: Tasks) -> None:
    """As LEADER, do tasks while there are any and there is room; otherwise, be a worker.

    Both roles have this one entry point so that the steps are compiled once.
    """
    if part != LEADER:
        _work(context, part)
        return
    most_stored = tasks.finished.nodes.size - tasks.reserved_nodes
    while atomic_load(tasks.counters[_STORED_NODES]) <= most_stored:
        task = atomic_add(tasks.counters[_TAKEN], 1)
        if task >= tasks.n_tasks:
            break
        _run_task(context, tasks, task)
        atomic_add(tasks.counters[_DONE], 1)


@inline_function
def _work(context: RoundContext, part: int) -> None:
    barrier = context.workspace.barrier
    step = wait_for_step(barrier, 0)
    while step != NO_STEP:
        if claim(barrier, part, step):
            run_part(context, part)
            finish(barrier, part, step)
        step = wait_for_step(barrier, step)


@inline_function
def _run_task(context: RoundContext, tasks: Tasks, task: int) -> None:
    n_trees, command = context.boost.newton.n_trees, context.workspace.command[0]
    n_earlier_rounds = task // (tasks.n_scoring + n_trees)
    in_round = task - n_earlier_rounds * (tasks.n_scoring + n_trees)
    column = in_round - tasks.n_scoring
    wait_until(tasks.counters[_DONE], task - (in_round if column < 0 else column))
    if column < 0:
        command.scored_round = n_earlier_rounds - 1
        command.scoring_task, command.n_scoring = in_round, tasks.n_scoring
        run_step(context, SCORE_ROWS, True)
    else:
        index = n_earlier_rounds * n_trees + column
        n_nodes = grow_leaf_wise(context, tasks.first_round * n_trees + index)
        bounds = tasks.finished.gradient_bounds
        bounds[index, GRADIENT], bounds[index, HESSIAN] = gradient_bounds_of(context)
        _store(context.tree, n_nodes, tasks, index)


@inline_function
def _store(tree: GrowingTree, n_nodes: int, tasks: Tasks, index: int) -> None:
    finished, start = tasks.finished, atomic_add(tasks.counters[_STORED_NODES], n_nodes)
    stop = start + n_nodes
    finished.node_ranges[index, START], finished.node_ranges[index, STOP] = start, stop
    vector.copy(finished.nodes[start:stop], tree.nodes[:n_nodes])
    vector.copy(finished.category_bitsets[start:stop], tree.category_bitsets[:n_nodes])
