"""A slow, obvious tree in exact arithmetic. It shares only its random draws with the package."""

import heapq
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from gputrees.kernels.rules.random import shuffled_features


def splitmix(seed, counter):
    bits = (seed + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def bootstrap_counts(random_state, tree, n_rows, n_draws):
    seed = splitmix(random_state, 2 * tree + 1)
    rows = [splitmix(seed, i) % 2**53 * n_rows >> 53 for i in range(n_draws)]
    return np.bincount(rows, minlength=n_rows)


@dataclass
class Node:
    rows: list
    seed: int
    depth: int
    path: tuple = ()
    split: tuple | None = None  # feature, threshold, missing values go left
    children: list = field(default_factory=list)
    gain: float = 0.0


class ReferenceTree:
    def __init__(self, X, y, weights, parameters, tree=0):
        self.X, self.y, self.weights = X.tolist(), y.tolist(), [int(w) for w in weights]
        self.p = parameters
        self.n_features = X.shape[1]
        features, n_orders = shuffled_features(self.n_features)
        self.orders = features[: n_orders * 2 * self.n_features].reshape(n_orders, -1)
        seed = splitmix((parameters["random_state"] + tree * 0x9E3779B9) % 2**32, 0)
        self.root = Node(np.flatnonzero(weights).tolist(), seed, 0)
        waiting, n_leaves = [], 1
        self._offer(self.root, waiting)
        while waiting and n_leaves < (parameters["max_leaf_nodes"] or math.inf):
            _, _, node, node.split, sides, node.gain = heapq.heappop(waiting)
            n_leaves += 1
            for side, rows in enumerate(sides):
                child = Node(rows, splitmix(node.seed, side), node.depth + 1, (*node.path, side))
                node.children.append(child)
                self._offer(child, waiting)

    def _offer(self, node, waiting):
        if (
            len({self.y[row] for row in node.rows}) == 1
            or len(node.rows) < self.p["min_samples_split"]
            or node.depth == self.p["max_depth"]
        ):
            return
        order = self._feature_order(node.seed)
        step = self.p["max_features"] or self.n_features
        for start in range(0, self.n_features, step):
            candidates = [
                c for f in order[start : start + step] for c in self._splits(node.rows, f)
            ]
            if candidates:
                split, sides = min(candidates, key=lambda candidate: self._cost(candidate[1]))
                gain = self._gain(node.rows, sides)
                if gain / sum(self.weights) >= self.p["min_impurity_decrease"] - 1e-12:
                    heapq.heappush(waiting, (-gain, node.path, node, split, sides, gain))
                return

    def _feature_order(self, seed):
        order = self.orders[seed % 2**32 * len(self.orders) >> 32]
        rotation = (seed >> 32) * self.n_features >> 32
        return order[rotation : rotation + self.n_features].tolist()

    def _splits(self, rows, feature):
        """In the order that settles ties."""
        column = {row: self.X[row][feature] for row in rows}
        values = sorted({value for value in column.values() if not math.isnan(value)})
        has_missing = any(map(math.isnan, column.values()))
        tests = [(math.inf, False)] if has_missing else []
        for below, above in itertools.pairwise(values):
            middle = (below + above) / 2
            threshold = middle if below <= middle < above else below
            tests += [(threshold, False), (threshold, True)]
        for threshold, missing_left in tests:
            left = [r for r, x in column.items() if x <= threshold or (missing_left and x != x)]
            right = sorted(set(rows) - set(left))
            if min(len(left), len(right)) >= self.p["min_samples_leaf"]:
                direction = missing_left if has_missing else len(left) > len(right)
                yield (feature, threshold, direction), (left, right)

    def _weights_by_target(self, rows):
        weights = Counter()
        for row in rows:
            weights[self.y[row]] += self.weights[row]
        return weights

    def _cost(self, sides):
        """Weight x impurity, summed over the sides; for entropy, 2 to the power of that."""
        cost = Fraction(self.p["criterion"] == "entropy")
        for rows in sides:
            weights = self._weights_by_target(rows)
            total = weights.total()
            if self.p["criterion"] == "entropy":
                cost *= Fraction(total**total, math.prod(w**w for w in weights.values()))
            elif self.p["criterion"] == "gini":
                cost += total - Fraction(sum(w * w for w in weights.values()), total)
            else:
                mean = sum(Fraction(y) * w for y, w in weights.items()) / total
                cost += sum(w * (Fraction(y) - mean) ** 2 for y, w in weights.items())
        return cost

    def _gain(self, rows, sides):
        if self.p["criterion"] != "entropy":
            return float(self._cost([rows]) - self._cost(sides))
        ratio = self._cost([rows]) / self._cost(sides)
        return math.log2(ratio.numerator) - math.log2(ratio.denominator)

    def nodes(self):
        """Depth first, left before right."""
        stack = [self.root]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)

    def leaf_values(self, node):
        weights = self._weights_by_target(node.rows)
        if self.p["criterion"] == "squared_error":
            return {0: sum(y * w for y, w in weights.items()) / weights.total()}
        return {label: w / weights.total() for label, w in weights.items()}
