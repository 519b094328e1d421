"""`blacksmith verify`: checks that a folder's figures still follow from its weights and data."""

import random
from collections.abc import Callable, Iterator

from blacksmith.common.errors import InputError, StorageError
from blacksmith.common.storage.copies import either_exists
from blacksmith.common.storage.run_folder import TESTS_FOLDER
from blacksmith.common.words import counted
from blacksmith.sweeps.commands.trusting import trusted_copies
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder
from blacksmith.trainable.attacks.settings import column_names
from blacksmith.trainable.data.loading import data_of
from blacksmith.trainable.evaluation.chunks import Result, chunks_of
from blacksmith.trainable.evaluation.measure import Tester
from blacksmith.trainable.evaluation.results import RESULTS_FILE
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.hardware import Hardware

# The shares of the images whose verdict may change, since other hardware rounds otherwise.
_CLEAN_CHANGES = 0.002
_ATTACKED_CHANGES = 0.02
_MOST_PASSES = 1000  # for each robust image; a slower attack is not repeated


def verify(location: str, sampled: int, device: str, say: Callable[[str], None]) -> bool:
    """Check every run's files, and test some runs again. Nothing is written."""
    folder = SweepFolder.at(location)
    runs = folder.runs()
    faults = folder.damage([])
    intact = []
    for run in runs:
        if fault := _fault_in_files(run):
            faults.append(f"{_named(run)}: {fault}")
        elif run.results:
            intact.append(run)
    for fault in faults:
        say(f"FAILED  {fault}")
    if not (intact or faults):
        raise InputError(f"{folder.store} has no tested run. See `blacksmith status`")
    Hardware.pick(device=device)
    assets = Assets()
    assets.code.bundles |= trusted_copies(folder)
    tester = Tester(assets, device)
    sample = random.sample(intact, min(sampled, len(intact)))
    for run in sorted(sample, key=intact.index):
        holds, texts = zip(*_tested_again(run, tester, assets), strict=True)
        say(f"{'ok' if all(holds) else 'FAILED':8}{_named(run)}: {'; '.join(texts)}")
        if not all(holds):
            faults.append(_named(run))
    done = f"Checked the files of {counted(len(runs), 'run')}, and tested {len(sample)} again."
    say(f"{done} {counted(len(faults), 'check')} failed." if faults else f"{done} All holds.")
    return not faults


def _named(run: StoredRun) -> str:
    return f"{run.entry.name} ({run.entry.run_id})"


def _fault_in_files(run: StoredRun) -> str | None:
    if run.description is None or run.damage:
        return run.damage[0]
    if run.description.run_id != run.entry.run_id:
        return f"its folder holds the run {run.description.run_id}"
    if damage := run.folder.inspect(checksums=True)[1]:
        return damage[0]
    was_tested = either_exists(run.folder.store / TESTS_FOLDER, RESULTS_FILE)
    if run.record.is_final and was_tested and not run.results:
        return "its stored tests are of other weights than it has now"
    return None


def _tested_again(run: StoredRun, tester: Tester, assets: Assets) -> Iterator[tuple[bool, str]]:
    """Yield whether each figure holds, with what was found."""
    assert run.description is not None
    columns = column_names([result.attack for result in run.results])
    try:
        source = assets.source(data_of(run.description))
        if run.record.data_digest not in (None, source.digest):
            yield False, "its data has changed since it was trained"
        for result in run.results:
            name = columns[result.attack]
            if result.attack.own or result.attack.kind.passes > _MOST_PASSES:
                yield True, f"{name} was not repeated"
            else:
                yield _compared(name, result, run, tester)
    except (InputError, StorageError) as error:
        yield False, f"it could not be tested: {error}"


def _compared(name: str, result: Result, run: StoredRun, tester: Tester) -> tuple[bool, str]:
    """Repeat a clean test on all of its images, and an attack on its first chunk."""
    assert run.description is not None
    is_clean = result.attack.name == "clean"
    chunks = chunks_of(
        result.attack,
        result.weights,
        result.images,
        epsilon=result.epsilon,
        training_batch=run.description.batch_size,
    )
    repeated = chunks if is_clean else chunks[:1]
    found = "".join(tester.measured(run.folder, chunk).flags["robust"] for chunk in repeated)
    stored = result.flags["robust"][: len(found)]
    changes = sum(now != before for now, before in zip(found, stored, strict=True))
    allowed = max(1, (_CLEAN_CHANGES if is_clean else _ATTACKED_CHANGES) * len(found))
    now, before = (flags.count("1") / len(flags) for flags in (found, stored))
    text = f"{name} {now:.1%} on {len(found)} images"
    if changes:
        text += f", where it was {before:.1%}, with {counted(changes, 'other verdict')}"
    return changes <= allowed, text
