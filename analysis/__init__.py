"""Finished runs: their loading, statistics, tables and plots."""
