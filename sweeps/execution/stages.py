"""A launch's two stages on Ray, training and testing. Ray starts only if one of them has work."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cached_property
from typing import TYPE_CHECKING, Self

from sweeps.console import Console
from sweeps.execution.evaluation import PendingEvaluations
from sweeps.execution.ray_session import ray_session
from sweeps.launch.opening import OpenSweep
from sweeps.storage.sweep_folder import StoredRun
from sweeps.sweep_file.schema import Resources
from sweeps.tracking.mirror import Mirror
from trainable.evaluation.results import rounds_needed
from trainable.evaluation.settings import Attack
from trainable.run.assets import Assets
from trainable.storage.launch import Launch

if TYPE_CHECKING:
    from sweeps.execution.cluster import Allocation


class Stages:
    """Holds Ray from its first use to the end of the `with` block.

    Modules that import Ray are imported only after that, since Ray reads its settings on import.
    """

    def __init__(
        self,
        launch: Launch,
        assets: Assets,
        resources: Resources,
        address: str | None,
        parallel: int | None,
        console: Console,
    ) -> None:
        self._launch = launch
        self._assets = assets
        self._resources = resources
        self._address = address
        self._parallel = parallel
        self._console = console
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def train(self, sweep: OpenSweep, mirror: Mirror) -> None:
        """Train whatever the sweep's queue holds."""
        if sweep.queue.is_done():
            return
        allocation = self._allocation
        from sweeps.execution.tuning import train_all

        train_all(sweep, allocation, mirror, self._console)

    def test(self, runs: Sequence[StoredRun], attacks: Sequence[Attack]) -> dict[str, str]:
        """Measure what the runs' results lack. Returns the cause for each run whose test failed."""
        failures: dict[str, str] = {}
        for _ in range(rounds_needed(attacks)):
            healthy = [run for run in runs if run.entry.name not in failures]
            pending = PendingEvaluations(healthy, attacks, self._assets, self._launch)
            if pending.jobs:
                self._measure(pending)
            failures |= pending.failures
        return {f"{name} (its test)": cause for name, cause in failures.items()}

    def _measure(self, pending: PendingEvaluations) -> None:
        allocation = self._allocation
        from sweeps.execution.cluster import WaitNotice
        from sweeps.execution.testers import TesterPool

        notice = WaitNotice(allocation, self._console)
        pool = TesterPool(self._assets, allocation, self._launch, notice)
        with closing(pool.measure(pending.jobs)) as endings:
            for job, error in endings:
                pending.note_ending(job, error, self._console)

    @cached_property
    def _allocation(self) -> "Allocation":
        is_own = self._stack.enter_context(ray_session(self._address))
        from sweeps.execution import cluster
        from sweeps.tune.searcher import make_shippable

        allocation = cluster.allocate(self._resources, self._parallel)
        if warning := cluster.guessed_gpu_warning(self._resources, allocation):
            self._console.warn(warning)
        make_shippable(self._assets)
        if not is_own:
            cluster.check_workers(self._launch, allocation)
        return allocation
