"""The upgrade from model format 1, which release 0.1.0 wrote."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import ZIP_DEFLATED, ZipFile

if TYPE_CHECKING:
    from autostack.model.stack import Model
    from autostack.stacking.oof_results import OOFResults

# Each class name of format 1, with its type id and its renamed fields in format 2.
_CLASSES: dict[str, tuple[str, dict[str, str]]] = {
    "Arithmetic": ("arithmetic_transformer", {}),
    "AsGiven": ("identity_predictor", {}),
    "AveragedTrees": (
        "forest_predictor",
        {
            "content": "model_bytes",
            "present": "present_classes",
            "classes": "class_count",
            "steps": "total_depth",
            "doubt": "smoothing",
        },
    ),
    "Bag": (
        "candidate",
        {
            "setting": "config",
            "feed": "stack_features",
            "trial": "trial_number",
            "visits": "validation_counts",
            "fits": "fold_models",
            "stage": "best_stage",
            "slowest_fold": "fold_seconds",
            "repeats": "repeat_count",
            "refitted": "is_refitted",
        },
    ),
    "Blend": (
        "ensemble",
        {
            "mixture": "mixture_weights",
            "linear": "logit_weights",
            "sharpness": "inverse_temperature",
            "votes": "hard_voting",
        },
    ),
    "CategoryColumn": ("categorical_column", {"embedded": "embedded_number_count"}),
    "Constant": ("constant_predictor", {}),
    "CustomColumns": ("user_features", {"fitted": "transformer"}),
    "DateColumn": ("date_column", {"order": "date_order", "parts": "part_indices"}),
    "Decision": ("decision_rule", {"shifts": "log_offsets", "cuts": "thresholds"}),
    "Design": (
        "linear_design",
        {"low": "lower_bounds", "high": "upper_bounds", "starts": "knot_starts", "slopes": "knot_slopes"},
    ),
    "Evidence": (
        "oof_results",
        {
            "rows": "row_count",
            "kept": "row_indices",
            "ids": "row_ids",
            "weights": "sample_weight",
            "groups": "group_keys",
            "times": "timestamps",
            "decided": "predicted_labels",
            "bags": "candidates",
            "admitted": "validated_names",
        },
    ),
    "Feed": (
        "stack_features",
        {"names": "member_names", "blend": "ensemble", "starts_from_blend": "uses_base_prediction"},
    ),
    "Fit": ("fold_model", {"readout": "output_transform"}),
    "KernelRidge": (
        "kernel_ridge_predictor",
        {"centres": "centers", "cells": "partitions", "log_shares": "log_priors"},
    ),
    "LevelTable": ("level_statistics", {}),
    "Levels": ("category_levels", {}),
    "LightGBMTrees": ("lightgbm_predictor", {"text": "model_text", "classes": "class_count", "steps": "total_depth"}),
    "Linear": ("linear_predictor", {"slopes": "coefficients", "classes": "class_count"}),
    "ListedColumn": ("closed_categorical_column", {"embedded": "embedded_number_count"}),
    "LookupColumn": ("lookup_column", {}),
    "Member": ("member", {"fits": "fold_models", "feed": "stack_features", "below": "input_members"}),
    "Model": ("model", {}),
    "Neighbours": ("neighbor_averages", {"centre": "center", "amounts": "neighbor_values"}),
    "Network": ("mlp_predictor", {"inputs": "encoder", "classes": "class_count"}),
    "NetworkInputs": ("mlp_encoder", {"embedded": "embedded_columns"}),
    "NumberColumn": ("numeric_column", {"decimal": "decimal_mark"}),
    "Packed": ("compressed_bytes", {}),
    "Readout": ("output_transform", {"scale": "target_transform", "adds": "is_residual", "votes": "hard_voting"}),
    "ReweightedTrees": ("adaboost_predictor", {"trees": "forest", "weights": "tree_weights"}),
    "Scaler": (
        "scaler",
        {
            "numbers": "numeric_columns",
            "centre": "center",
            "gappy": "missing_columns",
            "hot_columns": "one_hot_columns",
            "hot_codes": "one_hot_codes",
        },
    ),
    "Schema": ("schema", {"verdicts": "profiles", "keeps_frame": "includes_frame"}),
    "Setting": ("learner_config", {"votes": "hard_voting"}),
    "Spread": ("conformal_calibrator", {"centre": "center", "unit": "residual_scale", "sizers": "scale_models"}),
    "Stack": (
        "stack",
        {"blend": "ensemble", "decision": "decision_rule", "floor": "min_prediction", "spread": "calibrator"},
    ),
    "Target": ("target", {"decimal": "decimal_mark"}),
    "TargetScale": ("target_transform", {"transform": "function_name", "centre": "center", "ceiling": "upper_bound"}),
    "TextColumn": ("text_column", {"embedded": "embedded_number_count", "words": "vocabulary", "slots": "token_count"}),
    "UserEstimator": ("estimator_predictor", {"classes": "class_count"}),
    "Verdict": (
        "column_profile",
        {"use": "role", "gaps": "missing_count", "distinct": "distinct_count", "strays": "unparsed_values"},
    ),
    "View": ("feature_view", {"kept": "selected_columns", "steps": "transformers", "custom": "user_features"}),
    "WordScore": ("text_score", {"slots": "token_columns", "rarity": "idf", "slopes": "coefficients"}),
    "XGBoostTrees": (
        "xgboost_predictor",
        {"content": "model_bytes", "classes": "class_count", "steps": "total_depth", "rounds": "round_count"},
    ),
}


def upgrade_index(index: Any) -> Any:
    """Return a part's JSON tree in format 2. Format 1 has no version in the tree, which is its root object."""
    if isinstance(index, dict) and "format" in index:
        return index
    sources: dict[int, str] = {}

    def upgrade_node(node: Any) -> Any:
        match node:
            case list():
                return [upgrade_node(item) for item in node]
            case {"foreign": span}:
                return {"user_object": span, "source": None}
            case {"record": "FeatureMaker", "fields": {"module": module, "maker": {"foreign": span}}}:
                if module and "fields" in module:
                    sources[module["number"]] = module["fields"]["source"]
                return {"user_object": span, "source": module and sources[module.get("same", module.get("number"))]}
            case {"record": class_name, "number": object_id, "fields": fields}:
                type_id, renames = _CLASSES[class_name]
                fields = {renames.get(name, name): upgrade_node(value) for name, value in fields.items()}
                if class_name == "Bag" and fields["name"].endswith("+"):
                    fields["parent_name"] = fields["name"].removesuffix("+")
                return {"type": type_id, "id": object_id, "fields": fields}
            case {"same": object_id}:
                return {"reference": object_id}
            case {"dict": items}:
                return {"dict": {key: upgrade_node(item) for key, item in items.items()}}
        return node

    return {"format": 2, "root": upgrade_node(index)}


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored only the mean of the targets' bootstrap deviations."""
    if manifest["format"] == 1 and "pairing" in manifest["summary"]:
        for target in manifest["summary"]["targets"]:
            target["deviations"] = manifest["summary"]["pairing"]["deviations"]
    return manifest


def upgrade_params(params: dict[str, str]) -> dict[str, str]:
    """In a run of format 1, which alone has `dropped`, `features` is the number of features."""
    renames = {"features": "feature_count"} if "dropped" in params else {}
    return {renames.get(key, key): value for key, value in params.items()}


def get_uncalibrated_indices(model: "Model") -> list[int]:
    """The earliest regression models had no conformal calibrator."""
    return [index for index, stack in enumerate(model.stacks) if not (stack.calibrator or stack.target.classes)]


def upgrade_evidence(model: "Model", oof_results: list["OOFResults"]) -> dict[str, Any]:
    """Fit the missing calibrators, and return the evidence with the sample rows, which format 1 kept in the model."""
    from autostack.stacking.intervals import fit_calibrator
    from autostack.validation.metrics import get_named_metric

    for index in get_uncalibrated_indices(model):
        stack, results = model.stacks[index], oof_results[index]
        scorer = results.get_scorer(get_named_metric("rmsle" if stack.log_target else "rmse"))
        rows = scorer.get_covered_rows([results.oof])
        stack.calibrator = fit_calibrator(scorer, rows, results.oof[rows], None)
    return {"oof_results": oof_results, "background": model.background}


def remove_sample_rows(model_path: Path) -> None:
    """Rewrite a model part without its sample rows. It is not loaded, so user-defined code in it needs no trust."""
    with ZipFile(model_path) as archive:
        index, data = json.loads(archive.read("index.json")), bytearray(archive.read("data"))
    columns = index["fields"]["background"]["dict"]
    for start, size in (column["array"] for column in columns.values() if isinstance(column, dict)):
        data[start : start + size] = bytes(size)
    columns.clear()
    with ZipFile(model_path, "w") as archive:
        archive.writestr("index.json", json.dumps(index), ZIP_DEFLATED)
        archive.writestr("data", data)
