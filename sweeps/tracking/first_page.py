"""The columns, the order and the chart with which `blacksmith ui` opens MLflow's list of runs.

MLflow keeps such choices in the browser alone, so our server's page makes them there, once.
"""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from blacksmith.common.catalogue import STRONGEST_FIRST
from blacksmith.common.settings.identity import digest
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.appearance import key_of
from blacksmith.sweeps.tracking.search_view import SCORE, SearchView
from blacksmith.trainable.attacks.settings import Attack


def first_page(folders: Sequence[SweepFolder], experiment_id: str) -> tuple[str, str]:
    """Return the page's address after the server's, and the script that sets the browser up."""
    view = _view(folders)
    order = {"orderByKey": view["orderByKey"], "orderByAsc": json.dumps(view["orderByAsc"])}
    query = urlencode({"workflowType": "machine_learning"} | order)
    choices = {
        "mlflow.workflowType_v1": "machine_learning",  # or a click leads to the pages of traces
        "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # its panel hides the last columns
        f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment_id}"]-ReactComponentState': view,
    }
    stored = json.dumps({key: json.dumps(value) for key, value in choices.items()})
    stored = stored.replace("<", r"\u003c")
    # Other sweeps are served at the same address, and under the same experiment's number.
    mark = digest([choices, [folder.id for folder in folders]])
    script = (
        f'if (localStorage.blacksmith !== "{mark}") '
        f'Object.assign(localStorage, {stored}, {{blacksmith: "{mark}"}});'
    )
    return f"#/experiments/{experiment_id}/runs?{query}", script


def _view(folders: Sequence[SweepFolder]) -> dict[str, Any]:
    tests = [*dict.fromkeys(_strongest_test(folder.sweep.attacks) for folder in folders)]
    search = folders[0].sweep.search if len(folders) == 1 else None
    metrics = dict.fromkeys([*([SCORE] if search else []), *tests, "test_clean"])
    columns = [f"metrics.`{name}`" for name in metrics] + ["params.`seed`", "tags.`outcome`"]
    view: dict[str, Any] = {
        "selectedColumns": columns + (["tags.`sweep`"] if len(folders) > 1 else []),
        # Under any order but the default one, the runs are not folded away under their parent.
        "orderByKey": columns[0],
        "orderByAsc": search is not None and search.objectives[0] == "seconds",
    }
    if search:
        searched = SearchView(folders[0], folders[0].runs()).searched
        own = {"uuid": "search", "isGenerated": False, "deleted": False}
        axes = {"selectedParams": list(map(key_of, searched)), "selectedMetrics": [SCORE]}
        section = {"name": "The search", "display": True, "isReordered": False, "columns": 1}
        view["compareRunCharts"] = [own | axes | {"type": "PARALLEL", "metricSectionId": "search"}]
        view["compareRunSections"] = [own | section]
        view["runsHiddenMode"] = "SHOW_ALL"
    return view


def _strongest_test(attacks: Sequence[Attack]) -> str:
    """Name the metric of the strongest attack on the selected weights, at the run's own ε."""
    names = [
        attack.name for attack in attacks if attack.epsilon is None and attack.weights == "selected"
    ]
    strong = [name for name in STRONGEST_FIRST if name in names]
    return f"test_{[*strong, *reversed(names), 'clean'][0]}"
