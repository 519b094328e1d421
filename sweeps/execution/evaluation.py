"""The evaluation stage: every missing chunk of every final run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.words import redacted
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredRun
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.chunks import Chunk
from blacksmith.trainable.evaluation.measure import Tester
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.evaluation.results import Evaluation, rounds_needed
from blacksmith.trainable.evaluation.stored_data import count_test_images
from blacksmith.trainable.run.assets import Assets


@dataclass(frozen=True, eq=False)
class Job:
    """One chunk of one run's test."""

    entry: Entry
    folder: RunFolder
    chunk: Chunk


class PendingEvaluations:
    """The chunks of test images that are still to be attacked.

    Search runs never meet the test split, and pruned and failed runs have nothing to test.
    """

    def __init__(
        self, runs: Iterable[StoredRun], attacks: Sequence[Attack], assets: Assets, launch: Launch
    ) -> None:
        self._evaluations: dict[str, Evaluation] = {}
        self.jobs: list[Job] = []
        self.failures: dict[str, str] = {}  # by the run's name
        for run in runs:
            if run.entry.role == "search" or not run.record.is_final:
                continue
            folder = RunFolder(run.folder.store, launch)
            checked = checked_attacks(attacks, run.settings["norm"], assets.code)
            evaluation = Evaluation(folder, checked, count_test_images(folder, assets))
            if missing := evaluation.missing():
                self._evaluations[run.entry.run_id] = evaluation
                # Those of the same weights in a row, since a tester keeps only one network.
                missing.sort(key=lambda chunk: chunk.weights.file.name)
                self.jobs += [Job(run.entry, folder, chunk) for chunk in missing]
            else:
                evaluation.collect()
        assets.code.store_in(launch.store)
        self._left = Counter(job.entry.run_id for job in self.jobs)

    def note_ending(self, job: Job, error: Exception | None, console: Console) -> None:
        """Take in a job's ending, and store its run's results if that was the last one."""
        if error is not None:
            self.failures[job.entry.name] = redacted(f"{type(error).__name__}: {error}")
        run_id = job.entry.run_id
        self._left[run_id] -= 1
        if not self._left[run_id]:
            self._evaluations.pop(run_id).collect()
        done = len(self.jobs) - self._left.total()
        if console.is_due() or done == len(self.jobs):
            console.show(f"tested {done} of {len(self.jobs)} chunks of images")


def evaluate_here(
    runs: Sequence[StoredRun],
    attacks: Sequence[Attack],
    assets: Assets,
    launch: Launch,
    console: Console,
    device: str = "auto",
) -> None:
    """Measure what the runs' results lack, in this process."""
    tester = Tester(assets, device)
    for _ in range(rounds_needed(attacks)):
        pending = PendingEvaluations(runs, attacks, assets, launch)
        for job in pending.jobs:
            tester.measure(job.folder, job.chunk)
            pending.note_ending(job, None, console)
