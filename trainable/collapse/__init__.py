"""Catastrophic overfitting: the probe that measures it, the detector, and rescue from it."""
