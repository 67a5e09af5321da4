"""A student as one ONNX file, from raw columns to predictions."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from autostack import __version__
from autostack.errors import InputError
from autostack.export import tensors as xp
from autostack.export.columns import encode_column, make_inputs
from autostack.export.tensors import Tensor
from autostack.export.trees import predict_margin
from autostack.export.views import apply_view, encode_mlp_inputs
from autostack.learners.family import ConstantPredictor
from autostack.learners.lightgbm import LightGBMPredictor
from autostack.learners.mlp.network import MLPPredictor, run_forward_pass
from autostack.model.fold_model import FoldModel
from autostack.model.stack import Stack
from autostack.storage.directory import FitResult
from autostack.utils.arrays import MIN_PROBABILITY
from autostack.utils.atomic import replace_atomically

_OPSETS, _IR_VERSION = [helper.make_opsetid("", 20), helper.make_opsetid("ai.onnx.ml", 5)], 10


def export_student(result: FitResult, path: Path) -> None:
    if result.report.kind != "student":
        raise InputError("Only a student can be exported. Make one with `autostack distill --onnx`.")
    if result.model.related:
        raise InputError("A student that reads related tables cannot be exported: ONNX has no joins.")
    stack = result.model.stacks[0]
    schema, (fold_model,) = stack.members[0].schema, stack.members[0].fold_models
    inputs = list(map(make_inputs, schema.columns))
    encoded = [encode_column(column, *tensors) for column, tensors in zip(schema.columns, inputs)]
    features = apply_view(fold_model.view, xp.concatenate(encoded, 1))
    outputs = _build_outputs(stack, _predict_fold_model(fold_model, features))
    outputs = {f"{name}_" if name in schema.column_slices else name: tensor for name, tensor in outputs.items()}
    nodes = list(xp.collect_nodes(list(outputs.values())).values())
    nodes += [helper.make_node("Identity", [tensor.name], [name]) for name, tensor in outputs.items()]
    input_infos = [_make_value_info(tensor.name, tensor) for tensors in inputs for tensor in tensors]
    graph = helper.make_graph(nodes, "student", input_infos, [_make_value_info(*item) for item in outputs.items()])
    model = helper.make_model(graph, opset_imports=_OPSETS, ir_version=_IR_VERSION)
    model.producer_name, model.producer_version = "autostack", __version__
    helper.set_model_props(model, {"target": stack.target.name, "classes": json.dumps(stack.target.classes)})
    onnx.checker.check_model(model)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def _make_value_info(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    onnx_type = helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return helper.make_tensor_value_info(name, onnx_type, ["rows", *tensor.shape[1:]])


def _predict_fold_model(model: FoldModel, features: Tensor) -> Tensor:
    """A student's target transform has no log or square root, so its inverse only undoes the standardization."""
    predictor, scaler = model.predictor, model.output_transform.target_transform
    if isinstance(predictor, ConstantPredictor):
        output = xp.isnan(features[:, [0]]).astype(np.float64) * 0 + predictor.value
        return output * scaler.scale + scaler.center if scaler else output
    if isinstance(predictor, MLPPredictor):
        weights = predictor.weights | {"embedding": xp.to_tensor(predictor.weights["embedding"])}
        output = run_forward_pass(xp, weights, *encode_mlp_inputs(predictor.encoder, features)).astype(np.float64)
    else:
        assert isinstance(predictor, LightGBMPredictor)
        output = predict_margin(predictor, features)
        output = xp.exp(output) if predictor.booster.dump_model(1)["objective"] == "poisson" else output
    if scaler:
        return output * scaler.scale + scaler.center
    return xp.apply_unary("Softmax", xp.concatenate([output * 0, output], 1) if predictor.class_count == 2 else output)


def _build_outputs(stack: Stack, predictions: Tensor) -> dict[str, Tensor]:
    if not stack.target.classes:
        values = xp.exp(xp.clip(predictions, -np.inf, 700)) - 1 if stack.log_target else predictions
        return {"prediction": xp.clip(values, stack.min_prediction, np.inf)[:, 0]}
    thresholds, offsets = stack.decision_rule.thresholds, stack.decision_rule.log_offsets
    if thresholds is not None:
        ranks = stack.decision_rule.class_ranks
        ranks = np.arange(len(thresholds) + 1) if ranks is None else ranks
        is_above = predictions @ ranks[:, None].astype(np.float64) > thresholds
        rank = (is_above.astype(np.float64) @ np.ones((len(thresholds), 1)))[:, 0].astype(np.int64)
        class_index = xp.to_tensor(np.argsort(ranks))[rank]
    else:
        logits = xp.log(xp.clip(predictions, MIN_PROBABILITY, 1)) + (0.0 if offsets is None else offsets)
        class_index = xp.make_node("ArgMax", [logits], np.zeros(1, np.int64), axis=1, keepdims=0)
    labels = stack.target.labels
    if labels.dtype.kind not in "bif":  # ONNX has strings, but no other objects
        labels = np.array(list(map(str, stack.target.classes)), object)
    return {"label": xp.to_tensor(labels)[class_index], "probabilities": predictions}
