"""`blacksmith pause`, `cancel` and `try`. Each leaves a request, which a launch heeds."""

import os
from collections.abc import Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.settings.merging import flattened
from blacksmith.common.storage.launch import last_heartbeat
from blacksmith.common.storage.requests import Requests
from blacksmith.common.words import first_few
from blacksmith.sweeps.search.dimensions import check_recipe
from blacksmith.sweeps.storage.locking import has_driver
from blacksmith.sweeps.storage.stored_search import StoredSearch, stored_searches
from blacksmith.sweeps.storage.sweep_folder import StoredRun, SweepFolder
from blacksmith.sweeps.sweep_file.reading import Overrides, parse_overrides

_SHORTEST_PREFIX = 6  # of a run's id, so that it is not taken for a candidate's number


def pause(location: str | os.PathLike[str]) -> str:
    """Ask the folder's launch to end once the epochs in training are stored."""
    store = _sweep_at(location).store
    beat = last_heartbeat(store)
    if beat is None or not has_driver(store):
        raise InputError(f"no launch is at work in {store}")
    Requests(store).pause(beat.id)
    return "The launch ends once the epochs in training are stored. Its command resumes it."


def cancel(location: str | os.PathLike[str], names: Sequence[str], cell: str | None = None) -> str:
    """End runs or candidates for good. A name is a run's id or its start, or a number."""
    folder = _sweep_at(location)
    runs = folder.runs()
    searches = [s for s in stored_searches(folder, runs) if cell in (None, s.cell.name)]
    numbers = [name.removeprefix("#") for name in names if len(name) < _SHORTEST_PREFIX]
    # Every name is checked before anything is cancelled.
    candidates = [(_search_with(number, searches), int(number)) for number in numbers]
    named = [_open_run(name, runs) for name in names if len(name) >= _SHORTEST_PREFIX]
    requests = Requests(folder.store)
    for run in named:
        requests.cancel_run(run.entry.run_id)
    for search, number in candidates:
        requests.cancel_candidate(str(search.cell.search), number)
        for run in search.runs.values():
            if run.entry.candidate == number and not run.record.is_final:
                requests.cancel_run(run.entry.run_id)
    ended = [run.entry.name for run in named] + [f"{s.cell.name} #{n}" for s, n in candidates]
    return f"Cancelled: {first_few(ended)}. An epoch in training is still stored."


def try_values(location: str | os.PathLike[str], values: Overrides) -> str:
    """Queue a candidate of the user's own in each cell of a search."""
    folder = _sweep_at(location)
    if folder.sweep.search is None:
        raise InputError(f"{folder.store} holds no search. Add the values to the sweep's grid")
    recipe = flattened(parse_overrides(values))
    check_recipe(recipe, folder.sweep.search.space, "try")
    Requests(folder.store).add_guess(recipe)
    when = "as the next candidate" if has_driver(folder.store) else "for the next launch"
    return f"Queued {when}. `blacksmith status` will list it, or say why it is invalid."


def _sweep_at(location: str | os.PathLike[str]) -> SweepFolder:
    folder = SweepFolder.at(location)
    if not folder.is_sweep:
        raise InputError(f"{folder.store} holds a single run, and only a sweep can be steered")
    return folder


def _search_with(number: str, searches: Sequence[StoredSearch]) -> StoredSearch:
    having = [s for s in searches if number.isdecimal() and int(number) in s.candidates]
    if not having:
        raise InputError(
            f"'{number}' is no candidate's number, and a run takes {_SHORTEST_PREFIX} characters "
            "of its id. `blacksmith status` lists both"
        )
    if len(having) > 1:
        cells = first_few(search.cell.name for search in having)
        raise InputError(f"several cells have a candidate #{number}. Choose with --cell: {cells}")
    return having[0]


def _open_run(name: str, runs: Sequence[StoredRun]) -> StoredRun:
    fitting = [run for run in runs if run.entry.run_id.startswith(name) or run.entry.name == name]
    if len(fitting) != 1:
        raise InputError(f"'{name}' names {len(fitting)} runs. `blacksmith status` lists their ids")
    if fitting[0].record.is_final:  # or a bad seed could be taken out of its mean
        raise InputError(f"{fitting[0].entry.name} has ended already, so its result counts")
    return fitting[0]
