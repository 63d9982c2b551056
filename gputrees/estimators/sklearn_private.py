"""The private scikit-learn names that this package relies on."""

from typing import Any

from sklearn.utils._param_validation import Interval, RealNotInt, StrOptions

__all__ = ["Interval", "RealNotInt", "StrOptions", "validate_parameters"]


def validate_parameters(estimator: Any) -> None:
    """Check an estimator's parameters against its `_parameter_constraints`."""
    estimator._validate_params()
