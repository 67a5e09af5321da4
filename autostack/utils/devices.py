"""Where the MLP and XGBoost train."""

import os
import sys
from typing import Any

from autostack.errors import InputError
from autostack.utils.resources import get_core_count

_is_jax_inherited = False


def _record_fork() -> None:
    """A forked child has JAX's state but not its threads, so a computation would wait forever."""
    global _is_jax_inherited
    _is_jax_inherited = bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)


def get_jax_device(name: str) -> Any:
    if _is_jax_inherited:
        raise InputError("JAX cannot run in a process forked after its use. Use the start method 'spawn'.")
    os.environ.setdefault("PJRT_NPROC", str(get_core_count()))  # XLA would not see a container's quota
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # XGBoost needs room on the same GPU
    import jax.extend

    try:
        return jax.devices(name)[0]
    except RuntimeError:
        if name != "cpu":
            raise
        # JAX fails if any installed plugin cannot open its device, so the caller could not use that device either.
        jax.config.update("jax_platforms", "cpu")
        jax.extend.backend.clear_backends()
        return jax.devices(name)[0]


def check_device(name: str) -> None:
    """XGBoost would fall back to the CPU silently, so JAX's check applies to both."""
    if name == "cpu":
        return
    try:
        get_jax_device(name)
    except (RuntimeError, AssertionError):
        raise InputError("--device cuda found no GPU. It needs JAX's CUDA plugin: pip install 'jax[cuda13]'.") from None
