"""A pretrained Chronos forecaster. It is loaded, and so downloaded, only if a fit or a recipe names it."""

import threading
import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from autostack.errors import InputError, format_error
from autostack.learners.family import FitContext, FoldShape, Params, StagedFit, declare_params
from autostack.learners.local_forecast import LocalForecaster, make_fit_stages, make_local_family
from autostack.utils.arrays import Array

_DEFAULTS, _DESCRIPTIONS = declare_params(
    model=(
        "amazon/chronos-2",
        "The name of a Chronos-2 or Chronos-Bolt model on the Hugging Face Hub, or a directory.",
    ),
    context_length=(2048, "The maximum number of earlier periods that it reads."),
)
_LOAD_LOCK, _PIPELINES = threading.Lock(), dict[str, Any]()


def check_installed() -> None:
    if not find_spec("chronos"):
        raise InputError("A pretrained forecaster requires the extra `forecast`: pip install chronos-forecasting.")


def get_pipeline(source: str, may_download: bool = False) -> Any:
    """Only a fit may download: a saved model from someone else could name any repository."""
    with _LOAD_LOCK:
        if source not in _PIPELINES:
            _PIPELINES[source] = _load_pipeline(source, may_download)
        return _PIPELINES[source]


def _load_pipeline(source: str, may_download: bool) -> Any:
    check_installed()
    if "://" in source:
        raise InputError(f"The forecast model must be a Hugging Face name or a local directory, not {source!r}.")
    import torch
    from chronos import BaseChronosPipeline

    # Safetensors weights cannot run code.
    options = {"use_safetensors": True, "trust_remote_code": False, "local_files_only": not may_download}
    try:
        return BaseChronosPipeline.from_pretrained(source, device_map="cpu", dtype=torch.float32, **options)
    except (OSError, ValueError, AssertionError) as error:
        hint = "" if may_download else f" Prediction downloads nothing; run `hf download {source}` first."
        raise InputError(f"The forecast model {source!r} cannot be loaded: {format_error(error)}{hint}") from error


class ChronosForecaster(LocalForecaster, type_id="chronos_forecaster"):
    def get_context_length(self, season_length: int) -> int:
        return self.params["context_length"]

    def forecast_series(self, series: list[Array], step_count: int, season_length: int) -> Array:
        pipeline = get_pipeline(self.params["model"])
        import torch

        warnings.filterwarnings("ignore", "We recommend keeping prediction length")  # validation measures longer ones
        # The mean of the quantiles suits a squared error better than the median does.
        inputs, levels = [torch.tensor(each, dtype=torch.float32) for each in series], [0.1, 0.3, 0.5, 0.7, 0.9]
        quantiles = pipeline.predict_quantiles(inputs, prediction_length=step_count, quantile_levels=levels)[0]
        return np.array([each.numpy().reshape(step_count, -1).mean(axis=1) for each in quantiles])


def _fit_stages(context: FitContext) -> StagedFit:
    with context.exclude_setup_time():
        get_pipeline(context.params["model"], may_download=True)
    yield from make_fit_stages(ChronosForecaster)(context)


def _estimate_cost(shape: FoldShape, params: Params) -> float:
    """The model reads and writes patches of 16 periods."""
    patch_count = (min(shape.column_count, params["context_length"]) + shape.output_count) / 16 + 2
    return 0.1 + shape.row_count * patch_count * (1e-3 if "tiny" in params["model"] else 6e-3)


FAMILY = make_local_family(
    name="chronos",
    description="A pretrained Chronos model, for each series. It requires the extra `forecast`.",
    fit_stages=_fit_stages,
    default_params=_DEFAULTS,
    param_descriptions=_DESCRIPTIONS,
    estimate_cost=_estimate_cost,
    import_seconds=5.0,
    shared_imports=("torch", "polars"),
)
