"""Every decision that shapes a model, written once and compiled for both devices."""
