"""The settings that the search kernels are compiled for.

Eight variants serve the common forests: two classes or a regression by variance, Gini or entropy,
each with the best or with random thresholds. Two general ones, for classes and for regression, read
every other setting at run time. Each costs its first user a compilation, so there are no more.
"""

from typing import NamedTuple

from gputrees.kernels.cuda.compiler import device_function
from gputrees.kernels.layout.forest import ForestContext, TreeParams, needs_general_search


class Variant(NamedTuple):
    """Unless it is general: one output, no constraint, and features compared by gain."""

    is_classifier: bool
    is_general: bool = True
    criterion: int = 0
    random_splits: bool = False


def variant_for(context: ForestContext) -> Variant:
    """The variant that searches this forest's nodes."""
    params = context.params
    if needs_general_search(context) or context.outputs is not None:
        return Variant(params.n_classes > 0)
    return Variant(params.n_classes > 0, False, params.criterion, bool(params.random_splits))


@device_function
def with_constants(context: ForestContext, variant: Variant) -> ForestContext:
    """The context with the variant's settings, for which the compiler then folds the rules."""
    given, is_general = context.params, variant.is_general
    criterion = given.criterion if is_general else variant.criterion
    n_classes = 2 if variant.is_classifier else 0  # a search takes their number from the node
    n_outputs = given.n_outputs if is_general else 1
    random_splits = given.random_splits if is_general else variant.random_splits
    monotonic_cst = context.monotonic_cst if is_general else context.monotonic_cst[:0]
    params = TreeParams(
        criterion=criterion,
        n_classes=n_classes,
        n_outputs=n_outputs,
        n_features=given.n_features,
        max_features=given.max_features,
        random_splits=random_splits,
        use_gain_ratio=given.use_gain_ratio & is_general & variant.is_classifier,
        multiway=given.multiway & is_general & variant.is_classifier,
        keeps_rows=given.keeps_rows,
        max_depth=given.max_depth,
        max_leaves=given.max_leaves,
        min_samples_split=given.min_samples_split,
        min_samples_leaf=given.min_samples_leaf,
        min_weight_leaf=given.min_weight_leaf,
        min_gain=given.min_gain,
        bin_bits=given.bin_bits,
    )
    return ForestContext(
        context.binned,
        context.bin_edges,
        context.targets,
        context.feature_orders,
        context.sampling,
        params,
        context.categories,
        context.outputs,
        monotonic_cst,
    )
