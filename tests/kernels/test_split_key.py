"""A split key orders a node's candidates, and names the one that it was made from."""

import itertools
import math

import numba
import numpy as np
import pytest

from gputrees.kernels.layout.bins import MAX_BIN, MISSING_BIN, BinEdges
from gputrees.kernels.layout.forest import TreeParams
from gputrees.kernels.rules import split_key as rules
from gputrees.kernels.rules.split_key import BinSplit

PARAMS = TreeParams(*[0] * len(TreeParams._fields))._replace(bin_bits=16)
LAST_RANK = 2**15 - 1  # the most that 16-bit bins leave room for


@numba.njit
def key_of(score, feature_rank, bin_index, missing_right, allowed=True):
    candidate = rules.candidate_id(PARAMS, feature_rank, bin_index) + missing_right
    return rules.split_key(np.float32(score), candidate, allowed)


def test_keys_order_by_score_then_feature_then_threshold_then_missing_right():
    scores = (math.inf, 3e38, 1.0, 1e-45, 0.0)
    best_first = itertools.product(scores, (0, 1, LAST_RANK), (0, 1, MAX_BIN - 1), (1, 0))
    keys = [key_of(*candidate) for candidate in best_first]
    assert keys == sorted(set(keys), reverse=True)
    assert keys[-1] > rules.NO_SPLIT == key_of(1.0, 0, 1, 0, False)


@pytest.mark.parametrize("feature_rank", [0, 5, LAST_RANK])
@pytest.mark.parametrize("bin_index", [1, 255, MAX_BIN - 1])
@pytest.mark.parametrize("missing_right", [0, 1])
def test_a_key_names_its_split(feature_rank, bin_index, missing_right):
    key = key_of(0.375, feature_rank, bin_index, missing_right)
    assert rules.feature_rank_in(PARAMS, key) == feature_rank
    assert rules.decode_split_on(PARAMS, key, 9) == (9, bin_index, not missing_right)
    assert np.int32(key >> 32).view(np.float32) == 0.375


def test_missing_values_alone_go_right():
    split = rules.decode_split_on(PARAMS, key_of(1.0, 0, MISSING_BIN, 0), 0)
    assert [rules.bin_goes_left(split, index) for index in (0, 1, MAX_BIN)] == [False, True, True]


@pytest.mark.parametrize("missing_left", [False, True])
def test_bins_up_to_the_threshold_go_left(missing_left):
    split, bins = BinSplit(0, 3, missing_left), np.array([MISSING_BIN, 1, 3, 4, 6, MAX_BIN])
    assert rules.bin_goes_left(split, bins).tolist() == [missing_left, 1, 1, 0, 0, 0]
    distances = rules.distance_right(split, bins)
    assert distances[3:].tolist() == [0, 2, MAX_BIN - 4]
    assert distances[:3].min() > MAX_BIN


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [
        (1.0, 2.0, 1.5),
        (1e308, 1.5e308, 1.25e308),
        (np.nextafter(1, 0), 1.0, np.nextafter(1, 0)),
        (1.0, math.inf, 1.0),
        (-math.inf, math.inf, -math.inf),
    ],
)
def test_a_threshold_separates_its_neighbors(below, above, expected):
    edges = np.array([np.nan, below, above])
    bin_edges = BinEdges(edges, edges, np.array([0, 3]))
    with np.errstate(invalid="ignore"):
        assert rules.threshold_between(bin_edges, BinSplit(0, 1, False), 0, 0.5) == expected
