"""What a search takes over: the runs that its folder holds, and another search's best guesses."""

from collections.abc import Iterator, Sequence

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer, flattened
from blacksmith.common.storage.description import Description
from blacksmith.sweeps.search.dimensions import dimensions_of, is_searched
from blacksmith.sweeps.search.space import Space
from blacksmith.sweeps.storage.stored_search import stored_searches
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.sweep_file.schema import Search

_MOST_GUESSES = 3


def stored_runs(folder: SweepFolder) -> list[Description]:
    """Read what each run in the folder is, whether the sweep lists it or not."""
    readings = (folder.run_folder(name).read_description() for name in folder.run_ids())
    return [reading.content for reading in readings if reading.content]


def runs_within(space: Space, runs: Sequence[Description]) -> Iterator[tuple[Layer, Description]]:
    """Yield the runs that the defaults or some point of the space give, each with its values."""
    usual = space.spec({}).settings
    known: dict[str, Layer | None] = {}  # by a run's settings without its seed
    for run in runs:
        if (run.norm, run.epsilon) != (usual.norm, usual.epsilon):
            continue
        key = digest([run.settings | {"seed": 0}, run.contents])
        if key not in known:
            is_default = run.run_id == space.run_id({}, run.seed)
            known[key] = {} if is_default else space.values_of(run.settings, run.run_id)
        if (values := known[key]) is not None and space.run_id(values, run.seed) == run.run_id:
            yield values, run


def warm_guesses(search: Search, cell_name: str) -> list[Layer]:
    """Return the best candidates of `warm_start`, cut down to the settings that are searched here.

    They come from the cell of the same name if there is one, and else from every cell in turn.
    """
    if search.warm_start is None:
        return []
    try:
        other = SweepFolder.at(search.warm_start)
        searches = stored_searches(other, other.runs())
    except InputError as error:
        raise InputError(f"search.warm_start: {error}") from None
    searches = [one for one in searches if one.cell.name == cell_name] or searches
    searched = [dimension.key for dimension in dimensions_of(search.space)]
    ranked = []
    for one in searches:
        for rank, number in enumerate(one.ranking):
            values = flattened(one.values_of(number))
            ranked.append((rank, {k: v for k, v in values.items() if is_searched(k, searched)}))
    guesses = {digest(values): values for _, values in sorted(ranked, key=lambda pair: pair[0])}
    if not any(guesses.values()):
        raise InputError(
            f"search.warm_start: {other.store} has no scored candidate that varies a setting of "
            "search.space"
        )
    return [values for values in guesses.values() if values][:_MOST_GUESSES]
