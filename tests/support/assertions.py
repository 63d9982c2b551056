"""Ways to read and compare fitted models."""

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone


def nodes_of(estimator, tree=0):
    """Depth first: (feature, threshold, missing left) for a split, {column: value} for a leaf."""
    splits, leaf_values, _ = estimator._forest.tree(tree)
    stack = [splits[0]["left"]]
    while stack:
        child = stack.pop()
        if child >= 0:
            split = splits[child]
            yield (
                int(split["feature_flags"] >> 1),
                float(split["threshold"]),
                bool(split["feature_flags"] & 1),
            )
            stack += [split["right"], split["left"]]
        else:
            stop = ~child + 1
            while leaf_values[stop - 1]["output_flags"] & 1:
                stop += 1
            yield {
                int(leaf_value["output_flags"] >> 1): leaf_value["value"]
                for leaf_value in leaf_values[~child:stop]
            }


def assert_same_model(first, second):
    for ours, theirs in zip(first._forest.trees, second._forest.trees, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_devices_agree(estimator, X, y, sample_weight=None):
    cpu, gpu = (
        clone(estimator).set_params(device=device).fit(X, y, sample_weight)
        for device in ("cpu", "cuda")
    )
    assert (cpu.device_, gpu.device_) == ("cpu", "cuda:0")
    assert_same_model(cpu, gpu)
    rows = X[:300]
    if not issparse(X):
        rows = np.r_[rows, X[:200] * 1.01, np.full((1, X.shape[1]), np.nan)].astype(X.dtype)
    for method in ("predict", "predict_proba", "apply"):
        if hasattr(cpu, method):
            np.testing.assert_equal(getattr(cpu, method)(rows), getattr(gpu, method)(rows))
    for name in (
        "train_score_",
        "validation_score_",
        "feature_importances_",
        "oob_score_",
        "oob_prediction_",
        "oob_decision_function_",
    ):
        if hasattr(cpu, name):
            np.testing.assert_array_equal(getattr(cpu, name), getattr(gpu, name))


def outputs_of(model, X):
    return model.predict_proba(X) if hasattr(model, "predict_proba") else model.predict(X)
