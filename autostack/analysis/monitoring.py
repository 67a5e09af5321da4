"""`monitor`: how far a table is from the training rows."""

from dataclasses import astuple

import numpy as np
import pandas as pd

from autostack.analysis.evaluation import score_table
from autostack.errors import InputError
from autostack.model.drift import Drift, summarize_predictions
from autostack.model.stack import Model
from autostack.parsing.frames import match_name
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import count_texts
from autostack.storage.directory import FitResult

COLUMNS = ("column", "importance", "psi", "weighted_psi", "drifted", "change")


def detect_drift(model: Model, frame: pd.DataFrame, options: ReadOptions) -> pd.DataFrame:
    """Return the `COLUMNS`: a row per target's predictions, then a row per column by descending `weighted_psi`."""
    if not (profile := model.profile):
        raise InputError("The model has no profile of its training rows, which release 0.1.0 did not save. Refit it.")
    if not len(frame):
        raise InputError("The table has no rows to compare with the training rows.")
    encoded, indices = model.encode_frame(frame, options), np.arange(len(profile.names))
    counts = profile.count_values(model.schemas[0], encoded[model.schemas[0]], indices, len(frame))
    drifts = sorted(profile.measure_columns(counts, indices), key=lambda each: -each.importance * each.psi)
    outputs = np.column_stack(list(map(summarize_predictions, model.predict_encoded(encoded))))
    targets = zip(model.stacks, profile.predictions.count_values(outputs), profile.predictions.shares)
    predictions = [
        Drift(
            f"(prediction{f' of {stack.target.name}' * (len(model.stacks) > 1)})",
            np.nan,
            *profile.measure_distance(*pair),
        )
        for stack, *pair in targets
    ]
    table = pd.DataFrame(
        map(astuple, predictions + drifts), columns=[name for name in COLUMNS if name != "weighted_psi"]
    )
    return table.assign(weighted_psi=table.importance * table.psi)[list(COLUMNS)]


def summarize_drift(
    result: FitResult, frame: pd.DataFrame, drift: pd.DataFrame, options: ReadOptions
) -> dict[str, float]:
    """`drift` is the result of `detect_drift`. The summary has a score if `frame` has labels for every target."""
    drifted = drift[drift.drifted & drift.importance.notna()]
    summary = {"rows": len(frame), "weighted_psi": drift.weighted_psi.sum(), "prediction_psi": drift.psi[0]}
    summary |= {"drifted_columns": len(drifted), "drifted_importance": drifted.importance.sum()}
    names = [match_name(stack.target.name, frame.columns) for stack in result.model.stacks]
    if all(name and any(count_texts(frame[name])) for name in names):
        summary |= {
            "score": score_table(result.model, result.report, frame, options).score,
            "expected_score": result.report.score,
        }
    return summary
