"""Opens MLflow: a server, or the sweep's own SQLite file."""

import os
import shutil
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from trainable.storage.cache import cache_folder
from trainable.storage.store import Store

DATABASE_FILE, ARTIFACTS_FOLDER = "mlflow.db", "mlartifacts"
# No telemetry and no price list. With the default retries, one call to a dead server takes 4 min.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}


def configure_mlflow() -> None:
    """Must come before MLflow is imported."""
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)


def open_client(uri: str) -> Any:
    from mlflow import MlflowClient

    return MlflowClient(uri)


def local_uri(home: Path) -> str:
    """The URI of the folder's own store, which this makes if it is absent."""
    database = home / DATABASE_FILE
    if not database.exists():
        # Making the tables takes seconds, and a kill halfway would leave a broken store.
        Store.at(home).write(DATABASE_FILE, _empty_store().read_bytes())
    _follow_move(database, (home / ARTIFACTS_FOLDER).as_uri())
    return sqlite_uri(database)


def sqlite_uri(file: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(file)).render_as_string()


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
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "UPDATE experiments SET artifact_location = :new WHERE artifact_location != :new",
            {"new": artifacts},
        )
        connection.execute(
            "UPDATE runs SET artifact_uri = :new || '/' || run_uuid || '/artifacts' "
            "WHERE artifact_uri != :new || '/' || run_uuid || '/artifacts'",
            {"new": artifacts},
        )
