"""Python's collector, which at its own setting takes a third of the time of importing torch."""

import gc

_NEW_OBJECTS = 100_000  # between collections of the youngest; Python's own number is 700


def collect_rarely() -> None:
    """Set the collector for the rest of a process that is ours."""
    gc.set_threshold(_NEW_OBJECTS)
