"""Second-order gradient boosting, with scikit-learn's parameters and XGBoost's controls."""

import itertools
import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from gputrees.backend.selection import DeviceRequest
from gputrees.data.arrays import to_host
from gputrees.data.binning import BYTE_BINS
from gputrees.data.dataset import Dataset
from gputrees.estimators.base_boosting import subset
from gputrees.estimators.callbacks import BoosterCallbacks
from gputrees.estimators.eval_sets import (
    TRAINING,
    VALIDATION,
    Rows,
    ValidatedBoosting,
    named_sets,
    validation_rows,
)
from gputrees.estimators.metrics import eval_metrics, scoring_metric, without_class_weights
from gputrees.estimators.multi_strategy import with_strategy
from gputrees.estimators.parameters import growth_limit, monotonic_directions
from gputrees.kernels.layout.arrays import BoolArray
from gputrees.training.boosting.evaluation import LOSS
from gputrees.training.boosting.holdout import hold_out
from gputrees.training.boosting.loop import History, Listener, LoopParams
from gputrees.training.boosting.rounds import BoostingInputs, BoostingParams

_ROWS_WORTH_STOPPING_EARLY = 10_000
_MOST_GROUP_FLAGS = 2**30


class BaseHistBoosting(ValidatedBoosting, BoosterCallbacks):
    """The fit that the classifier, the regressor and the ranker share."""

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
        eval_set: Any = None,
    ) -> Self:
        """Boost the trees. If this fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : data frame, array-like or sparse matrix of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            A classifier's several outputs are labels of two classes each, such as 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
        offset : array-like of shape (n_samples,) or (n_samples, n_classes), default=None
            A known part of each row's raw score, such as the logarithm of its exposure, or another
            model's log-odds. The model learns the rest, and then needs an offset to predict.
        X_val, y_val, sample_weight_val, offset_val : default=None
            Rows to stop early on, in place of `validation_fraction` of `X`. `class_weight` weighs
            them too, unless there is a `sample_weight_val` but no `sample_weight`.
        eval_set : list or dict of tuples, default=None
            Further rows to measure after each round, for `evals_result_`. Each set is `(X, y)`,
            `(X, y, sample_weight)`, or a dict of such arguments, which may include `offset`. The
            sets of a list are named "validation_0", "validation_1" and so on. With
            `early_stopping=True` and no `X_val`, the last one decides when to stop.
        """
        training = {"X": X, "y": y, "sample_weight": sample_weight, "offset": offset}
        validation = dict(zip(training, (X_val, y_val, sample_weight_val, offset_val), strict=True))
        return self._fit_rows(training, validation, eval_set)

    def _fit_rows(self, training: Rows, validation: Rows, eval_set: Any) -> Self:
        """`validation` has the arguments that end in "_val", without that ending."""
        given, has_validation = named_sets(eval_set), validation_rows(validation) is not None
        if has_validation and self.early_stopping is False:
            raise ValueError(
                "X_val and y_val are passed to fit while at the same time early_stopping is False. "
                "To watch rows without stopping, pass them in eval_set."
            )
        if TRAINING in given or (has_validation and VALIDATION in given):
            raise ValueError(f"The names {TRAINING!r} and {VALIDATION!r} are those of X and X_val.")
        if has_validation:
            given[VALIDATION] = validation
        is_warm = bool(self.warm_start) and self.__sklearn_is_fitted__()

        def fit(model: Self, listeners: list[Listener]) -> None:
            datasets = model._read_datasets(training, given, has_validation, is_warm)
            params = model._loop_params(datasets)._replace(listeners=listeners)
            model._boost(list(datasets.values()), None, params, is_warm)

        metadata = {f"{name}_val": part for name, part in validation.items()}
        return self._fit_with_callbacks(fit, is_warm, self.max_iter, **training, **metadata)

    def _read_datasets(
        self, training: Rows, given: dict[str, Rows], has_validation: bool, is_warm: bool
    ) -> dict[str, Dataset]:
        """By name. The training rows come first, and any that decide when to stop come last."""
        data = self._start_fit(**training, is_warm=is_warm)
        # The rows of a query give one measurement between them.
        size = len(data.targets) if data.queries is None else data.queries.max() + 1
        is_large = size > _ROWS_WORTH_STOPPING_EARLY
        self.do_early_stopping_ = self._stops_early(has_validation, is_large and not given)
        if self.do_early_stopping_ and not given and self.validation_fraction is not None:
            kept, held = hold_out(data, self.validation_fraction, self._seed)
            return {TRAINING: subset(data, kept), VALIDATION: subset(data, held)}
        watched = {name: self._read_watched(data, training, rows) for name, rows in given.items()}
        return {TRAINING: data} | watched

    def _loop_params(self, datasets: dict[str, Dataset]) -> LoopParams:
        params = LoopParams(self.max_iter, verbose=bool(self.verbose))
        metrics = eval_metrics(self.eval_metric, self)
        if getattr(self, "class_weight", None) is not None:
            metrics = list(map(without_class_weights, metrics))
        if not (self.do_early_stopping_ or metrics or len(datasets) > 1):
            return params
        first = scoring_metric(self.scoring, self)
        if any(metric.name == first.name == "score" for metric in metrics):
            raise ValueError("'score' is the name of the function in `scoring`. Choose another.")
        metrics = [first, *(metric for metric in metrics if metric.name != first.name)]
        if callable(self.loss):
            metrics = [metric for metric in metrics if metric is not LOSS]
        if not metrics:
            raise ValueError("A loss function gives no loss to watch. Set `eval_metric`.")
        params = params._replace(evaluation=self._evaluation(datasets, metrics))
        if not self.do_early_stopping_:
            return params
        stopping = self._stopping_params(self.tol, has_scorer=first is not LOSS)
        return params._replace(records_scores=True, stopping=stopping)

    def _with_strategy(
        self, inputs: BoostingInputs, request: DeviceRequest, n_rounds: int
    ) -> BoostingInputs:
        inputs = with_strategy(self.multi_strategy, inputs, request, n_rounds)
        self._objective = inputs.params.objective
        self.n_trees_per_iteration_ = self._objective.n_trees
        return inputs

    def _keep_history(self, history: History) -> None:
        super()._keep_history(history)
        self.train_score_, self.validation_score_ = map(np.array, history.scores)
        self.evals_result_, self.n_iter_ = history.metrics, self._n_rounds

    def _stops_early(self, has_validation: bool, is_worth_holding_out: bool) -> bool:
        has_no_measure = callable(self.loss) and self.scoring == "loss"
        stops = self.early_stopping
        if stops == "auto":
            stops = has_validation or (is_worth_holding_out and not has_no_measure)
        if stops and has_no_measure:
            raise ValueError("A loss function gives no loss to stop early on. Set `scoring`.")
        return bool(stops)

    def _boosting_params(self, data: Dataset) -> BoostingParams:
        n_features, unit = data.values.shape[1], 1.0
        if data.weights is not None:  # tiny weights must not stop every split
            weights = to_host(data.weights)
            unit = min(float(weights[weights > 0].mean()), 1.0)
        if self.loss in ("poisson", "tweedie"):  # nor tiny rates, whose powers are the hessians
            power = self._objective.variance_power
            unit *= min(float(to_host(data.targets).mean(axis=0).min()), 1.0) ** (2 - power)
        tree_features = math.ceil(self.colsample_bytree * n_features)
        one_output = data._replace(n_classes=data.n_classes[:1])  # as each tree has
        schedule = _schedule(self.learning_rate, self.max_iter)
        return BoostingParams(
            seed=self._seed,
            objective=self._objective,
            learning_rate=1.0 if schedule else float(self.learning_rate),
            schedule=schedule,
            max_bins=BYTE_BINS if self.max_bins == "auto" else int(self.max_bins),
            max_depth=growth_limit(self.max_depth),
            max_leaves=growth_limit(self.max_leaf_nodes, if_none=0),
            min_samples_split=2,
            min_samples_leaf=growth_limit(self.min_samples_leaf),
            min_hessian=self.min_child_weight * unit,
            min_trusted_rows=min(max(int(self.min_samples_leaf), 3), 10),
            min_gain=float(self.min_split_gain),
            subsample=float(self.subsample),
            tree_features=tree_features,
            node_features=math.ceil(self.max_features * tree_features),
            split_randomness=float(self.split_randomness),
            l1=float(self.l1_regularization),
            l2=float(self.l2_regularization),
            monotonic_cst=monotonic_directions(self.monotonic_cst, one_output, self._names),
            interaction_groups=_interacting_groups(self.interaction_cst, n_features, self._names),
        )


def _schedule(learning_rate: Any, n_rounds: int) -> Callable[[int], float] | None:
    """Each round's rate, from a function or a list. None if it is one number."""
    if isinstance(learning_rate, Real):
        return None
    if not callable(learning_rate) and len(learning_rate) < n_rounds:
        raise ValueError(f"learning_rate has {len(learning_rate)} rates, for {n_rounds} rounds.")
    look_up = learning_rate if callable(learning_rate) else list(learning_rate).__getitem__

    def rate_of(round_: int) -> float:
        rate = look_up(round_)
        if not (isinstance(rate, Real) and 0 <= float(rate) < math.inf):
            raise ValueError(f"learning_rate gives {rate!r} for round {round_}, which is no rate.")
        return float(rate)

    return rate_of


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
