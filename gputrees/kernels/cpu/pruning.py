"""Cutting finished trees back. They are on the host, whichever backend grew them."""

import heapq

import numpy as np

from gputrees.kernels.compilation import allocating_kernel, inlined
from gputrees.kernels.layout import Array, Trees


@allocating_kernel
def best_first_splits(trees: Trees, max_leaves: int) -> Array:
    """Mark the splits that taking the greatest gain, then the leftmost, would reach."""
    keep = np.zeros(trees.splits.size, np.bool_)
    for first in trees.starts[:-1, 0]:
        heap = [(0.0, 0)]  # the header, which stands for the first leaf
        for _ in range(max_leaves):
            if not heap:
                break
            index = heapq.heappop(heap)[1]
            keep[first + index] = True
            for link in (trees.splits[first + index].left, trees.splits[first + index].right):
                if link > 0:
                    heapq.heappush(heap, (-trees.splits[first + link].gain, np.int64(link)))
    return keep


def prune(trees: Trees, keep: Array, n_classes: int) -> Trees:
    """Keep the marked splits, which include every header and every marked split's parent."""
    splits, shares = trees.splits[keep], np.empty_like(trees.shares)
    starts = np.zeros_like(trees.starts)
    _prune(trees, keep, n_classes, Trees(splits, shares, starts))
    return Trees(splits, shares[: starts[-1, 1]].copy(), starts)


@allocating_kernel
def _prune(trees: Trees, keep: Array, n_classes: int, out: Trees) -> None:
    class_weights = np.zeros(n_classes, np.int64)
    for tree in range(trees.starts.shape[0] - 1):
        kept = keep[trees.starts[tree, 0] : trees.starts[tree + 1, 0]]
        numbers = np.cumsum(kept) - 1
        old, new = trees.shares[trees.starts[tree, 1] :], out.shares[out.starts[tree, 1] :]
        # A new leaf is the run of old ones up to the next split that is kept.
        leaf_starts = np.zeros(numbers[-1] + 2, np.int64)
        start = stop = 0
        for leaf in range(kept.size):
            while old[stop].place & 1:
                stop += 1
            stop += 1
            if leaf + 1 == kept.size or kept[leaf + 1]:
                first = leaf_starts[numbers[leaf]]
                count = _merge_shares(old[start:stop], class_weights, new[first:])
                leaf_starts[numbers[leaf] + 1], start = first + count, stop
        splits = out.splits[out.starts[tree, 0] :]
        for number in range(numbers[-1] + 1):
            split, left, right = splits[number], splits[number].left, splits[number].right
            left_leaf = ~leaf_starts[max(number - 1, 0)]
            split.left = numbers[left] if left >= 0 and kept[left] else left_leaf
            split.right = numbers[right] if right >= 0 and kept[right] else ~leaf_starts[number]
        out.starts[tree + 1, 0] = out.starts[tree, 0] + numbers[-1] + 1
        out.starts[tree + 1, 1] = out.starts[tree, 1] + leaf_starts[-1]


@inlined
def _merge_shares(shares: Array, class_weights: Array, out: Array) -> int:
    """Write one leaf in place of several, and return its number of shares."""
    total, offset = 0, 0.0
    for share in shares:
        total += share.weight
        offset += (share.value - shares[0].value) * share.weight
        if class_weights.size:
            class_weights[share.place >> 1] += share.weight
    if not class_weights.size:
        out[0].value, out[0].place, out[0].weight = shares[0].value + offset / total, 0, total
        return 1
    count, remaining = 0, total
    for label in range(class_weights.size):
        weight, class_weights[label] = class_weights[label], 0
        if weight:
            remaining -= weight
            share, count = out[count], count + 1
            share.value, share.weight = weight / total, weight
            share.place = (label << 1) | (remaining > 0)
    return count
