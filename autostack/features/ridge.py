"""Ridge regression on all of a fold's inner splits at once."""

from collections.abc import Callable

import numpy as np

from autostack.features.transformer import TrainingFold
from autostack.utils.arrays import Array

LinearMap = Callable[[Array], Array]


class CrossFittedRidge:
    """One model per split, then one on all rows. Arrays have the shape (rows or terms, models, signals).

    The models share each pass over the design matrix, which is several times faster than a SciPy solver for each.
    """

    def __init__(self, fold: TrainingFold) -> None:
        splits = list(fold.coarse_splits)
        self.signals = fold.target_signals[:, None]
        self.weights = np.zeros((len(fold), len(splits) + 1, 1), np.float32)
        self.weights[:, -1, 0] = fold.sample_weight
        self._model_indices = np.zeros(len(fold), np.int64)
        for index, (train, validation) in enumerate(splits):
            self.weights[train, index, 0], self._model_indices[validation] = fold.sample_weight[train], index

    def solve_blocks(self, multiply: LinearMap, multiply_transposed: LinearMap, step_count: int) -> tuple[Array, Array]:
        """Return the coefficients on all rows and the cross-fitted predictions, by conjugate gradients at penalty 1."""
        residual = multiply_transposed(self.weights * self.signals)
        solution, direction, norm = np.zeros_like(residual), residual.copy(), _compute_dot(residual, residual)
        for _ in range(step_count):
            product = multiply_transposed(self.weights * multiply(direction)) + direction
            step = norm / (_compute_dot(direction, product) + 1e-20)
            solution += step * direction
            residual -= step * product
            previous_norm, norm = norm, _compute_dot(residual, residual)
            direction = residual + norm / (previous_norm + 1e-20) * direction
        return solution[:, -1], multiply(solution)[np.arange(len(self.weights)), self._model_indices]


def _compute_dot(first: Array, second: Array) -> Array:
    return np.einsum("tms,tms->ms", first, second)


def multiply_stack(matrix: Array, stack: Array) -> Array:
    """Multiply a dense or sparse `matrix` by the first axis of `stack`."""
    product = matrix @ stack.reshape(len(stack), stack.shape[1] * stack.shape[2])
    return product.reshape(len(product), *stack.shape[1:])
