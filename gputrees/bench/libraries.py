"""The libraries that are timed, and when one's time would not be its own."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gputrees.backend import gpus
from gputrees.bench import boosters, forests
from gputrees.bench.cases import Case, TrainTest
from gputrees.bench.forests import Setup

Builder = Callable[[Any, Setup], Any]


class Library(NamedTuple):
    """A library on one device, and how to build its forest and its booster, if it has them."""

    name: str
    module: str
    forest: Builder | None
    booster: Builder | None = None
    device: str | None = None

    @property
    def is_ours(self) -> bool:
        """Whether it is one of gputrees' backends."""
        return self.module == "gputrees"

    def enters(self, case: Case) -> bool:
        """XGBoost's forests are compared only at a limited depth."""
        is_too_deep = self.forest is forests.xgboost and (case.max_depth or 99) > 16
        return bool(self.booster if case.rounds else self.forest and not is_too_deep)

    def absence(self) -> str | None:
        """Why it cannot run on this machine, or None."""
        if importlib.util.find_spec(self.module.partition(".")[0]) is None:
            return "not installed"
        return (
            "no GPU"
            if self.device == "cuda" and not gpus.has_card() and gpus.find_problem(None)
            else None
        )

    def objection(self, data: TrainTest, case: Case) -> str | None:
        """Why its time on this case would not be its own, or None."""
        if self.name == "onedal" and not _is_plain(data, case):
            return "falls back to scikit-learn's code"
        return None

    def build(self, data: TrainTest, case: Case, parameters: dict[str, Any]) -> Any:
        """An estimator that is not fitted yet."""
        builder = self.booster if case.rounds else self.forest
        assert builder
        options = {"max_depth": case.max_depth, "random_state": 0} | parameters
        if self.device:
            options["device"] = self.device
        return builder(importlib.import_module(self.module), Setup(data, case, options))

    def fell_back(self, model: Any) -> bool:
        """XGBoost moves to the CPU when it finds no GPU."""
        if self.module != "xgboost" or self.device != "cuda":
            return False
        return '"device":"cuda' not in model.get_booster().save_config()


def _is_plain(data: TrainTest, case: Case) -> bool:
    if not isinstance(data.X, np.ndarray) or case.criterion or case.single_tree:
        return False
    return data.y.ndim == 1 and data.weights is None and bool(np.isfinite(data.X).all())


LIBRARIES = {
    library.name: library
    for library in [
        Library("gputrees-cpu", "gputrees", forests.like_sklearn, boosters.like_sklearn, "cpu"),
        Library("gputrees-cuda", "gputrees", forests.like_sklearn, boosters.like_sklearn, "cuda"),
        Library("onedal", "sklearnex.ensemble", forests.like_sklearn),
        Library("scikit-learn", "sklearn.ensemble", forests.like_sklearn, boosters.like_sklearn),
        Library("lightgbm", "lightgbm", None, boosters.lightgbm),
        Library("xgboost", "xgboost", forests.xgboost, boosters.xgboost),
        Library("xgboost-cuda", "xgboost", forests.xgboost, boosters.xgboost, "cuda"),
    ]
}
