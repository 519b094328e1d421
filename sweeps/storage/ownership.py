"""Keeps a launch from overwriting a user's files, or taking over another sweep's folder."""

from collections.abc import Iterable

from blacksmith.common.columns import EPOCHS_FILE, RUNS_FILE
from blacksmith.common.errors import Damaged, InputError
from blacksmith.common.storage.copies import COPIES_FOLDER, either_exists
from blacksmith.common.storage.launch import LAUNCH_FILE, last_heartbeat
from blacksmith.common.storage.run_folder import SETTINGS_FILE, RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.common.yaml_text import load_yaml
from blacksmith.sweeps.storage.sweep_folder import StoredCell, SweepFolder
from blacksmith.sweeps.sweep_file.stored_text import SWEEP_FILE, is_stored

_RUN_FILES = (SETTINGS_FILE, LAUNCH_FILE, RUNS_FILE, EPOCHS_FILE, "evaluations")
_SWEEP_FILES = (SWEEP_FILE, LAUNCH_FILE, RUNS_FILE, EPOCHS_FILE, "report.html", "mlflow.db")
_STUDY_FILE = "optuna.db"


def check_folder_for_sweep(store: Store, is_search: bool) -> SweepFolder | None:
    """Refuse a folder with files that a launch would overwrite. Returns the sweep that is there."""
    if RunFolder(store).read_description().content is not None:
        raise InputError(f"{store} holds a single run. Give the sweep another folder with --out")
    if _is_users_sweep_file(store):
        raise InputError(
            f"{store}/{SWEEP_FILE} was not written by a launch, and a sweep's folder keeps its own "
            "file of that name. Give `blacksmith run` another folder with --out"
        )
    earlier = _readable_sweep(store)
    if earlier is None and last_heartbeat(store) is None:
        _refuse_any_of(store, [*_SWEEP_FILES, _STUDY_FILE] if is_search else _SWEEP_FILES, "sweep")
    elif is_search and earlier and not (earlier.sweep.search or store.exists("search")):
        _refuse_any_of(store, [_STUDY_FILE], "sweep")
    return earlier


def check_same_sweep(earlier: SweepFolder, name: str, work: set[str]) -> None:
    """Refuse another sweep's folder. `work` has the ids of this sweep's runs or searches."""
    if name != earlier.sweep.name and work_of(earlier.cells) - work:
        raise InputError(
            f"{earlier.store} holds the sweep '{earlier.sweep.name}', and this one is '{name}'. "
            f"Give it another folder with --out, or add 'name={earlier.sweep.name}' if it is an "
            "edit of that sweep"
        )


def check_folder_for_run(store: Store, run_id: str) -> None:
    """Refuse a folder that holds a sweep, another run, or files that a run would overwrite."""
    if either_exists(store, SWEEP_FILE):
        raise InputError(f"{store} has a {SWEEP_FILE}. Give the run a folder of its own with --out")
    description = RunFolder(store).read_description().content
    if description is not None:
        if description.run_id != run_id:
            raise InputError(
                f"{store} holds a run with other settings, data or code. Give --out another folder"
            )
        return
    # Weights and manifests without settings could be of any run.
    taken = [name for name in store.names() if name.endswith(".safetensors")]
    taken += [SETTINGS_FILE] if last_heartbeat(store) else _RUN_FILES
    _refuse_any_of(store, taken, "run")


def _readable_sweep(store: Store) -> SweepFolder | None:
    if not either_exists(store, SWEEP_FILE):
        return None
    folder = SweepFolder(store)
    try:
        folder.check_readable()
    except Damaged:
        return None
    return folder


def _is_users_sweep_file(store: Store) -> bool:
    text = store.read_as(SWEEP_FILE, bytes)
    if text is None or is_stored(text):
        return False
    if not (store.exists(COPIES_FOLDER) or last_heartbeat(store)):
        return True
    try:
        content = load_yaml(text, SWEEP_FILE)
    except InputError:
        return False  # our own, and damaged
    return isinstance(content, dict) and "plan" not in content and "format" not in content


def _refuse_any_of(store: Store, names: Iterable[str], what: str) -> None:
    if found := sorted(set(names).intersection(store.names())):
        raise InputError(
            f"{store} holds {', '.join(found)}, which a {what} would overwrite or mistake for its "
            f"own. Give the {what} another folder with --out"
        )


def work_of(cells: Iterable[StoredCell]) -> set[str]:
    """Return the ids of the cells' runs, or of their searches."""
    return {name for cell in cells for name in (cell.search or cell.runs).split()}
