"""A model's serving costs, and the user's limits on them."""

import math
import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from autostack.errors import InputError
from autostack.model.stack import Model
from autostack.utils.serialization import write_object

Costs = dict[str, float]


@dataclass(frozen=True)
class StudentLimits:
    """Limits on one row's latency and on the serialized size. With `onnx`, the student must be exportable."""

    max_latency: float = math.inf
    max_size: float = math.inf
    onnx: bool = False

    def __post_init__(self) -> None:
        if not (self.max_latency > 0 and self.max_size > 0):
            raise InputError(f"max_latency ({self.max_latency:g}) and max_size ({self.max_size:g}) must be positive.")

    def are_met_by(self, costs: Costs) -> bool:
        return costs["row_ms"] <= self.max_latency and costs["size_mb"] <= self.max_size


def measure_costs(model: Model) -> Costs:
    row = pd.DataFrame(model.background).head(1)
    seconds = timeit.repeat(lambda: model.predict(row), number=1, repeat=8)
    with tempfile.TemporaryDirectory() as directory:
        write_object(path := Path(directory) / "model", model)
        return {"row_ms": 1000 * float(np.median(seconds)), "size_mb": path.stat().st_size / 1e6}
