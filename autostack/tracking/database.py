"""Preparing a SQL store before MLflow opens it, since MLflow would migrate it or leave it half created."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import sqlalchemy
from filelock import FileLock
from mlflow.store.db.utils import _all_tables_exist, _initialize_tables

from autostack.errors import InputError
from autostack.utils.paths import resolve_path

_ARTIFACT_DIRECTORY = "mlruns"
_LOCATION_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def prepare_database(uri: str, may_create: bool) -> tuple[str, str | None]:
    """Return `uri` with an absolute path, and for a SQLite file the artifact location beside it."""
    url = sqlalchemy.make_url(uri)
    if url.get_backend_name() != "sqlite" or not url.database or url.database == ":memory:" or "uri" in url.query:
        _check_schema(url)
        return uri, None
    path = resolve_path(url.database).resolve()
    url, artifact_directory = url.set(database=path.as_posix()), path.with_name(_ARTIFACT_DIRECTORY)
    if _is_empty(path):
        if not may_create:
            raise InputError(f"There are no runs yet: {path} does not exist.")
        _create_database(path)
    _check_schema(url)
    _relocate_artifacts(url, artifact_directory)
    return url.render_as_string(hide_password=False), artifact_directory.as_uri()


def _create_engine(url: sqlalchemy.URL) -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)  # it leaves no connection open


def _check_schema(url: sqlalchemy.URL) -> None:
    """MLflow refuses another schema version itself, unless a table is missing: then it migrates the database."""
    engine = _create_engine(url)
    if sqlalchemy.inspect(engine).has_table("experiments") and not _all_tables_exist(engine):
        raise InputError(
            f"{url} has the schema of another MLflow version. Set another tracking_uri, or back it up and run "
            "`mlflow db upgrade URI`, after which an older MLflow cannot open it."
        )


def _is_empty(path: Path) -> bool:
    return not path.exists() or not path.stat().st_size


def _create_database(path: Path) -> None:
    """The database appears complete or not at all. The lock serializes concurrent fits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"), TemporaryDirectory(prefix=".tmp-", dir=path.parent) as directory:
        if _is_empty(path):
            url = sqlalchemy.URL.create("sqlite", database=str(temporary_path := Path(directory, path.name)))
            _initialize_tables(_create_engine(url))
            temporary_path.replace(path)


def _relocate_artifacts(url: sqlalchemy.URL, directory: Path) -> None:
    """MLflow stores absolute locations. Update those whose runs were moved or copied to `directory`."""
    new_location, run_query = directory.as_uri(), "SELECT run_uuid FROM runs WHERE experiment_id = ?"
    # A read-only database keeps its locations.
    with suppress(sqlalchemy.exc.OperationalError), _create_engine(url).begin() as connection:
        execute = connection.exec_driver_sql
        for experiment_id, location in execute("SELECT experiment_id, artifact_location FROM experiments").all():
            if location == new_location or not str(location).endswith(f"/{_ARTIFACT_DIRECTORY}"):
                continue
            if any((directory / run_id).is_dir() for (run_id,) in execute(run_query, (experiment_id,)).all()):
                for table, column in _LOCATION_COLUMNS:
                    statement = (
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE instr({column} || '/', :old || '/') = 1"
                    )
                    connection.execute(sqlalchemy.text(statement), {"old": location, "new": new_location})
