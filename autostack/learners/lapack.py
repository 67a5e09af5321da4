"""Cholesky routines that release the GIL, so that folds on other threads keep running.

SciPy's wrappers of the same routines hold it. While they factor and invert 3,000 rows (0.22 s), another Python thread
gets 0.03 s of CPU time, against 0.25 s here. NumPy's `cholesky` releases the GIL, but takes 0.53 s against 0.10 s.
"""

import ctypes
import sys
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack, lapack

from autostack.utils.arrays import Array


@cache
def _load_routine(name: str) -> Any:
    """Return the routine from SciPy's Cython interface, or None if it cannot be called."""
    capsule, api = getattr(cython_lapack, "__pyx_capi__", {}).get(name), ctypes.pythonapi
    if capsule is None or sys.byteorder != "little":
        return None
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", api))
    return ctypes.CFUNCTYPE(None)(get_pointer(capsule, get_name(capsule)))


def _call_routine(name: str, flags: list[bytes], matrix: Array) -> None:
    assert matrix.dtype == np.float32 and matrix.flags.f_contiguous
    # LAPACK's integers have 32 or 64 bits. On a little-endian machine, a pointer to a small int64 is valid for both.
    size, status = ctypes.byref(ctypes.c_int64(len(matrix))), ctypes.c_int64()
    if routine := _load_routine(name):
        routine(*flags, size, ctypes.c_void_p(matrix.ctypes.data), size, ctypes.byref(status))
    else:
        matrix[:], status.value = getattr(lapack, name)(matrix, lower=True)
    if status.value:
        raise np.linalg.LinAlgError(f"{name} returned status {status.value}")


def compute_cholesky(symmetric: Array) -> Array:
    """Return the lower factor, overwriting a float32 input. Entries above the diagonal are not cleared."""
    factor = np.asarray(symmetric.T, np.float32, order="F")
    _call_routine("spotrf", [b"L"], factor)
    return factor


def compute_inverse_diagonal(factor: Array) -> Array:
    """Return the diagonal of the factored matrix's inverse, overwriting `factor`."""
    _call_routine("strtri", [b"L", b"N"], factor)
    blocks = (np.triu(factor.T[start : start + 64, start:]) for start in range(0, len(factor), 64))
    return np.concatenate([np.einsum("ij,ij->i", block, block) for block in blocks])
