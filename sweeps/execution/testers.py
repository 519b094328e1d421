"""Tests on Ray. Its workers are actors, which keep one GPU for life and their last network."""

from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import ray

from blacksmith.common.errors import Damaged, InputError, StorageError, StorageFull
from blacksmith.common.storage.launch import Launch
from blacksmith.sweeps.execution.cluster import Allocation, WaitNotice
from blacksmith.sweeps.execution.evaluation import Job
from blacksmith.sweeps.interrupts import check_interrupt
from blacksmith.trainable.evaluation.measure import Tester
from blacksmith.trainable.run.assets import Assets

_MOST_TRIES = 4  # of a chunk whose workers die, or cannot reach the storage

Ending = tuple[Job, Exception | None]


@dataclass
class _Worker:
    actor: Any
    job: Job | None = None  # the latest; None until the actor has started


class TesterPool:
    """Hands chunks to actors. Each gets one run's chunks in a row, so it loads the weights once."""

    def __init__(
        self, assets: Assets, allocation: Allocation, launch: Launch, notice: WaitNotice
    ) -> None:
        self._assets = ray.put(assets)
        self._allocation = allocation
        self._launch = launch
        self._notice = notice
        self._remote = ray.remote(num_cpus=allocation.cpu, num_gpus=allocation.gpu)(Tester)
        self._workers: dict[Any, _Worker] = {}  # by what each is waited for with
        self._waiting: dict[str, deque[Job]] = {}  # by the run's id
        self._tries: Counter[Job] = Counter()

    def measure(self, jobs: Iterable[Job]) -> Generator[Ending, None, None]:
        """Measure the jobs, and yield each as it ends, with its error if it failed."""
        for job in jobs:
            self._queue(job)
        try:
            while self._waiting or self._busy():
                self._ask_for_workers()
                self._notice.update(has_a_place=bool(self._busy()))
                check_interrupt()
                for call in ray.wait(list(self._workers), timeout=0.5)[0]:
                    yield from self._take_in(call)
        finally:
            for worker in self._workers.values():
                ray.kill(worker.actor)

    def _queue(self, job: Job) -> None:
        self._waiting.setdefault(job.entry.run_id, deque()).append(job)

    def _busy(self) -> list[Job]:
        return [worker.job for worker in self._workers.values() if worker.job]

    def _ask_for_workers(self) -> None:
        allocation = self._allocation
        waiting = sum(map(len, self._waiting.values()))
        wanted = min(allocation.slots, len(self._busy()) + min(waiting, allocation.most_waiting))
        for _ in range(wanted - len(self._workers)):
            actor = self._remote.remote(self._assets, allocation.device)
            self._workers[actor.__ray_ready__.remote()] = _Worker(actor)

    def _take_in(self, call: Any) -> Iterator[Ending]:
        worker = self._workers.pop(call)
        try:
            ray.get(call)
        except ray.exceptions.RayError as error:
            ray.kill(worker.actor)  # after a CUDA fault, its process can compute nothing more
            # A worker that cannot even start counts against a job, or this would never end.
            if (job := worker.job or self._next_job(None)) is not None:
                yield from self._after_error(job, error)
            return
        ended = worker.job
        worker.job = self._next_job(ended)
        if (job := worker.job) is None:
            ray.kill(worker.actor)  # so that the autoscaler can let its node go
        else:
            minutes = self._allocation.stall_minutes
            is_first_try = not self._tries[job]
            call = worker.actor.measure_or_exit.remote(job.folder, job.chunk, minutes, is_first_try)
            self._workers[call] = worker
        if ended is not None:
            yield ended, None

    def _next_job(self, last: Job | None) -> Job | None:
        """Take a job of the same run, or else of one that no worker has, or else of the longest."""
        if not self._waiting:
            return None
        if last is not None and last.entry.run_id in self._waiting:
            run_id = last.entry.run_id
        else:
            taken = {job.entry.run_id for job in self._busy()}
            free = next((run_id for run_id in self._waiting if run_id not in taken), None)
            run_id = free or max(self._waiting, key=lambda run_id: len(self._waiting[run_id]))
        job = self._waiting[run_id].popleft()
        if not self._waiting[run_id]:
            del self._waiting[run_id]
        return job

    def _after_error(self, job: Job, error: Any) -> Iterator[Ending]:
        has_died = not isinstance(error, ray.exceptions.RayTaskError)
        cause = error if has_died else error.cause
        if isinstance(cause, StorageFull):
            raise cause from None
        lost_storage = isinstance(cause, StorageError) and not isinstance(cause, Damaged)
        if lost_storage:
            self._launch.check_writable()
        self._tries[job] += 1
        had_graphs = self._allocation.gpu and self._tries[job] == 1  # later tries have none
        may_pass = has_died or lost_storage or (had_graphs and not isinstance(cause, InputError))
        if may_pass and self._tries[job] < _MOST_TRIES:
            self._queue(job)
            return
        yield job, cause
        # The test cannot be completed, and each of its other chunks could cost another worker.
        for other in self._waiting.pop(job.entry.run_id, ()):
            if isinstance(cause, InputError) or other.chunk.attack == job.chunk.attack:
                yield other, cause
            else:
                self._queue(other)
