"""What shuffling each feature does to shallow trees, which are run again whole."""

from gputrees.kernels.cpu.predict.rerouted_paths import NOT_SHUFFLED, ORIGINAL, PermutedRows
from gputrees.kernels.cpu.predict.row_blocks import RowBlock, load_input
from gputrees.kernels.cpu.predict.shallow_trees import (
    BlockSums,
    ShallowTrees,
    add_trees_to_block,
    place_in,
)
from gputrees.kernels.cpu.predict.tops import feature_of
from gputrees.kernels.jit.decorators import cpu_kernel, inline_function
from gputrees.kernels.layout.arrays import (
    Float64Array,
    Int64Array,
)


@cpu_kernel
def find_shallow_changes(
    trees: ShallowTrees,
    permuted: PermutedRows,
    trees_using: Int64Array,
    block: RowBlock,
    sums: BlockSums,
    changes: Float64Array,
) -> None:
    """As `rerouted_paths.add_changes`, for one block of rows.

    Only the trees that use a feature run: `trees_using[position]` is their count, then their
    numbers.
    """
    table, input_ids, n_repeats = permuted.table, block.inputs.ids, changes.shape[2]
    for number in range(input_ids.size):
        load_input(table[:, ORIGINAL, feature_of(input_ids[number])], number, block)
    stop = 0
    while stop < input_ids.size:
        first, feature = stop, feature_of(input_ids[stop])
        while stop < input_ids.size and feature_of(input_ids[stop]) == feature:
            stop += 1
        position = permuted.positions[feature]
        if position == NOT_SHUFFLED:
            continue
        # The original comes last, which leaves the feature's inputs as they were.
        for source in range(n_repeats, -1, -1):
            for number in range(first, stop):
                load_input(table[:, source, feature], number, block)
            _sum_trees(
                trees,
                trees_using[position, 1 : 1 + trees_using[position, 0]],
                block,
                len(table),
                sums,
            )
            for row in range(table.shape[0]):
                for column in range(changes.shape[3]):
                    total = sums.totals[place_in(sums, row, column)]
                    if source == ORIGINAL:
                        for repeat in range(n_repeats):
                            changes[row, position, repeat, column] -= total
                    else:
                        changes[row, position, source - 1, column] = total


@inline_function
def _sum_trees(
    trees: ShallowTrees, numbers: Int64Array, block: RowBlock, count: int, sums: BlockSums
) -> None:
    for index in range(sums.totals.size):
        sums.totals[index] = 0.0
    add_trees_to_block(trees, numbers, block, count, sums)
