"""A launch's two stages on Ray, training and testing. Ray starts only if one of them has work."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.requests import Requests
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.execution.evaluation import PendingEvaluations
from blacksmith.sweeps.execution.ray_session import ray_session
from blacksmith.sweeps.launch.opening import OpenSweep
from blacksmith.sweeps.storage.sweep_folder import StoredRun
from blacksmith.sweeps.sweep_file.schema import Resources
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.checkup.cost import share_for
from blacksmith.trainable.evaluation.results import rounds_needed
from blacksmith.trainable.run.assets import Assets

if TYPE_CHECKING:
    from blacksmith.sweeps.execution.cluster import Allocation


@dataclass
class Stages:
    """Holds Ray from its first use to the end of the `with` block.

    Modules that import Ray are imported only after that, since Ray reads its settings on import.
    """

    launch: Launch
    assets: Assets
    resources: Resources
    address: str | None
    parallel: int | None
    console: Console
    _stack: ExitStack = field(default_factory=ExitStack)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def is_paused(self) -> bool:
        """Return whether `blacksmith pause` has asked this launch to end."""
        return Requests(self.launch.store).is_paused(self.launch.id)

    def train(self, sweep: OpenSweep, mirror: Mirror) -> None:
        """Train whatever the sweep's queue holds."""
        if sweep.queue.is_done():
            return
        if self._allocation.gpu and self.resources.gpu == "auto":
            self._pack(sweep)
        from blacksmith.sweeps.execution.tuning import train_all

        train_all(sweep, self._allocation, mirror, self.console)

    def test(self, runs: Sequence[StoredRun], attacks: Sequence[Attack]) -> dict[str, str]:
        """Measure what the runs' results lack. Returns the cause for each run whose test failed."""
        failures: dict[str, str] = {}
        for _ in range(rounds_needed(attacks)):
            healthy = [run for run in runs if run.entry.name not in failures]
            pending = PendingEvaluations(healthy, attacks, self.assets, self.launch)
            if pending.jobs and not self.is_paused():
                self._measure(pending)
            failures |= pending.failures
        return {f"{name} (its test)": cause for name, cause in failures.items()}

    def _pack(self, sweep: OpenSweep) -> None:
        from blacksmith.sweeps.execution import cluster, packing

        count = packing.runs_on_each_gpu(
            sweep.plan, self.launch.store, self._allocation, self.console
        )
        share = sweep.queue.device_share = share_for(count)
        self.console.say(f"{sweep.plan.sweep.name}: resources.gpu=auto is {share:g} here")
        shared = self.resources.model_copy(update={"gpu": share})
        self._allocation = cluster.allocate(shared, self.parallel)

    def _measure(self, pending: PendingEvaluations) -> None:
        allocation = self._allocation
        from blacksmith.sweeps.execution.cluster import WaitNotice
        from blacksmith.sweeps.execution.testers import TesterPool

        notice = WaitNotice(allocation, self.console)
        pool = TesterPool(self.assets, allocation, self.launch, notice)
        with closing(pool.measure(pending.jobs)) as endings:
            for job, error in endings:
                pending.note_ending(job, error, self.console)
                if self.is_paused():
                    return

    @cached_property
    def _allocation(self) -> "Allocation":
        is_own = self._stack.enter_context(ray_session(self.address))
        from blacksmith.sweeps.execution import cluster
        from blacksmith.sweeps.tune.searcher import make_shippable

        allocation = cluster.allocate(self.resources, self.parallel)
        if warning := cluster.guessed_gpu_warning(self.resources, allocation):
            self.console.warn(warning)
        make_shippable(self.assets)
        if not is_own:
            cluster.check_workers(self.launch, allocation)
        return allocation
