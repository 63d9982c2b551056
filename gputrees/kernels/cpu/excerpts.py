"""A subtree of a table that no cache holds grows from a copy of its own rows' codes."""

import numpy as np

from gputrees.kernels.compilation import cpu_kernel
from gputrees.kernels.cpu.memory import aligned
from gputrees.kernels.cpu.rows import bring_near
from gputrees.kernels.cpu.scratch import Scratch
from gputrees.kernels.cpu.steps import grow_subtrees
from gputrees.kernels.layout import Arena, Array, Codes, Task

_LEAST_TABLE_BYTES = 48 << 20
_EXCERPT_BYTES = 8 << 20
_WIDEST_ROW_BYTES = 256


def excerpt_rows(task: Task) -> int:
    """The most rows of an excerpt; 0 if the task cannot use one, or would gain nothing."""
    by_row = task.codes.by_row
    if task.settings.keeps_rows or task.codes.nonzeros is not None:  # both need the rows' numbers
        return 0
    repays = by_row.nbytes >= _LEAST_TABLE_BYTES and by_row.strides[0] <= _WIDEST_ROW_BYTES
    return _EXCERPT_BYTES // by_row.strides[0] if repays else 0


def grow_from_excerpts(task: Task, arena: Arena, scratch: Scratch, nodes: Array) -> None:
    by_row = task.codes.by_row
    excerpt = aligned((excerpt_rows(task), by_row.shape[1]), by_row.dtype)
    own = task._replace(codes=Codes(excerpt, np.empty((by_row.shape[1], 0), by_row.dtype)))
    for index, (start, stop, depth) in enumerate(nodes[["start", "stop", "depth"]].tolist()):
        _copy_rows(by_row, arena.samples[depth & 1, start:stop], excerpt)
        grow_subtrees(own, arena, scratch, nodes[index : index + 1])


@cpu_kernel
def _copy_rows(by_row: Array, samples: Array, out: Array) -> None:
    bring_near(by_row, samples, out)
