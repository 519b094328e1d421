"""Opens MLflow: a server, or the sweep's own SQLite file."""

import os
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from sweeps.storage.sqlite import sqlite_uri
from sweeps.sweep_file.stored_text import SWEEP_FILE
from trainable.storage.cache import cache_folder
from trainable.storage.run_folder import SETTINGS_FILE
from trainable.storage.store import Store

DATABASE_FILE = "mlflow.db"
ANSWER_FILE = "answer.txt"  # of a search; it is also the parent run's description
REPORT_FILE = "report.html"
CURVES_FILE = "curves.csv"
ERROR_FILE = "error.txt"
WEIGHTS_FILE = "weights.safetensors"
ARTIFACTS_FOLDER = "mlartifacts"
SWEEP_TAG = "blacksmith.sweep"  # on every run that a sweep logs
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


def configure_mlflow() -> None:
    """Must come before MLflow is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def open_client(uri: str) -> Any:
    """An MlflowClient. A SQLite store that is not there yet is made first."""
    from mlflow import MlflowClient
    from sqlalchemy import make_url

    if uri.startswith("sqlite") and (file := make_url(uri).database) not in (None, "", ":memory:"):
        _create_if_absent(Path(str(file)).absolute())
    return MlflowClient(uri)


def local_uri(home: Path) -> str:
    """The URI of the folder's own store, which this makes anew if it is absent or damaged."""
    database = home / DATABASE_FILE
    if database.exists() and _is_damaged(database):
        database.replace(database.with_name(f"{DATABASE_FILE}.damaged"))
    _create_if_absent(database)
    _follow_move(database, (home / ARTIFACTS_FOLDER).as_uri())
    return sqlite_uri(database)


def copied_artifacts(home: Path) -> list[Path]:
    """The folders of artifacts that hold nothing but what a sweep's mirror has put there."""
    folders = []
    for folder in sorted((home / ARTIFACTS_FOLDER).glob("*/artifacts")):
        names = {file.name for file in folder.iterdir()}
        is_of_a_run = (
            {SETTINGS_FILE, CURVES_FILE}
            <= names
            <= {SETTINGS_FILE, CURVES_FILE, ERROR_FILE, WEIGHTS_FILE}
        )
        if is_of_a_run or {REPORT_FILE} <= names <= {REPORT_FILE, SWEEP_FILE, ANSWER_FILE}:
            folders.append(folder)
    return folders


def _create_if_absent(database: Path) -> None:
    """MLflow takes seconds to make its tables, and a kill or a second maker would break them."""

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


def _follow_move(database: Path, artifacts: str) -> None:
    """MLflow stores absolute paths, and has no call that changes them."""
    ours = "SELECT run_uuid FROM tags WHERE key = :tag"  # a user may log to this store too
    values = {"new": artifacts, "tag": SWEEP_TAG}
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
