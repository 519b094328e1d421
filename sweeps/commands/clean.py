"""`blacksmith clean`: frees the space of what can be made again, and of runs that a user names."""

import json
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rich.filesize import decimal

from blacksmith.common.errors import InputError
from blacksmith.common.storage.run_folder import read_start
from blacksmith.common.storage.store import Store
from blacksmith.common.words import first_few
from blacksmith.sweeps.storage.locking import folder_lock, local_home
from blacksmith.sweeps.storage.sweep_folder import RUN_ID, SweepFolder
from blacksmith.sweeps.tracking.store import ARTIFACTS_FOLDER, WEIGHTS_FILE

_MOST_NAMED = 20

File = tuple[Store, str]


class Leftover(NamedTuple):
    """Files of one kind, each of which the product is known to have written."""

    what: str
    files: list[File]

    @property
    def size(self) -> int:
        listings = {place.path: place for place, _ in self.files}
        sizes = {path: place.sizes() for path, place in listings.items()}
        return sum(sizes[place.path][name] or 0 for place, name in self.files)


def clean(
    location: str, named: Sequence[str], say: Callable[[str], None], confirm: Callable[[], bool]
) -> None:
    """Say what can be deleted, and delete it if `confirm` agrees. `named` are ids of runs."""
    folder = SweepFolder.at(location)
    if not folder.is_sweep:
        raise InputError(
            f"{folder.store} is a single run, which keeps nothing that it does not need"
        )
    with folder_lock(folder.store):
        unlisted = _unlisted_runs(folder)
        for run_id in set(named) - set(unlisted):
            raise InputError(
                f"--run {run_id}: expected a run that the sweep neither lists nor goes on from. "
                f"Those are: {first_few(unlisted) or 'none'}"
            )
        _say_kept([_described(folder, run_id) for run_id in unlisted if run_id not in named], say)
        found = [leftover for leftover in _leftovers(folder, named) if leftover.files]
        if not found:
            say("There is nothing to free.")
            return
        total = decimal(sum(leftover.size for leftover in found))
        for leftover in found:
            say(f"{decimal(leftover.size):>10}  {leftover.what}")
        say(f"{total:>10}  in all")
        if not confirm():
            say("Nothing was deleted.")
            return
        for leftover in found:
            for place, name in leftover.files:
                place.delete(name)
                place.delete_if_empty()
        say(f"Freed {total}.")


def _unlisted_runs(folder: SweepFolder) -> list[str]:
    runs = folder.runs()
    if damage := folder.damage(runs):  # it may hide which runs are listed
        raise InputError(f"{damage[0]}. Mend that with `blacksmith run` first")
    kept = {entry.run_id for entry in folder.entries()}
    parents = [run.settings.get("init") for run in runs if run.description]
    kept.update(RUN_ID.findall(json.dumps([parents, folder.text()])))
    return [run_id for run_id in folder.run_ids() if run_id not in kept]


def _say_kept(runs: list[str], say: Callable[[str], None]) -> None:
    if runs:
        say("The sweep no longer lists these runs. They stay, unless you name them with --run:")
        for run in runs[:_MOST_NAMED]:
            say(f"  {run}")
    if len(runs) > _MOST_NAMED:
        say(f"  and {len(runs) - _MOST_NAMED} more")


def _leftovers(folder: SweepFolder, named: Sequence[str]) -> Iterator[Leftover]:
    for run_id in dict.fromkeys(named):
        what = f"{_described(folder, run_id)}, WHICH ONLY TRAINING CAN MAKE AGAIN"
        yield Leftover(what, folder.run_folder(run_id).own_files())
    yield Leftover(
        "MLflow's copies of weights, which `blacksmith ui` makes again", list(_copies(folder))
    )
    starts = folder.store / "starts"
    yield Leftover(
        "natural starts, which are made again if a run needs one",
        [(starts, name) for name in starts.names() if read_start(starts, name)],
    )


def _copies(folder: SweepFolder) -> Iterator[File]:
    """Yield MLflow's copies of weights. Their checksums tell them from users' own files."""
    selected = (folder.run_folder(run_id).record().selected_weights for run_id in folder.run_ids())
    originals = {weights.file.checksum for weights in selected if weights}
    for file in (local_home(folder.store) / ARTIFACTS_FOLDER).glob(f"*/artifacts/{WEIGHTS_FILE}"):
        content = file.read_bytes()
        if (len(content), zlib.crc32(content)) in originals:
            yield Store.at(file.parent), file.name


def _described(folder: SweepFolder, run_id: str) -> str:
    run = folder.run_folder(run_id)
    description = run.read_description().content
    if description is None:
        return run_id
    return f"{run_id}  {description.method} seed={description.seed} ({run.record().outcome})"
