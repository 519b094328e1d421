"""`blacksmith clean`: frees the space of what a sweep no longer lists, or can make again."""

import re
from collections.abc import Callable
from typing import NamedTuple

from rich.filesize import decimal

from sweeps.storage.locking import driver_lock, local_home
from sweeps.storage.sweep_folder import SweepFolder
from sweeps.tracking.store import copied_artifacts
from trainable.errors import InputError
from trainable.storage.store import Store

_DIGEST = re.compile(r"[0-9a-f]{16}")
_MOST_NAMED = 20


class Leftover(NamedTuple):
    """Folders of one kind that can go."""

    what: str
    folders: list[Store]
    names: list[str]  # of those whose loss is final


def clean(location: str, say: Callable[[str], None], confirm: Callable[[], bool]) -> None:
    """Say what can be deleted, and delete it if `confirm` agrees. No listed run is touched."""
    folder = SweepFolder.at(location)
    if not folder.is_sweep:
        raise InputError(
            f"{folder.store} is a single run, which keeps nothing that it does not need"
        )
    with driver_lock(folder.store):
        found = [leftover for leftover in _leftovers(SweepFolder(folder.store)) if leftover.folders]
        sizes = [sum(store.total_size() for store in leftover.folders) for leftover in found]
        if not found:
            say("There is nothing to free.")
            return
        for leftover, size in zip(found, sizes, strict=True):
            say(f"{decimal(size):>10}  {leftover.what}")
            for name in leftover.names[:_MOST_NAMED]:
                say(f"{'':12}  {name}")
            if len(leftover.names) > _MOST_NAMED:
                say(f"{'':12}  and {len(leftover.names) - _MOST_NAMED} more")
        say(f"{decimal(sum(sizes)):>10}  in all")
        if not confirm():
            say("Nothing was deleted.")
            return
        for leftover in found:
            for store in leftover.folders:
                store.delete_folder()
        say(f"Freed {decimal(sum(sizes))}.")


def _leftovers(folder: SweepFolder) -> list[Leftover]:
    runs = folder.runs()
    if damage := folder.damage(runs):  # it may hide which runs are listed
        raise InputError(f"{damage[0]}. Mend that with `blacksmith run` first")
    store = folder.store
    kept = {entry.run_id for entry in folder.entries()}
    parents = [run.settings.get("init") or "" for run in runs if run.description]
    kept.update(_DIGEST.findall(" ".join(parents)))
    unlisted = [run_id for run_id in _digests_in(store / "runs") if run_id not in kept]
    studies = set(_digests_in(store / "search")) - {cell.search for cell in folder.cells}
    copies = [Store.at(path) for path in copied_artifacts(local_home(store))]
    return [
        Leftover(
            "runs that the sweep no longer lists. THESE CANNOT BE REBUILT:",
            [store / "runs" / run_id for run_id in unlisted],
            [_described(folder, run_id) for run_id in unlisted],
        ),
        Leftover(
            "searches that the sweep no longer lists. THESE CANNOT BE REBUILT:",
            [store / "search" / name for name in sorted(studies)],
            sorted(studies),
        ),
        Leftover(
            "MLflow's copies of weights and reports, which `blacksmith ui` makes again", copies, []
        ),
        Leftover(
            "natural starts, which are trained again if a run needs one",
            [store / "starts"] if (store / "starts").names() else [],
            [],
        ),
    ]


def _digests_in(store: Store) -> list[str]:
    return [
        name
        for name, size in sorted(store.sizes().items())
        if size is None and _DIGEST.fullmatch(name)
    ]


def _described(folder: SweepFolder, run_id: str) -> str:
    run = folder.run_folder(run_id)
    description = run.read_description().content
    if description is None:
        return run_id
    settings = description["settings"]
    return (
        f"{run_id}  {settings['method']['name']} seed={settings['seed']} ({run.record().outcome})"
    )
