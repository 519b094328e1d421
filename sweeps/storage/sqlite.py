"""The SQLite files of MLflow and Optuna."""

from pathlib import Path


def sqlite_uri(file: Path) -> str:
    """The file's address for SQLAlchemy, whatever characters its path holds."""
    from sqlalchemy import URL  # a third of a second to import

    return URL.create("sqlite", database=str(file)).render_as_string()
