"""Tests of a run's weights. Their settings, results and summary are read without torch."""
