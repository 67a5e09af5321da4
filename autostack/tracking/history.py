"""Reading earlier runs from MLflow."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from autostack.errors import InputError
from autostack.model.report import FitReport
from autostack.storage.format_1 import upgrade_params
from autostack.storage.manifest import read_manifest
from autostack.tracking.locating import RUN_ID_PATTERN, download_model, open_existing_store
from autostack.tracking.settings import PAIRING_TAG, SUMMARY_PATH, read_settings
from autostack.tracking.store import find_experiment
from autostack.utils.json_values import to_json_value
from autostack.utils.paths import resolve_path
from autostack.utils.yaml_files import read_yaml

_HAS_MODEL_FILTER = f"tags.`{PAIRING_TAG}` != '' AND attributes.status = 'FINISHED'"


@dataclass(frozen=True)
class LoggedRun:
    """`pairing` has the scored `rows` per target, the score's bootstrap `deviations`, and `greater_is_better`.

    Its `first_is_positive`, if present, has the indices of the targets whose first class is the positive one.
    """

    run_id: str
    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    pairing: dict[str, Any]


def get_pairing(report: FitReport) -> dict[str, Any]:
    """Return what a paired test needs: the deviation of the targets' mean score in each bootstrap draw."""
    deviations = [sum(draw) / len(draw) for draw in zip(*(target.deviations for target in report.targets))]
    rows, greater_is_better = [target.scored_rows for target in report.targets], report.targets[0].greater_is_better
    pairing = {"rows": rows, "deviations": to_json_value(deviations), "greater_is_better": greater_is_better}
    # In release 0.1.0 the positive class was always the second, so only the other case is recorded.
    indices = [index for index, target in enumerate(report.targets) if target.classes[:1] == [target.pos_label]]
    return pairing | ({"first_is_positive": indices} if indices else {})


def load_runs(references: Sequence[str]) -> list[LoggedRun]:
    """Return the runs named by id, id prefix, name, URI or directory; without `references`, all that have a model.

    A run whose targets have different metrics has one entry per target.
    """
    directories = {each: resolve_path(each) for each in references if not each.startswith(("runs:/", "models:/"))}
    directories = {name: path for name, path in directories.items() if path.is_dir()}
    saved = [run for name, path in directories.items() for run in _read_saved_runs(name, path)]
    if references and not (references := [each for each in references if each not in directories]):
        return saved  # without MLflow, which takes seconds to start
    return saved + _load_logged_runs(references)


def _read_saved_runs(name: str, directory: Path) -> Iterator[LoggedRun]:
    manifest = read_manifest(directory)
    report, size = (
        manifest.summary,
        sum(path.stat().st_size for _, part in manifest.parts if (path := directory / part).exists()),
    )
    metrics = report.model_dump(include={"score", "score_error", "test_score", "row_ms"})
    metrics |= {"total_seconds": report.seconds.get("total"), "size_mb": size / 1e6}
    params = upgrade_params({key: str(value) for key, value in report.params.items()})
    run = LoggedRun(report.run_id or "", report.run_name or name, params, metrics, get_pairing(report))
    return _split_targets(run, report.to_json)


def _download_summary(client: Any, run_id: str) -> dict[str, Any]:
    with TemporaryDirectory() as directory:
        return json.loads(Path(client.download_artifacts(run_id, SUMMARY_PATH, directory)).read_bytes())


def _load_logged_runs(references: Sequence[str]) -> list[LoggedRun]:
    keys = [_get_run_key(reference) for reference in references]
    with open_existing_store("read the runs") as client:
        entities = [client.get_run(key) for key in keys if RUN_ID_PATTERN.fullmatch(key)]
        if not keys or len(entities) < len(keys):
            entities += _search_runs(client)
        runs = {run.info.run_id: _to_logged_run(run) for run in entities if PAIRING_TAG in run.data.tags}.values()
        for key in keys:
            if not any(_matches_key(run, key) for run in runs):
                raise InputError(f"There is no run {key!r} that has a model.")
        selected = [run for run in runs if not keys or any(_matches_key(run, key) for key in keys)]
        return [
            entry for run in selected for entry in _split_targets(run, partial(_download_summary, client, run.run_id))
        ]


def _search_runs(client: Any) -> Iterator[Any]:
    settings = read_settings()
    if not (experiment_id := settings.experiment_id):
        if not (experiment := find_experiment(client, settings.experiment)[1]):
            return
        experiment_id = experiment.experiment_id
    token, used_tokens = None, set[str | None]()
    while token not in used_tokens:
        used_tokens.add(token)
        page = client.search_runs([experiment_id], _HAS_MODEL_FILTER, max_results=1000, page_token=token)
        yield from page
        token = page.token or None


def _split_targets(run: LoggedRun, get_summary: Callable[[], dict[str, Any]]) -> Iterator[LoggedRun]:
    if len(run.pairing["rows"]) == 1 or "+" not in run.params["metric"]:
        yield run
        return
    for index, target in enumerate(get_summary()["targets"]):
        labels_fingerprint = f"{run.params['labels_fingerprint']}:{index}"
        params = {"target": target["name"], "metric": target["metric"], "labels_fingerprint": labels_fingerprint}
        scores = {
            key: math.nan if target.get(key) is None else target[key] for key in ("score", "score_error", "test_score")
        }
        # Release 0.1.0 saved no deviations per target.
        pairing = {"rows": run.pairing["rows"][index], "deviations": target.get("deviations", [])}
        pairing["greater_is_better"] = target["greater_is_better"]
        pairing["first_is_positive"] = [0] if index in run.pairing.get("first_is_positive", ()) else []
        yield replace(run, params=run.params | params, metrics=run.metrics | scores, pairing=pairing)


def _matches_key(run: LoggedRun, key: str) -> bool:
    return run.run_id.startswith(key) or run.name == key


def _get_run_key(reference: str) -> str:
    if reference.startswith("models:/"):
        with open_existing_store(f"fetch the model {reference}") as client, TemporaryDirectory() as package_directory:
            return str(read_yaml(download_model(client, reference, package_directory) / "MLmodel").get("run_id"))
    return reference.removeprefix("runs:/").removesuffix("/model")


def _to_logged_run(run: Any) -> LoggedRun:
    params, pairing = upgrade_params(run.data.params), json.loads(run.data.tags[PAIRING_TAG])
    return LoggedRun(run.info.run_id, run.info.run_name, params, run.data.metrics, pairing)
