"""Second-order gradient boosting, with scikit-learn's parameters and XGBoost's controls."""

import itertools
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring

from gputrees.data.arrays import to_host
from gputrees.data.dataset import Dataset
from gputrees.data.targets import read_weights
from gputrees.estimators.base_boosting import (
    BaseBoosting,
    BoostedClassifier,
    BoostedRegressor,
    subset,
)
from gputrees.estimators.parameters import (
    BOOSTED_CLASSIFIER_CONSTRAINTS,
    BOOSTED_REGRESSOR_CONSTRAINTS,
    HIST_CONSTRAINTS,
    growth_limit,
    monotonic_directions,
)
from gputrees.kernels.layout.arrays import Array, BoolArray, Float64Array
from gputrees.training.boosting.early_stopping import hold_out
from gputrees.training.boosting.loop import BoostingFit, LoopParams
from gputrees.training.boosting.objectives import Objective
from gputrees.training.boosting.rounds import BoostingParams

_ROWS_WORTH_STOPPING_EARLY = 10_000
_MOST_GROUP_FLAGS = 2**30


class _HistBoosting(BaseBoosting):
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        offset: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Boost the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,)
        sample_weight : array-like of shape (n_samples,), default=None
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            A known part of each row's raw score, such as the logarithm of its exposure, or another
            model's log-odds. The model learns the rest, and then needs an offset to predict.
        X_val, y_val, sample_weight_val, offset_val : default=None
            Rows to stop early on, in place of `validation_fraction` of `X`. `class_weight` weighs
            them too, unless there is a `sample_weight_val` but no `sample_weight`.
        """
        if X_val is None and any(
            part is not None for part in (y_val, sample_weight_val, offset_val)
        ):
            raise ValueError("y_val is provided, but X_val was not provided.")
        if X_val is not None and y_val is None:
            raise ValueError("X_val is provided, but y_val was not provided.")
        if X_val is not None and self.early_stopping is False:
            raise ValueError(
                "X_val and y_val are passed to fit while at the same time early_stopping is False."
            )
        is_warm = bool(self.warm_start) and self.__sklearn_is_fitted__()

        def fit(model: Self) -> None:
            data = model._start_fit(X, y, sample_weight, offset, is_warm)
            model.do_early_stopping_ = model._stops_early(len(data.targets), X_val is not None)
            datasets = [data]
            if X_val is not None:
                validation = model._read_validation(
                    data, X_val, y_val, sample_weight_val, offset_val
                )
                # Weights that the training rows lack stand for the class weights already.
                if sample_weight_val is None or sample_weight is not None:
                    validation = model._with_class_weights(validation, data)
                datasets.append(validation)
            elif model.do_early_stopping_ and model.validation_fraction is not None:
                parts = hold_out(data, model.validation_fraction, model._seed)
                datasets = [subset(data, rows) for rows in parts]
                del parts
            del data  # with `parts`, it would stay in memory through the whole fit
            model._boost(datasets, None, model._loop_params(), is_warm)

        return self._fit_atomically(fit, is_warm)

    def get_metadata_routing(self) -> Any:
        """As in scikit-learn 1.10 and later, a pipeline can pass the validation rows on unasked."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request("X_val", "y_val", "sample_weight_val", "offset_val")
        return requests

    def _loop_params(self) -> LoopParams:
        params = LoopParams(self.max_iter, verbose=bool(self.verbose))
        if not self.do_early_stopping_:
            return params
        scorer = None if self.scoring == "loss" else self._score
        stopping = self._stopping_params(self.tol, has_scorer=scorer is not None)
        return params._replace(records_scores=True, scorer=scorer, stopping=stopping)

    def _score(
        self, X: Array, raw: Float64Array, targets: Float64Array, weights: Float64Array | None
    ) -> float:
        """The scorer gets encoded rows, and a stand-in that knows their raw scores already."""
        X = X[:, : self.n_features_in_]  # without the columns of target statistics
        stand_in, y = self._with_cached_scores(X, raw), self._decode_targets(targets)
        options = {} if weights is None else {"sample_weight": weights}
        return float(check_scoring(stand_in, self.scoring)(stand_in, X, y, **options))

    def _keep(self, fit: BoostingFit) -> None:
        super()._keep(fit)
        self.train_score_, self.validation_score_ = map(np.array, fit.scores)
        self.n_iter_ = len(fit.trees) // self.n_trees_per_iteration_

    def _stops_early(self, n_rows: int, has_validation: bool) -> bool:
        has_no_measure = callable(self.loss) and self.scoring == "loss"
        stops = self.early_stopping
        if stops == "auto":
            stops = has_validation or (n_rows > _ROWS_WORTH_STOPPING_EARLY and not has_no_measure)
        if stops and has_no_measure:
            raise ValueError("A loss function gives no loss to stop early on. Set `scoring`.")
        return bool(stops)

    def _read_validation(
        self, data: Dataset, X: Any, y: Any, sample_weight: Any, offset: Any = None
    ) -> Dataset:
        values = self._read_values(X, is_fitting=True)
        targets = self._validation_targets(y, values.shape[0])
        self._check_domain(targets)
        weights = None if sample_weight is None else read_weights(sample_weight, len(targets))
        rows = data._replace(values=values, targets=targets, weights=weights)
        return self._with_offsets(rows, offset)

    def _with_class_weights(self, validation: Dataset, training: Dataset) -> Dataset:
        """Give each class the weight that it has in the training rows, which "balanced" counts."""
        if not is_classifier(self) or self.class_weight is None:
            return validation
        by_class = np.ones(self.n_classes_)
        training_labels = to_host(training.targets)[:, 0].astype(np.intp)
        by_class[training_labels] = self._weigh_classes(training.targets, None)
        weights = by_class[to_host(validation.targets)[:, 0].astype(np.intp)]
        if validation.weights is not None:
            weights *= to_host(validation.weights)
        return validation._replace(weights=read_weights(weights, len(weights)))

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        n_features, unit = data.values.shape[1], 1.0
        if data.weights is not None:  # tiny weights must not stop every split
            weights = to_host(data.weights)
            unit = min(float(weights[weights > 0].mean()), 1.0)
        if self.loss in ("poisson", "tweedie"):  # nor tiny rates, whose powers are the hessians
            power = self.power if self.loss == "tweedie" else 1
            unit *= min(float(to_host(data.targets).mean()), 1.0) ** (2 - power)
        tree_features = math.ceil(self.colsample_bytree * n_features)
        return BoostingParams(
            seed=self._seed,
            objective=self._objective,
            learning_rate=float(self.learning_rate),
            max_bins=int(self.max_bins),
            max_depth=growth_limit(self.max_depth),
            max_leaves=growth_limit(self.max_leaf_nodes, if_none=0),
            min_samples_split=2,
            min_samples_leaf=growth_limit(self.min_samples_leaf),
            min_hessian=self.min_child_weight * unit,
            min_gain=float(self.min_split_gain),
            subsample=float(self.subsample),
            tree_features=tree_features,
            node_features=math.ceil(self.max_features * tree_features),
            l1=float(self.l1_regularization),
            l2=float(self.l2_regularization),
            monotonic_cst=monotonic_directions(self.monotonic_cst, data, self._names),
            interaction_groups=_interacting_groups(self.interaction_cst, n_features, self._names),
        )


def _interacting_groups(
    constraints: Any, n_features: int, names: list[Any] | None
) -> BoolArray | None:
    """[group, feature]. The features that no group names form one more."""
    if constraints is None or (constraints == "pairwise" and n_features < 3):
        return None
    if isinstance(constraints, str):
        size = 2 if constraints == "pairwise" else 1
        if math.comb(n_features, size) * n_features > _MOST_GROUP_FLAGS:
            raise ValueError(
                f"interaction_cst={constraints!r} passes the limit of 2**30 groups x columns."
            )
        constraints = itertools.combinations(range(n_features), size)
    try:
        interaction_groups = [_positions(group, names) for group in constraints]
    except TypeError:
        raise ValueError(
            f"Interaction constraints must be a sequence of tuples or lists, got: {constraints!r}."
        ) from None
    members = np.zeros((len(interaction_groups) + 1, n_features), bool)
    for is_member, group in zip(members, interaction_groups, strict=False):
        if not all(isinstance(index, Integral) and 0 <= int(index) < n_features for index in group):
            raise ValueError(
                "Interaction constraints must consist of integer indices in "
                f"[0, n_features - 1] = [0, {n_features - 1}], specifying the position of "
                f"features, got: {group!r}."
            )
        is_member[group] = True
    members[-1] = ~members.any(axis=0)
    return members


def _positions(group: Any, names: list[Any] | None) -> list[Any]:
    """A group of `interaction_cst`, with positions in place of any names of columns."""
    if isinstance(group, str):
        raise TypeError("a name is not a group")
    members = list(group)
    if unknown := [name for name in members if isinstance(name, str) and name not in (names or ())]:
        raise ValueError(f"interaction_cst names {unknown}, but X has no such columns.")
    return [(names or []).index(item) if isinstance(item, str) else item for item in members]


class HistGradientBoostingClassifier(BoostedClassifier, _HistBoosting):
    """Boosted trees for log loss, exponential loss or a custom loss.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> HistGradientBoostingClassifier().fit(X, y).predict(X[[0, 50, 100]]).tolist()
    [0, 1, 2]
    """

    _parameter_constraints = HIST_CONSTRAINTS | BOOSTED_CLASSIFIER_CONSTRAINTS

    def __init__(
        self,
        loss: str | Callable[..., Any] = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        keep_best: bool = True,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())


class HistGradientBoostingRegressor(BoostedRegressor, _HistBoosting):
    """Boosted trees for a mean, a median, a quantile or a custom loss."""

    _parameter_constraints = HIST_CONSTRAINTS | BOOSTED_REGRESSOR_CONSTRAINTS

    def __init__(
        self,
        loss: str | Callable[..., Any] = "squared_error",
        *,
        quantile: float | None = None,
        power: float = 1.5,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: int | float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        keep_best: bool = True,
        verbose: int = 0,
        random_state: Any = None,
        l1_regularization: float = 0.0,
        min_split_gain: float = 0.0,
        min_child_weight: float = 1e-3,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        categorical_features: Any = "from_dtype",
        n_jobs: int | None = None,
        device: str | list[str] = "auto",
    ) -> None:
        self._store(locals())

    def _new_objective(self, data: Dataset) -> Objective:
        return self._objective_at(data, self.quantile)
