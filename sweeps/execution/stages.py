"""A launch's two stages on Ray, which starts only if one of them has work."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, Self

from sweeps.execution.agenda import Agenda
from sweeps.execution.ray_session import ray_session
from sweeps.execution.testing import Tests
from sweeps.folder import StoredRun
from sweeps.progress import Progress
from sweeps.spec.schema import Resources
from trainable.assets import Assets
from trainable.evaluation.settings import Attack
from trainable.storage.launch import Launch

if TYPE_CHECKING:
    from sweeps.execution.cluster import Allocation


class Stages:
    def __init__(
        self,
        launch: Launch,
        assets: Assets,
        resources: Resources,
        address: str | None,
        progress: Progress,
    ) -> None:
        self._launch, self._assets, self._resources = launch, assets, resources
        self._address, self._progress = address, progress
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def train(self, agenda: Agenda, attacks: Sequence[Attack]) -> None:
        if agenda.is_done():
            return
        allocation = self._allocation
        from sweeps.execution.tuning import train_all

        self._progress.follow(agenda)
        train_all(
            agenda, self._assets, attacks, allocation, self._progress.tick, self._progress.warn
        )

    def test(self, runs: Iterable[StoredRun], attacks: Sequence[Attack]) -> dict[str, str]:
        """Returns the cause for each run whose test failed."""
        if tests := Tests(runs, attacks, self._assets, self._launch):
            tests.run_on_ray(self._progress, self._allocation)
        return tests.failures

    @cached_property
    def _allocation(self) -> "Allocation":
        is_own = self._stack.enter_context(ray_session(self._address))
        from sweeps.execution import cluster  # only now, since importing Ray reads its settings

        allocation = cluster.allocate(self._resources)
        cluster.make_shippable(self._assets)
        if not is_own:
            cluster.check_workers(self._launch, allocation)
        return allocation
