"""ONNX nodes written as NumPy expressions.

The module is also the array namespace of the MLP's forward pass, so it follows NumPy's names.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial, partialmethod
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper

from autostack.utils.arrays import Array

_node_ids = itertools.count()


class Tensor:
    """A value in the graph. `example` has its dtype, and its shape for one row.

    `nodes` holds every node that it depends on, by output name, in topological order.
    """

    __array_ufunc__ = None  # makes an array on the left defer to the reflected operators

    def __init__(self, example: Array, name: str, nodes: dict[str, NodeProto] | None = None):
        self.example, self.name, self.nodes = example, name, nodes or {}
        self.shape, self.dtype = example.shape, example.dtype

    def __len__(self) -> int:
        return len(self.example)

    def astype(self, dtype: Any) -> "Tensor":
        onnx_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else make_node("Cast", [self], np.zeros(self.shape, dtype), to=onnx_type)

    def reshape(self, row_count: int, *shape: int) -> "Tensor":
        """The first axis stays dynamic, whatever `row_count` is."""
        return make_node("Reshape", [self, np.array([0, *shape])], self.example.reshape(row_count, *shape))

    def __getitem__(self, index: Any) -> "Tensor":
        """Supports a tensor of row indices, or `[:, columns]` with an optional trailing `None`."""
        if isinstance(index, Tensor):
            return make_node("Gather", [self, index], np.zeros(index.shape + self.shape[1:], self.dtype))
        columns, example = np.arange(self.shape[1])[index[1]], self.example[index]
        return make_node("Gather", [self, columns.reshape(example.shape[1:])], example, axis=1)

    def _apply_binary(self, op_type: str, ufunc: Callable[..., Array], other: Any, reflect: bool = False) -> "Tensor":
        operands = [other, self] if reflect else [self, other]
        examples = [each.example if isinstance(each, Tensor) else each for each in operands]
        with np.errstate(all="ignore"):
            example = ufunc(*examples)
        return make_node(op_type, [to_tensor(each, np.result_type(*examples)) for each in operands], example)

    __add__ = __radd__ = partialmethod(_apply_binary, "Add", np.add)
    __mul__ = __rmul__ = partialmethod(_apply_binary, "Mul", np.multiply)
    __sub__ = partialmethod(_apply_binary, "Sub", np.subtract)
    __rsub__ = partialmethod(_apply_binary, "Sub", np.subtract, reflect=True)
    __truediv__ = partialmethod(_apply_binary, "Div", np.divide)
    __matmul__ = partialmethod(_apply_binary, "MatMul", np.matmul)
    __lt__ = partialmethod(_apply_binary, "Less", np.less)
    __gt__ = partialmethod(_apply_binary, "Greater", np.greater)
    __xor__ = partialmethod(_apply_binary, "BitwiseXor", np.bitwise_xor)
    equals = partialmethod(_apply_binary, "Equal", np.equal)


def make_node(op_type: str, inputs: Sequence[Any], example: Array, domain: str = "", **attributes: Any) -> Tensor:
    tensors, name = list(map(to_tensor, inputs)), f"autostack/{next(_node_ids)}"
    node = helper.make_node(op_type, [tensor.name for tensor in tensors], [name], domain=domain, **attributes)
    return Tensor(example, name, collect_nodes(tensors) | {name: node})


def collect_nodes(tensors: Sequence[Tensor]) -> dict[str, NodeProto]:
    return {name: node for tensor in tensors for name, node in tensor.nodes.items()}


def to_tensor(value: Any, dtype: Any = None) -> Tensor:
    if isinstance(value, Tensor):
        return value if dtype is None else value.astype(dtype)
    array = np.asarray(value, dtype)
    return make_node("Constant", [], array, value=numpy_helper.from_array(array))


def apply_unary(op_type: str, tensor: Tensor) -> Tensor:
    """Apply an operator that preserves shape and dtype."""
    return make_node(op_type, [tensor], tensor.example)


abs, floor, round = (partial(apply_unary, op_type) for op_type in ("Abs", "Floor", "Round"))
exp, log, sqrt = (partial(apply_unary, op_type) for op_type in ("Exp", "Log", "Sqrt"))


def clip(tensor: Tensor, low: float, high: float) -> Tensor:
    """The result for NaN depends on the runtime."""
    return make_node("Clip", [tensor, to_tensor(low, tensor.dtype), to_tensor(high, tensor.dtype)], tensor.example)


def isnan(tensor: Tensor) -> Tensor:
    return make_node("IsNaN", [tensor], np.zeros(tensor.shape, bool))


def where(condition: Tensor, if_true: Any, if_false: Tensor) -> Tensor:
    return make_node("Where", [condition, to_tensor(if_true, if_false.dtype), if_false], if_false.example)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    example = np.concatenate([part.example for part in parts], axis)
    return make_node("Concat", [part.astype(example.dtype) for part in parts if part.example.size], example, axis=axis)


def find_indices(tensor: Tensor, keys: Array) -> Tensor:
    """Return each value's index in `keys`, or `len(keys)` if it is absent."""
    if not len(keys):
        return tensor * 0
    tables = {"keys_tensor": keys, "values_tensor": np.arange(len(keys)), "default_tensor": np.array([len(keys)])}
    attributes = {name: numpy_helper.from_array(table) for name, table in tables.items()}
    return make_node("LabelEncoder", [tensor], np.zeros(tensor.shape, np.int64), "ai.onnx.ml", **attributes)
