"""`blacksmith log-models`: makes MLflow models of more runs than the advised and the best."""

from blacksmith.common.errors import InputError
from blacksmith.sweeps.commands.results import bring_up_to_date
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.storage.choosing import runs_in
from blacksmith.sweeps.storage.locking import folder_lock
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.mirror import Mirror


def log_models(
    location: str, recipe: str | None, seed: int | None, tracking_uri: str | None
) -> dict[str, str]:
    """Log the models of the chosen runs, and return each one's URI by the name of its run."""
    folder = SweepFolder.at(location)
    wanted = runs_in(location, recipe, seed)
    with folder_lock(folder.store):
        mirror = Mirror(folder, tracking_uri, Console().warn)
        mirror.wanted_models = [run.entry.run_id for run in wanted]
        bring_up_to_date(folder, mirror)
    if lacking := [run.entry.name for run in wanted if run.entry.run_id not in mirror.model_uris]:
        raise InputError(f"the model of {lacking[0]} was not logged")
    return {run.entry.name: mirror.model_uris[run.entry.run_id] for run in wanted}
