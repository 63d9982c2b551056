"""A forest's sums with each column shuffled in turn."""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

from gputrees.kernels.cpu.backend import CpuBackend
from gputrees.kernels.cpu.predict import rerouted_paths
from gputrees.kernels.cpu.predict.binned_trees import BinnedTrees
from gputrees.kernels.cpu.predict.predictor import NO_ROWS_SKIPPED
from gputrees.kernels.cpu.predict.shallow_trees import new_row_block
from gputrees.kernels.cpu.simd.byte_vector import TILE_ROWS
from gputrees.kernels.host.memory import read_only
from gputrees.kernels.host.threads import Workers
from gputrees.kernels.layout.arrays import Array
from gputrees.kernels.rules.routing import feature_in
from gputrees.model.fitted import FittedModel
from gputrees.model.forest import Forest

_CHANGE_CELLS = 1 << 26
_BLOCK_CELLS = 1 << 20


class Permutations(NamedTuple):
    values: Array  # on the host; dense, or SciPy's CSR
    donor_rows: Array  # [row, repeat]: the row whose value it takes
    skip: Array = None  # [tree, row]


def shuffled_changes(
    total: FittedModel, trial: Permutations, n_jobs: int | None
) -> Iterator[tuple[int, Array]]:
    """For each feature that the trees use, what it adds to their sums: [row, repeat, column]."""
    forest = total.forest
    tests = np.delete(forest.trees.splits["feature_flags"], forest.trees.offsets[:-1, 0])
    used = np.flatnonzero(np.bincount(feature_in(tests)))
    step = max(_CHANGE_CELLS // (trial.donor_rows.size * forest.n_columns), 1)
    with closing(Workers(n_jobs)) as workers:
        for start in range(0, len(used), step):
            features = used[start : start + step]
            changes = _changes(total, trial, features, workers)
            yield from zip(features.tolist(), changes, strict=True)


def _changes(total: FittedModel, trial: Permutations, features: Array, workers: Workers) -> Array:
    forest, (n_rows, n_repeats) = total.forest, trial.donor_rows.shape
    predictor = forest.loaded_on(CpuBackend())
    form = predictor.form_for((trial.donor_rows.size, forest.n_features), trial.values.dtype)
    may_sweep = isinstance(form, BinnedTrees) and trial.skip is None and not total.hard_vote
    sweeps = may_sweep and predictor.shallow_trees(forest.n_columns)
    slots = np.full(forest.n_features, -1)
    slots[features] = np.arange(len(features))
    changes = np.empty((len(features), n_rows, n_repeats, forest.n_columns))
    if sweeps:
        uses = _trees_using(forest, slots, sweeps.order)
    else:
        depth = int(forest.derived("depths", lambda: forest.depths(binary=True)).max())

    def fill(rows: slice) -> None:
        table = trial.values[
            np.c_[np.arange(rows.start, rows.stop), trial.donor_rows[rows]].ravel()
        ]
        table = read_only(np.ascontiguousarray(table.toarray() if issparse(table) else table))
        table = table if sweeps else form.convert_rows(table)
        skip = NO_ROWS_SKIPPED if trial.skip is None else np.ascontiguousarray(trial.skip[:, rows])
        shuffles = rerouted_paths.PermutedRows(
            table.reshape(-1, 1 + n_repeats, table.shape[1]), slots, skip, total.hard_vote
        )
        own = np.zeros((rows.stop - rows.start, len(features), *changes.shape[2:]))
        if sweeps:
            rerouted_paths.sweep_changes(
                sweeps, shuffles, uses, new_row_block(form, table, forest.n_columns), own
            )
        else:
            scratch = rerouted_paths.new_permutation_scratch(forest.n_features, n_repeats, depth)
            rerouted_paths.add_changes(form.trees, shuffles, scratch, own)
        changes[:, rows] = own.swapaxes(0, 1)

    longest = (
        TILE_ROWS if sweeps else min(max(_BLOCK_CELLS // (n_repeats * forest.n_features), 1), 4096)
    )
    workers.over_slices(fill, n_rows, 20 * len(forest) * trial.donor_rows.size, longest)
    return changes


def _trees_using(forest: Forest, slots: Array, order: Array) -> Array:
    is_used = np.zeros((slots.max() + 2, len(forest)), bool)
    owners = np.repeat(np.arange(len(forest)), np.diff(forest.trees.offsets[:, 0]))
    is_split = np.diff(owners, prepend=-1) == 0
    is_used[slots[feature_in(forest.trees.splits["feature_flags"][is_split])], owners[is_split]] = (
        True
    )
    return np.c_[is_used.sum(axis=1), order[np.argsort(~is_used[:, order], kind="stable")]]
