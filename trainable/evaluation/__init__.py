"""Tests of a run's weights. Only `measure` needs torch."""
