"""Finds out what a machine can do, and how fast, before days are spent on it."""
