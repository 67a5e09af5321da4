"""Logging in the test's process, which saves the start-up of a logging process and of a database per run."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from autostack.tracking.process import log_run
from autostack.tracking.settings import Settings, read_settings
from autostack.tracking.store import prepare_store


@cache
def get_empty_database():
    with TemporaryDirectory() as directory:
        prepare_store(Settings(tracking_uri=f"sqlite:///{directory}/mlflow.db"), may_create=True)
        return Path(directory, "mlflow.db").read_bytes()


def log_directory(directory, name="run", database="mlflow.db", send_reply=lambda **fields: None):
    if not Path(database).exists():
        Path(database).write_bytes(get_empty_database())
    requests = iter([{"name": name, "tags": {}}, {"directory": str(directory)}])
    return log_run(read_settings(), requests.__next__, send_reply)


def log_estimator(model, **options):
    with TemporaryDirectory() as directory:
        model.save(directory)
        return log_directory(directory, model.recipe.name, **options)
