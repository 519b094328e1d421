"""Turns a sweep file and its overrides into validated settings. Only `plan` needs torch."""
