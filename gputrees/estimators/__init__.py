"""The scikit-learn surface: parameters, validation and fitted attributes."""
