"""A slow, obvious booster in floating point, with no bins, histograms or code of the package."""

import math
from dataclasses import dataclass

import numpy as np


@dataclass
class ReferenceBooster:
    """It keeps no trees: `fit` returns the raw scores of the training rows."""

    loss: str
    max_iter: int
    learning_rate: float
    max_leaf_nodes: int | None
    max_depth: int | None
    min_samples_leaf: int
    l1_regularization: float
    l2_regularization: float
    min_child_weight: float
    min_split_gain: float
    categorical_features: list

    def fit(self, X, y, weights):
        """[row, output column]"""
        self.X, self.n_sets = X, 0
        targets = y[:, None] == np.unique(y) if self.loss == "softmax" else y[:, None]
        mean = np.average(targets, axis=0, weights=weights)
        raw = np.tile(self._link(mean), (len(y), 1))
        for _ in range(self.max_iter):
            predicted, hessians = self._inverse_link_and_slope(raw)
            gradients = predicted - targets
            for column in range(raw.shape[1]):
                self.g, self.h = gradients[:, column] * weights, hessians[:, column] * weights
                for rows in self._grow():
                    raw[rows, column] += self.learning_rate * self._step(rows)
        return raw

    def _link(self, mean):
        if self.loss == "squared_error":
            return mean
        if self.loss == "logistic":
            return np.log(mean / (1 - mean))
        return np.log(mean) - (np.log(mean).mean() if self.loss == "softmax" else 0)

    def _inverse_link_and_slope(self, raw):
        if self.loss == "squared_error":
            return raw, np.ones_like(raw)
        odds = np.exp(raw)
        if self.loss == "poisson":
            return odds, odds
        chance = odds / (odds.sum(axis=1, keepdims=True) if self.loss == "softmax" else 1 + odds)
        return chance, chance * (1 - chance)

    def _step(self, rows):
        gradient = self.g[rows].sum()
        shrunk = math.copysign(max(abs(gradient) - self.l1_regularization, 0), gradient)
        return -shrunk / (self.h[rows].sum() + self.l2_regularization)

    def _score(self, rows):
        return self._step(rows) ** 2 * (self.h[rows].sum() + self.l2_regularization)

    def _grow(self):
        """The rows of each leaf. The leaf whose split gains most is always split next."""
        leaves = [self._leaf(np.arange(len(self.X)), 0)]
        while len(leaves) < (self.max_leaf_nodes or math.inf):
            leaves.sort(key=lambda leaf: leaf["gain"])
            if leaves[-1]["sides"] is None:
                break
            parent = leaves.pop()
            self.n_sets += parent["is_set"]
            leaves += [self._leaf(rows, parent["depth"] + 1) for rows in parent["sides"]]
        return [leaf["rows"] for leaf in leaves]

    def _leaf(self, rows, depth):
        leaf = {"rows": rows, "depth": depth, "gain": self.min_split_gain, "sides": None}
        if depth == self.max_depth:
            return leaf
        for feature in range(self.X.shape[1]):
            ranks = self._ranks(rows, feature) if feature in self.categorical_features else None
            values = self.X[rows, feature] if ranks is None else ranks
            is_missing = np.isnan(values)
            for threshold in np.unique(values[~is_missing]):
                for is_left in (values <= threshold, (values <= threshold) | is_missing):
                    sides = rows[is_left], rows[~is_left]
                    if all(map(self._is_large_enough, sides)):
                        gain = sum(map(self._score, sides)) - self._score(rows)
                        if gain > leaf["gain"]:
                            leaf.update(gain=gain, sides=sides, is_set=ranks is not None)
        return leaf

    def _is_large_enough(self, rows):
        return len(rows) >= self.min_samples_leaf and self.h[rows].sum() >= self.min_child_weight

    def _ranks(self, rows, feature):
        """Each row's rank by the rules of docs/tables.md, or None if the node does not rank."""
        values = self.X[rows, feature]
        n_categories = len(np.unique(self.X[~np.isnan(self.X[:, feature]), feature]))
        if n_categories <= 2 or len(rows) < max(min(128, len(self.X) // 4), n_categories):
            return None

        def mean(is_member):
            return self.g[rows[is_member]].sum() / self.h[rows[is_member]].sum()

        least_rows, means = max(min(20, len(rows) // 16), 1), np.full(len(rows), np.nan)
        for category in np.unique(values[~np.isnan(values)]):
            if (values == category).sum() >= least_rows:
                means[values == category] = mean(values == category)
        is_frequent = ~np.isnan(means)
        is_rare = ~np.isnan(values) & ~is_frequent
        if is_rare.any():  # too few to have a mean of their own count as average
            means[is_rare] = mean(is_rare if is_rare.sum() >= least_rows else is_frequent)
        span = np.nanmax(means) - np.nanmin(means)
        return np.floor((means - np.nanmin(means)) / span * 254) if span > 1e-12 else None
