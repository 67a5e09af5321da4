"""Logging a model's directory as a run, with one child run per layer and per leading trial."""

import json
import math
import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowException
from mlflow.entities import Dataset, DatasetInput, InputTag, LoggedModelOutput, Metric

from autostack.model.report import FitReport, LayerReport, TrialReport
from autostack.storage.manifest import MANIFEST_NAME, READABLE_NAMES, Manifest, read_manifest
from autostack.tracking.history import get_pairing
from autostack.tracking.packaging import add_model
from autostack.tracking.run_writer import RunWriter
from autostack.tracking.settings import EVIDENCE_PATH, KIND_TAG, PAIRING_TAG, SUMMARY_PATH

_MAX_TRIAL_RUNS = 8  # per layer; trials.json has all trials
_UNSUPPORTED_STATUSES = (404, 405, 501)


def log_directory(run: RunWriter, directory: Path, package_path: Path) -> None:
    """`package_path` comes from `create_package`."""
    manifest, client, run_id = read_manifest(directory), run.client, run.info.run_id
    manifest.evidence_run = manifest.summary.run_id = run_id
    model_path, evidence_path = directory / manifest.parts.model, directory / manifest.parts.evidence
    _log_report(run, manifest, sum(path.stat().st_size for path in (model_path, evidence_path) if path.exists()))
    run.log_files(directory / name for name in READABLE_NAMES)
    # These files complete the logged model's directory. In format 1, the sample rows are in the model part.
    run.log_files([evidence_path, model_path] if manifest.format == 1 else [evidence_path], EVIDENCE_PATH)
    run.log_json(manifest.model_dump(), MANIFEST_NAME, EVIDENCE_PATH)
    try:
        logged_model = client.create_logged_model(run.info.experiment_id, "model", run_id, model_type="autostack")
        model_id, location = logged_model.model_id, logged_model.artifact_location
    except MlflowException as error:
        if error.get_http_status_code() not in _UNSUPPORTED_STATUSES:
            raise
        model_id, location = None, f"{run.info.artifact_uri}/model"  # where servers before MLflow 3 keep a model
    add_model(package_path, directory, manifest, model_id)
    for parent, _, names in os.walk(package_path):
        artifact_path = "/".join(Path(parent).relative_to(package_path).parts) or None
        run.log_files([Path(parent, name) for name in names], artifact_path, location)
    if model_id:
        run.pool.add_request(client.log_outputs, run_id, [LoggedModelOutput(model_id, 0)])
    run.pool.wait_for_requests()
    if model_id:
        client.finalize_logged_model(model_id, "READY")


def _log_report(run: RunWriter, manifest: Manifest, byte_count: int) -> None:
    report, start_time = manifest.summary, run.info.start_time
    for target in report.targets:
        prefix = f"{target.name}: " if len(report.targets) > 1 else ""
        for layer in target.layers:
            run.add_child(f"{prefix}layer {layer.layer}", "layer", partial(_log_layer, layer))
    metrics = _get_score_metrics(report) | {"row_ms": report.row_ms, "size_mb": byte_count / 1e6}
    metrics |= {f"{phase}_seconds": seconds for phase, seconds in report.seconds.items()}
    timeline = [(point.score, point.elapsed) for point in report.targets[0].timeline if math.isfinite(point.score)]
    curve = [Metric("best_score", score, start_time + int(1000 * step), round(step)) for score, step in timeline]
    tags = {KIND_TAG: report.kind, "autostack.version": manifest.version, PAIRING_TAG: json.dumps(get_pairing(report))}
    tags |= {"autostack.teacher_run": report.teacher_run} if report.teacher_run else {}
    # What `log_table` does, without its import of pandas.
    tags["mlflow.loggedArtifacts"] = json.dumps([{"path": "leaderboard.json", "type": "table"}])
    rows = [{"target": target.name, **dict(row)} for target in report.targets for row in target.leaderboard]
    run.log_json({"columns": list(rows[0]), "data": [list(row.values()) for row in rows]}, "leaderboard.json")
    run.log_json(report.model_dump(), SUMMARY_PATH)
    run.log_values(report.params, metrics, tags, curve)
    source, profile = json.dumps({"uri": report.source}), json.dumps({"num_rows": report.rows})
    dataset = Dataset(report.source, report.params["data_fingerprint"], "local", source, profile=profile)
    inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
    run.pool.add_request(run.client.log_inputs, run.info.run_id, inputs)


def _get_score_metrics(report: FitReport) -> dict[str, Any]:
    """Several targets have scores of their own, and a mean only if they share a metric."""
    metrics: dict[str, Any] = {}
    for target in report.targets if len(report.targets) > 1 else ():
        metrics |= {f"{target.name}_{target.metric}": target.score, f"{target.name}_test_score": target.test_score}
    if report.has_one_metric:
        metrics |= report.model_dump(include={"score", "score_error", "test_score"}) | {report.metric: report.score}
    return metrics


def _log_layer(layer: LayerReport, run: RunWriter) -> None:
    metrics = {key: value for key, value in layer if isinstance(value, float)}
    params = {key: value for key, value in layer if isinstance(value, int | str)} | {"trials": len(layer.trials)}
    finished = [trial for trial in layer.trials if trial.score is not None]
    for trial in sorted(finished, key=lambda trial: math.inf if trial.value is None else trial.value)[:_MAX_TRIAL_RUNS]:
        run.add_child(f"trial {trial.number}", "trial", partial(_log_trial, trial))
    curve = [Metric("trial_score", trial.score, int(1000 * time.time()), trial.number) for trial in finished]
    run.log_values(params, metrics, {}, curve)
    if layer.trials:
        run.log_json(layer.model_dump()["trials"], "trials.json")


def _log_trial(trial: TrialReport, run: RunWriter) -> None:
    run.log_values(trial.params, {"score": trial.score}, {})
