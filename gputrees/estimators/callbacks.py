"""scikit-learn's callbacks on a booster, where a fit is a task and each round is a subtask."""

import copy
from collections.abc import Callable
from numbers import Integral
from typing import Any, Self

from sklearn.callback import CallbackSupportMixin, FitCallback, with_callbacks

from gputrees.data.fit_table import RemoteTable
from gputrees.estimators.sklearn_private import callback_metadata, has_callbacks
from gputrees.training.boosting.loop import BoostingFit, Listener


class RoundCallback(FitCallback):
    """Calls a function after each round of boosting. Pass it to a booster's `set_callbacks`.

    Parameters
    ----------
    function : callable
        Called as `function(n_rounds, metrics)`, with the number of rounds so far and the latest
        values of `evals_result_`, as `metrics[set][metric]`. If it returns True the fit ends, and
        keeps its rounds. If it raises, the estimator stays as it was.
    every : int, default=1
        Call it only when `n_rounds` is a multiple of this.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gputrees import HistGradientBoostingClassifier
    >>> model = HistGradientBoostingClassifier(eval_metric="accuracy")
    >>> is_perfect = RoundCallback(lambda _, metrics: metrics["training"]["accuracy"] == 1)
    >>> model.set_callbacks(is_perfect).fit(*load_iris(return_X_y=True)).n_iter_ < 100
    True
    """

    def __init__(self, function: Callable[[int, dict[str, Any]], Any], every: int = 1) -> None:
        if not callable(function):
            raise TypeError(f"RoundCallback takes a function, not {function!r}.")
        if not isinstance(every, Integral) or every < 1:
            raise ValueError(f"every must be a positive integer, not {every!r}.")
        self.function: Callable[..., Any] = function
        self.every: int = int(every)

    def on_fit_task_begin(self, estimator: Any, context: Any) -> None:
        """Nothing is measured yet."""

    def on_fit_task_end(self, estimator: Any, context: Any) -> bool:
        """Call the function, if the task was one of the chosen rounds."""
        if context.task_name != "round" or context.n_rounds % self.every:
            return False
        return bool(self.function(context.n_rounds, context.metrics))


class BoosterCallbacks(CallbackSupportMixin):
    """Gives a booster `set_callbacks`.

    It comes after the estimator's other bases, so that the booster is not a router of metadata.
    """

    _fit_atomically: Callable[..., Self]

    @with_callbacks
    def _fit_with_callbacks(
        self,
        fit: Callable[[Self, list[Listener]], None],
        is_warm: bool,
        n_rounds: int,
        X: Any,
        y: Any,
        **metadata: Any,
    ) -> Self:
        """As `_fit_atomically`. `fit` also gets what must listen to its rounds."""
        if not has_callbacks(self):
            return self._fit_atomically(lambda model: fit(model, []), is_warm)
        max_subtasks = n_rounds if isinstance(n_rounds, Integral) else None  # not checked yet
        context = self._init_callback_context(max_subtasks=max_subtasks)
        rows = {"estimator": self, "X": None if isinstance(X, RemoteTable) else X, "y": y}
        begin, end = (
            rows | {"metadata": callback_metadata(self, hook, metadata)}
            for hook in ("on_fit_task_begin", "on_fit_task_end")
        )
        context.call_on_fit_task_begin(**begin)
        self._fit_atomically(
            lambda model: fit(model, [_RoundTasks(context, model, begin, end)]), is_warm
        )
        context.call_on_fit_task_end(**end, reconstruction_attributes={})
        return self


class _RoundTasks(Listener):
    """`begin` and `end` are the arguments of the hooks, and `model` is the copy being fitted."""

    def __init__(
        self, context: Any, model: Any, begin: dict[str, Any], end: dict[str, Any]
    ) -> None:
        self._context, self._model, self._begin, self._end = context, model, begin, end

    def begin_round(self, fit: BoostingFit) -> None:
        self._round = self._context.subcontext(task_name="round")
        self._round.call_on_fit_task_begin(
            **self._begin, reconstruction_attributes=lambda: self._attributes(fit)
        )

    def end_round(self, n_rounds: int, fit: BoostingFit) -> bool:
        self._round.n_rounds, self._round.metrics = n_rounds, fit.history.latest()
        return self._round.call_on_fit_task_end(
            **self._end, reconstruction_attributes=lambda: self._attributes(fit)
        )

    def _attributes(self, fit: BoostingFit) -> dict[str, Any] | None:
        """Those of the model so far. They are gathered only for a hook that asks for it."""
        if not fit.trees:
            return None
        model = copy.copy(self._model)
        model._keep(fit._replace(history=fit.history.first(len(fit.trees))))  # a copy
        return vars(model)
