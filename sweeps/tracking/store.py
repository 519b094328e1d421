"""Opens MLflow: a server, or the sweep's own SQLite file."""

import itertools
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import Store, cache_folder
from blacksmith.common.words import first_few
from blacksmith.sweeps.storage.locking import local_home, sqlite_uri
from blacksmith.sweeps.storage.sweep_folder import SweepFolder

DATABASE_FILE = "mlflow.db"
ANSWER_FILE = "answer.txt"  # of a search
REPORT_FILE = "report.html"
CURVES_FILE = "curves.csv"
ERROR_FILE = "error.txt"
WEIGHTS_FILE = "weights.safetensors"
ARTIFACTS_FOLDER = "mlartifacts"
SERVED_FOLDER = "mlflow-uploads"  # what others log through the server of `blacksmith ui`
SWEEP_TAG = "blacksmith.sweep"  # on every run that a sweep logs
NOTE_TAG = "mlflow.note.content"
RUN_TAG = "blacksmith.run_id"
# No telemetry and no price list. With the default retries, one call to a dead server takes 4 min.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    # A kept connection would go on writing to a store that has since been replaced.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


class Place(NamedTuple):
    """Where in MLflow a sweep is logged."""

    experiment: str
    home: Path  # of the SQLite store, if no server is named
    is_shared: bool = False  # with other sweeps, to show them together


def place_of(folders: Sequence[SweepFolder]) -> Place:
    """Return a sweep's own place, or for several sweeps one in the cache."""
    first, *others = folders
    if not others:
        return Place(first.sweep.experiment or first.sweep.name, local_home(first.store))
    name = first_few((folder.sweep.name for folder in folders), most=2, between=" + ")
    key = digest([folder.id for folder in folders])
    return Place(name, cache_folder() / "together" / key, is_shared=True)


def configure_mlflow() -> None:
    """Set MLflow's variables, which it reads when it is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def open_client(uri: str) -> Any:
    """Return an MlflowClient. A SQLite store that is not there yet is made first."""
    from mlflow import MlflowClient
    from sqlalchemy import make_url

    if uri.startswith("sqlite") and (file := make_url(uri).database) not in (None, "", ":memory:"):
        _create_if_absent(Path(str(file)).absolute())
    return MlflowClient(uri)


def local_uri(home: Path, sweep_id: str) -> str:
    """Return the URI of the folder's store. One that MLflow cannot open is kept, and made anew."""
    database = home / DATABASE_FILE
    if database.exists() and _is_damaged(database):
        database.replace(_unused_name(database, "damaged"))
    _create_if_absent(database)
    if _schema_of(database) != _schema_of(_empty_store()):
        _migrate(database)
    _follow_move(database, (home / ARTIFACTS_FOLDER).as_uri(), sweep_id)
    return sqlite_uri(database)


def _unused_name(database: Path, ending: str) -> Path:
    names = (f"{database.name}.{ending}{number or ''}" for number in itertools.count())
    return next(file for file in map(database.with_name, names) if not file.exists())


def _schema_of(database: Path) -> str | None:
    with closing(sqlite3.connect(database)) as connection, suppress(sqlite3.OperationalError):
        return str(connection.execute("SELECT version_num FROM alembic_version").fetchall())
    return None


def _migrate(database: Path) -> None:
    """Upgrade another MLflow release's store. None can go back, so a later one's is made anew."""
    with tempfile.TemporaryDirectory(prefix="blacksmith-") as scratch:
        copy = Path(shutil.copy(database, scratch))
        upgrade = [sys.executable, "-m", "mlflow", "db", "upgrade", sqlite_uri(copy)]
        has_passed = subprocess.run(upgrade, capture_output=True, cwd=scratch).returncode == 0
        database.replace(_unused_name(database, "other-release"))
        if has_passed:
            Store.at(database.parent).write(database.name, copy.read_bytes())
    _create_if_absent(database)


def _create_if_absent(database: Path) -> None:
    # MLflow takes seconds to make its tables, and a kill or a second maker would break them.

    def is_absent() -> bool:
        return not database.exists() or database.stat().st_size == 0

    if not is_absent():
        return
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock")):
        if is_absent():
            with closing(sqlite3.connect(":memory:")) as store:
                store.deserialize(_empty_store().read_bytes())
                with store:  # where MLflow itself puts the Default experiment's files
                    location = str(Path("mlruns/0").absolute())
                    store.execute("UPDATE experiments SET artifact_location = ?", [location])
                Store.at(database.parent).write(database.name, store.serialize())


def _is_damaged(database: Path) -> bool:
    try:
        with closing(sqlite3.connect(database)) as connection:
            return connection.execute("PRAGMA quick_check(1)").fetchone() != ("ok",)
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return True
        raise


def _empty_store() -> Path:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    template = cache_folder() / f"mlflow-{version('mlflow')}.db"
    template.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(template.with_suffix(".lock")):
        if not template.exists():
            # Python would delete a temporary folder on exit, while this thread still writes in it.
            scratch = template.with_suffix(".partial")
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            SqlAlchemyStore(sqlite_uri(scratch / DATABASE_FILE), str(scratch)).engine.dispose()
            (scratch / DATABASE_FILE).replace(template)
            shutil.rmtree(scratch)
    return template


def _follow_move(database: Path, artifacts: str, sweep_id: str) -> None:
    # MLflow stores absolute paths, and has no call that changes them.
    # Users and other sweeps may log to this store too, through the server of `blacksmith ui`.
    ours = (
        "SELECT run_uuid FROM tags JOIN runs USING (run_uuid) "
        "WHERE key = :tag AND value = :sweep AND artifact_uri LIKE 'file:%'"
    )
    values = {"new": artifacts, "tag": SWEEP_TAG, "sweep": sweep_id}
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE experiments SET artifact_location = :new WHERE artifact_location != :new "
            f"AND experiment_id IN (SELECT experiment_id FROM runs WHERE run_uuid IN ({ours}))",
            values,
        )
        connection.execute(
            "UPDATE runs SET artifact_uri = :new || '/' || run_uuid || '/artifacts' "
            "WHERE artifact_uri != :new || '/' || run_uuid || '/artifacts' "
            f"AND run_uuid IN ({ours})",
            values,
        )
        connection.execute(
            "UPDATE logged_models SET artifact_location = :new || '/models/' || model_id || "
            f"'/artifacts' WHERE source_run_id IN ({ours}) AND model_id IN "
            "(SELECT model_id FROM logged_model_tags WHERE tag_key = :tag)",
            values,
        )
        connection.execute(
            "UPDATE model_versions SET storage_location = artifact_location FROM logged_models "
            f"WHERE source = 'models:/' || model_id AND source_run_id IN ({ours})",
            values,
        )
