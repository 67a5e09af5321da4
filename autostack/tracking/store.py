"""Finding the tracking store and its experiment."""

import os
from itertools import chain, count
from typing import Any

from autostack.tracking.settings import Settings

_SQL_DIALECTS = ("sqlite", "postgresql", "mysql", "mssql")


def prepare_store(settings: Settings, may_create: bool) -> Settings:
    """Return `settings` with absolute paths, once the store is safe for MLflow to open."""
    uri, default_location = settings.tracking_uri, None
    if uri.partition(":")[0].partition("+")[0] in _SQL_DIALECTS:
        from autostack.tracking.database import prepare_database  # a tracking server does not need its slow imports

        uri, default_location = prepare_database(uri, may_create)
    # By default, MLflow would put artifacts under the working directory of the process that created the experiment.
    location = os.path.expanduser(settings.artifact_location) if settings.artifact_location else default_location
    return settings.model_copy(update={"tracking_uri": uri, "artifact_location": location})


def find_experiment(client: Any, name: str) -> tuple[str, Any]:
    """Return a name, and its experiment or None. A deleted experiment keeps its name, so `NAME-2` succeeds it."""
    for candidate in chain([name], (f"{name}-{number}" for number in count(2))):
        experiment = client.get_experiment_by_name(candidate)
        if experiment is None or experiment.lifecycle_stage == "active":
            break
    return candidate, experiment
