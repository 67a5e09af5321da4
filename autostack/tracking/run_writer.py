"""Writing runs with concurrent requests, so that a server's latency is paid per dependent step, not per request."""

import json
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from autostack.tracking.settings import KIND_TAG
from autostack.utils.json_values import to_json_value

_MAX_PARAM_LENGTH = 500


class RequestPool(ThreadPoolExecutor):
    """Requests may add further requests."""

    def __init__(self, thread_count: int) -> None:
        super().__init__(thread_count)
        self._futures: list[Future[Any]] = []

    def add_request(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._futures.append(self.submit(function, *arguments))

    def wait_for_requests(self) -> None:
        """Raise the first error."""
        while self._futures:
            self._futures.pop(0).result()


class RunWriter:
    """Its requests are complete only after `pool.wait_for_requests`, which `temporary_directory` must outlive."""

    def __init__(self, client: MlflowClient, info: RunInfo, pool: RequestPool, temporary_directory: Path) -> None:
        self.client, self.info, self.pool, self.temporary_directory = client, info, pool, temporary_directory

    def add_child(self, name: str, kind: str, log_contents: Callable[["RunWriter"], None]) -> None:
        def log_child() -> None:
            tags = {"mlflow.parentRunId": self.info.run_id, KIND_TAG: kind}
            info = self.client.create_run(self.info.experiment_id, tags=tags, run_name=name).info
            try:
                log_contents(RunWriter(self.client, info, self.pool, self.temporary_directory))
            finally:
                self.client.set_terminated(info.run_id)

        self.pool.add_request(log_child)

    def log_values(
        self, params: Mapping[str, Any], metrics: Mapping[str, Any], tags: dict[str, str], curve: Iterable[Metric] = ()
    ) -> None:
        texts = {_sanitize_key(key): str(value) for key, value in params.items()}
        for key, text in texts.items():
            if len(text) > _MAX_PARAM_LENGTH:
                self._log_text(text, f"{key}.txt", "params")
                texts[key] = f"{text[: _MAX_PARAM_LENGTH - 100]}... (the full value is in params/{key}.txt)"
        now, values = int(1000 * time.time()), to_json_value(metrics).items()
        points = [*(Metric(_sanitize_key(key), value, now, 0) for key, value in values if value is not None), *curve]
        run_params, run_tags = [Param(*item) for item in texts.items()], [RunTag(*item) for item in tags.items()]
        self.pool.add_request(self.client.log_batch, self.info.run_id, points, run_params, run_tags)

    def log_files(self, paths: Iterable[Path], artifact_path: str | None = None, location: str | None = None) -> None:
        """`location` is the root URI of the artifacts; by default, the run's."""
        repository = get_artifact_repository(location or self.info.artifact_uri, self.client.tracking_uri)
        for path in filter(Path.is_file, paths):
            self.pool.add_request(repository.log_artifact, str(path), artifact_path)

    def log_json(self, value: Any, name: str, artifact_path: str | None = None) -> None:
        self._log_text(json.dumps(to_json_value(value), indent=2), name, artifact_path)

    def _log_text(self, text: str, name: str, artifact_path: str | None) -> None:
        (path := Path(mkdtemp(dir=self.temporary_directory), name)).write_bytes(text.encode())
        self.log_files([path], artifact_path)


def _sanitize_key(key: str) -> str:
    return re.sub(r"[^\w.\- ]", "_", key.replace("@", "_at_"))[:250]
