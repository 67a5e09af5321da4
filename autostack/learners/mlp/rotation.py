"""Adam in the eigenbasis of each weight matrix's gradients, after SOAP (Vyas et al., 2024).

In that basis the gradient's coordinates are nearly uncorrelated, so fewer epochs reach the same loss. The functions
take NumPy or JAX arrays, with any leading batch axes.
"""

from typing import Any

import numpy as np

Pair = tuple[Any, Any]  # for a matrix's rows and for its columns; empty where that side is not rotated
_MAX_ROTATED_SIZE = 600  # a larger side would cost more to rotate than the step itself
_COVARIANCE_DECAY = 0.8


def make_identity_basis(shape: tuple[int, ...]) -> Pair:
    sizes = [size if size <= _MAX_ROTATED_SIZE else 0 for size in shape[-2:]]
    left, right = (np.tile(np.eye(size, dtype=np.float32), (*shape[:-2], 1, 1)) for size in sizes)
    return left, right


def rotate_matrix(matrix: Any, basis: Pair, inverse: bool = False) -> Any:
    left, right = basis
    matrix = (left if inverse else left.mT) @ matrix if left.size else matrix
    return matrix @ (right.mT if inverse else right) if right.size else matrix


def update_covariances(covariances: Pair, momentum: Any) -> Pair:
    """Take Adam's first moment as a sample of the gradient."""
    pairs = zip(covariances, (momentum, momentum.mT))
    left, right = (_COVARIANCE_DECAY * each + sample @ sample.mT if each.size else each for each, sample in pairs)
    return left, right


def update_basis(xp: Any, basis: Pair, covariances: Pair, momentum: Any, variance: Any) -> tuple[Pair, Pair, Any, Any]:
    """Rotate to the eigenbasis of `covariances`, and return all four arguments in it."""
    (left_values, left), (right_values, right) = (xp.linalg.eigh(xp.nan_to_num(each)) for each in covariances)
    diagonals = [
        values[..., None] * xp.eye(values.shape[-1], dtype=values.dtype) for values in (left_values, right_values)
    ]
    moments = rotate_matrix(momentum, (left, right)), rotate_matrix(variance, (left**2, right**2))
    return (basis[0] @ left, basis[1] @ right), (diagonals[0], diagonals[1]), *moments
