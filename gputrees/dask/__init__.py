"""Fitting and predicting on a Dask cluster. The model is the one that a single machine gives."""

from gputrees.extras import require

require("distributed", "dask")

from gputrees.dask.api import fit, predict, predict_proba  # noqa: E402

__all__ = ["fit", "predict", "predict_proba"]
