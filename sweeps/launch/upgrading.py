"""Decides which runs of an earlier release a launch keeps, and says why it trains others again."""

from collections.abc import Callable, Iterator

from blacksmith.common.settings.identity import revised
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.sweeps.storage.sweep_folder import Entry, StoredCell, SweepFolder
from blacksmith.sweeps.sweep_file.plan import Cell, Plan
from blacksmith.trainable.run.earlier import correction_of, review, unreviewed_weights
from blacksmith.trainable.run.review import misjudgement


def keep_sound_runs(
    plan: Plan, earlier: SweepFolder, cells: list[StoredCell], say: Callable[[str], None] | None
) -> None:
    """Fill in `plan.assets.kept_ids`. Without `say`, nothing is measured and nothing is written."""
    stored_ids = set((earlier.store / "runs").names())
    listed: dict[str, list[Entry]] = {}
    for entry in earlier.entries():
        listed.setdefault(entry.cell.name, []).append(entry)
    for cell, stored in zip(plan.cells, cells, strict=True):
        asked = {entry.run_id: entry for entry in _asked_for(plan, cell, stored, earlier)}
        for run_id, entry in asked.items():
            if revised(run_id) in stored_ids:  # an earlier launch has replaced it
                continue
            if run_id in stored_ids and _is_from_earlier_release(earlier.run_folder(run_id)):
                _keep_if_sound(plan, cell, entry, earlier.run_folder(run_id), say)
        for entry in listed.get(cell.name, ()):
            folder = earlier.run_folder(entry.run_id)
            is_still_wanted = bool(stored.search) or entry.seed in plan.sweep.seeds
            if entry.run_id not in asked and is_still_wanted and _is_from_earlier_release(folder):
                _note_replacement(plan, entry, correction_of(folder.description(), cell.spec))


def _asked_for(plan: Plan, cell: Cell, stored: StoredCell, earlier: SweepFolder) -> Iterator[Entry]:
    if stored.search is None:
        for seed in plan.sweep.seeds:
            yield Entry(cell.spec.with_seed(seed).base_id, stored, seed)
    elif earlier.sweep.search:
        yield from earlier.entries_of(stored)


def _is_from_earlier_release(folder: RunFolder) -> bool:
    description = folder.read_description().content
    is_unrevised = description is not None and description.revision is None
    return is_unrevised and bool(folder.record().history)


def _keep_if_sound(
    plan: Plan, cell: Cell, entry: Entry, folder: RunFolder, say: Callable[[str], None] | None
) -> None:
    record = folder.record()
    is_unreviewed = bool(unreviewed_weights(record))
    if say is None:
        cause = misjudgement(record, folder.description().settings)
        if is_unreviewed and not cause:
            plan.notes.append("a launch first checks the weights of earlier runs by the cascade")
    else:
        if is_unreviewed:
            say(f"checking the stored weights of {entry.name} by the cascade")
        cause = review(folder, cell.spec.with_seed(entry.seed).settings, plan.assets)
    _note_replacement(plan, entry, cause)
    if cause is None:
        plan.assets.kept_ids.add(entry.run_id)
        if record.precision and cell.spec.settings.precision == "auto" and say:
            folder.shared_precision(record.precision)


def _note_replacement(plan: Plan, entry: Entry, cause: str | None) -> None:
    if cause is not None:
        plan.replaced[entry.run_id] = (
            f"{entry.name} is trained again, since {cause}. The earlier run stays in "
            f"runs/{entry.run_id}"
        )
