"""Taking over the models of scikit-learn, XGBoost and LightGBM, by way of Treelite."""

from gputrees.importing.models import import_model

__all__ = ["import_model"]
