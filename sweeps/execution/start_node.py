"""`ray start --block` without the dashboard, which asks cloud metadata addresses. For slurm.sh."""

import sys

from ray.scripts.scripts import start

from blacksmith.sweeps.execution.ray_private import no_dashboard

if __name__ == "__main__":
    with no_dashboard():
        start([*sys.argv[1:], "--block", "--disable-usage-stats"])
