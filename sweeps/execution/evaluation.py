"""The evaluation stage: every missing chunk of every final run, as Ray tasks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from sweeps.console import Console
from sweeps.interrupts import check_interrupt
from sweeps.storage.sweep_folder import Entry, StoredRun
from trainable.errors import StorageError
from trainable.evaluation.chunks import Chunk
from trainable.evaluation.measure import count_test_images, measure_chunk, measure_in_worker
from trainable.evaluation.results import Evaluation, rounds_needed
from trainable.evaluation.settings import Attack
from trainable.redaction import redacted
from trainable.run.assets import Assets
from trainable.storage.launch import Launch
from trainable.storage.run_folder import RunFolder


class PendingEvaluations:
    """The chunks of test images that are still to be attacked.

    Search runs never meet the test split, and pruned and failed runs have nothing to test.
    """

    def __init__(
        self, runs: Iterable[StoredRun], attacks: Sequence[Attack], assets: Assets, launch: Launch
    ) -> None:
        self._assets = assets
        self._evaluations: dict[str, Evaluation] = {}
        self._chunks: list[tuple[Entry, Chunk]] = []
        self.failures: dict[str, str] = {}  # by the run's name
        for run in runs:
            if run.entry.role == "search" or not run.record.is_final:
                continue
            folder = RunFolder(run.folder.store, launch)
            evaluation = Evaluation(folder, attacks, count_test_images(folder, assets))
            if missing := evaluation.missing():
                self._evaluations[run.entry.run_id] = evaluation
                self._chunks += [(run.entry, chunk) for chunk in missing]
            else:
                evaluation.collect()
        self._left = Counter(entry.run_id for entry, _ in self._chunks)

    def __len__(self) -> int:
        return len(self._chunks)

    def run_here(self, console: Console, device: str) -> None:
        for entry, chunk in self._chunks:
            measure_chunk(self._evaluations[entry.run_id].folder, chunk, self._assets, device)
            self._count(entry, console)

    def run_on_ray(self, console: Console, allocation: Any) -> None:
        import ray

        # Without max_calls=0, Ray starts a new worker for every task on a GPU.
        resources = {"num_cpus": allocation.cpu, "num_gpus": allocation.gpu}
        measure = ray.remote(max_calls=0, max_retries=3, **resources)(measure_in_worker)
        assets = ray.put(self._assets)
        waiting = list(reversed(self._chunks))
        started: dict[Any, Entry] = {}
        while waiting or started:
            while waiting and len(started) < 2 * allocation.slots:
                entry, chunk = waiting.pop()
                folder = self._evaluations[entry.run_id].folder
                task = measure.remote(
                    folder, chunk, assets, allocation.device, allocation.stall_minutes
                )
                started[task] = entry
            check_interrupt()
            for task in ray.wait(list(started), timeout=0.5)[0]:
                entry = started.pop(task)
                try:
                    ray.get(task)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", error)
                    if isinstance(cause, StorageError) and str(cause).startswith("cannot write"):
                        raise cause from None
                    self.failures[entry.name] = redacted(f"{type(cause).__name__}: {cause}")
                self._count(entry, console)

    def _count(self, entry: Entry, console: Console) -> None:
        self._left[entry.run_id] -= 1
        if not self._left[entry.run_id]:
            self._evaluations.pop(entry.run_id).collect()
        done = len(self) - self._left.total()
        if console.is_due() or done == len(self):
            console.show(f"tested {done} of {len(self)} chunks of images")


def evaluate_here(
    runs: Sequence[StoredRun],
    attacks: Sequence[Attack],
    assets: Assets,
    launch: Launch,
    console: Console,
    device: str = "auto",
) -> None:
    """Measure what the runs' results lack, in this process."""
    for _ in range(rounds_needed(attacks)):
        PendingEvaluations(runs, attacks, assets, launch).run_here(console, device)
