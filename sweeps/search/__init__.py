"""An Optuna search in one cell of a sweep."""
