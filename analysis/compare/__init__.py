"""Runs gathered into groups, and the statistics that compare the groups."""
