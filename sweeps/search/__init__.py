"""Optuna studies and ASHA's rungs, each within one cell of a sweep."""
