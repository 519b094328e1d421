"""The CPUs that this process may use."""

import os


def usable_cpus() -> int:
    """Those of its CPU set, as Slurm or `taskset` gives one. macOS has no such sets."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
