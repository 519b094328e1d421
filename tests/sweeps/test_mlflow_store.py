"""MLflow's copy of a sweep: its totals, what users add to it, and the ways in which it fails."""

import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest

import blacksmith
from blacksmith.sweeps.commands.ui import mirror_all
from blacksmith.sweeps.console import Console
from blacksmith.sweeps.storage.locking import sqlite_uri
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.sweeps.tracking.mirror import Mirror
from blacksmith.sweeps.tracking.store import configure_mlflow
from tests.support import ended, free_port, grid_without_ray, start, tiny
from tests.sweeps.helpers import mirrored, tracked

KEYS = {"name": "small", "base": tiny(), "seeds": [0, 1, 2], "evaluate": ["fgsm"]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    grid_without_ray(KEYS, folder)
    return folder


@pytest.fixture
def sweep(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "sweep")


@pytest.fixture
def client_class():
    """MLflow reads its settings on import, so no test module imports it while it is collected."""
    configure_mlflow()
    from mlflow import MlflowClient

    return MlflowClient


def test_the_list_has_a_run_s_totals_and_its_export_the_table_s_time(sweep, tmp_path):
    _, _, children = mirrored(sweep)
    runs = blacksmith.load(sweep).runs.set_index("run_id")
    lines = ["params.method,params.seed,metrics.test_clean,metrics.train_seconds"]
    for child in children:
        metrics = child.data.metrics
        for total in ("train_seconds", "probe_seconds", "forward_passes", "backward_passes"):
            assert metrics[total] == pytest.approx(
                runs[total][child.data.tags["blacksmith.run_id"]]
            )
        lines.append(
            f"a,{child.data.params['seed']},{metrics['test_clean']},{metrics['train_seconds']}"
        )
    (tmp_path / "export.csv").write_text("\n".join(lines))
    exported = blacksmith.summarize(tmp_path / "export.csv", metrics="train_seconds")
    assert exported["mean"][0] == pytest.approx(runs["train_seconds"].mean())


def test_a_user_s_note_and_name_stay(sweep):
    client, parent, (child, *_) = mirrored(sweep)
    note = parent.data.tags["mlflow.note.content"] + "\nSeed 1 looks odd."
    client.set_tag(parent.info.run_id, "mlflow.note.content", note)
    client.set_tag(child.info.run_id, "mlflow.runName", "my favourite")
    grid_without_ray(KEYS | {"evaluate": ["pgd2"]}, sweep)
    _, parent, children = mirrored(sweep)
    assert parent.data.tags["mlflow.note.content"] == note
    assert "my favourite" in [child.info.run_name for child in children]
    assert all("test_pgd2" in child.data.metrics for child in children)


def test_a_failed_upload_holds_up_nothing_else_and_is_made_up_for(sweep, monkeypatch, client_class):
    log_artifacts = client_class.log_artifacts
    calls = []

    def fail_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError("the store has refused it")
        log_artifacts(*arguments)

    monkeypatch.setattr(client_class, "log_artifacts", fail_once)
    warnings = []
    client, parent, children = mirrored(sweep, warnings.append)
    assert ["test_fgsm" in child.data.metrics for child in children] == [True] * 3
    assert sum(bool(client.list_artifacts(run.info.run_id)) for run in (parent, *children)) == 3
    assert "has refused it" in warnings[0]
    mirrored(sweep)
    assert all(client.list_artifacts(run.info.run_id) for run in (parent, *children))


def test_duplicates_are_deleted_without_skipping_a_page(sweep, monkeypatch, client_class):
    client, _, children = mirrored(sweep)
    tags = {key: value for key, value in children[0].data.tags.items() if "blacksmith" in key}
    for _ in range(3):
        client.create_run(children[0].info.experiment_id, tags=tags)
    search_runs = client_class.search_runs
    with monkeypatch.context() as patch:
        patch.setattr(
            client_class,
            "search_runs",
            lambda *a, **keys: search_runs(*a, **keys | {"max_results": 2}),
        )
        mirror_all([SweepFolder.at(sweep)], Console())
    assert len(tracked(sweep, "small")[2]) == 3


@pytest.mark.slow
def test_a_store_of_another_release_of_mlflow_is_kept_and_replaced(sweep):
    mirrored(sweep)
    with closing(sqlite3.connect(sweep / "mlflow.db")) as store, store:
        store.execute("UPDATE alembic_version SET version_num = 'later'")
    theirs = (sweep / "mlflow.db").read_bytes()
    shutil.copytree(sweep, sweep.with_name("new process"))  # MLflow checks a path only once
    assert len(mirrored(sweep.with_name("new process"))[2]) == 3
    assert (sweep.with_name("new process") / "mlflow.db.other-release").read_bytes() == theirs


@pytest.mark.slow
def test_a_store_of_an_earlier_release_of_mlflow_is_migrated_with_the_user_s_notes(sweep):
    client, parent, _ = mirrored(sweep)
    client.set_tag(parent.info.run_id, "reviewed", "yes")
    from alembic.command import downgrade
    from mlflow.store.db.utils import _get_alembic_config

    downgrade(_get_alembic_config(sqlite_uri(sweep / "mlflow.db")), "-1")
    moved = shutil.copytree(sweep, sweep.with_name("new process"))
    assert mirrored(moved)[1].data.tags["reviewed"] == "yes"
    assert (moved / "mlflow.db.other-release").exists()


def test_the_experiment_may_have_a_name_of_its_own(sweep):
    grid_without_ray(KEYS | {"experiment": "/Users/someone/small"}, sweep)
    mirrored(sweep)
    assert tracked(sweep, "/Users/someone/small")[1].info.run_name == "small"


@contextmanager
def served(folder):
    port = free_port()
    process = start("ui", folder, "--port", port)
    try:
        assert process.stdout.readline().startswith("http")
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        ended(process)


@pytest.mark.slow
def test_what_is_logged_to_the_ui_s_address_outlives_it(sweep, tmp_path):
    grid_without_ray(KEYS | {"name": "second", "seeds": [0]}, tmp_path / "second")
    second = SweepFolder.at(tmp_path / "second")
    with served(sweep) as address:
        Mirror(second, address, pytest.fail).finish("FINISHED", second.runs(), {})
    with served(sweep) as address:
        client, _, (child,) = tracked(address, "second")
        files = [file.path for file in client.list_artifacts(child.info.run_id)]
    assert "weights.safetensors" in files
