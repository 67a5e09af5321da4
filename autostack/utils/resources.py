"""The processor and memory that this process may use."""

import ctypes
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import joblib
import psutil
from threadpoolctl import ThreadpoolController

from autostack.utils.shared_context import share_context

_CGROUP_LIST, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _read_cgroup_limits(controller: str, *file_names: str) -> Iterator[list[int]]:
    """Yield the numbers in `file_names` for this process's cgroup and each ancestor, since all their limits apply."""
    for line in _CGROUP_LIST.read_text().splitlines() if _CGROUP_LIST.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, cgroup = _CGROUP_ROOT / (controllers and controller), Path(path.lstrip("/"))  # version 2 has one root
        for directory in (cgroup, *cgroup.parents):
            with suppress(OSError, ValueError):  # without a limit, a file is absent or holds "max" or -1
                numbers = [int(text) for name in file_names for text in (root / directory / name).read_text().split()]
                if min(numbers) > 0:
                    yield numbers


@cache
def get_core_count() -> int:
    """Return the usable cores, given the CPU affinity and any cgroup quota."""
    quotas = [
        *_read_cgroup_limits("cpu", "cpu.max"),
        *_read_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([joblib.cpu_count(), *(math.ceil(quota / period) for quota, period in quotas)])


def get_job_count(n_jobs: int | None) -> int:
    """Return the threads that `n_jobs` asks for. None is all cores or, inside a joblib worker, that worker's share."""
    if n_jobs is None and joblib.parallel.get_active_backend()[0].nesting_level:
        share = os.environ.get("OMP_NUM_THREADS", "")  # joblib sets it in worker processes
        return min(get_core_count(), max(1, int(share) if share.isdecimal() else 1))
    n_jobs = n_jobs or -1
    return n_jobs if n_jobs > 0 else max(1, get_core_count() + 1 + n_jobs)


def get_available_memory() -> float:
    names, used = ("memory.max", "memory.high", "memory.limit_in_bytes"), psutil.Process().memory_info().rss
    remainders = [limit - used for name in names for (limit,) in _read_cgroup_limits("memory", name)]
    return float(min([psutil.virtual_memory().available, *remainders]))


def release_memory() -> None:
    """Return freed memory to the OS. glibc's per-thread arenas otherwise retain hundreds of megabytes."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@lru_cache(1)
def _get_controller(module_count: int) -> ThreadpoolController:
    """Scanning the loaded libraries takes milliseconds, so the result is cached until `module_count` changes."""
    return ThreadpoolController()


@share_context
@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit BLAS to one thread, since the caller's threads occupy every core, and shorten the GIL switch interval.

    Each native call must reacquire the GIL, which at the default interval takes longer than a boosting round.
    """
    interval = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    try:
        with _get_controller(len(sys.modules)).limit(limits=1, user_api="blas"):
            yield
    finally:
        sys.setswitchinterval(interval)


def _filter_warning(show: Callable[..., None], message: Warning | str, *args: Any, **kwargs: Any) -> None:
    """Drop a spurious scikit-learn warning: forests fitted concurrently briefly clear each other's warning filters."""
    if "sklearn.utils.parallel.delayed" not in str(message):
        show(message, *args, **kwargs)


@share_context
@contextmanager
def restore_warning_filters() -> Iterator[None]:
    """Undo what libraries do to the warning filters when they are called from several threads at once."""
    with warnings.catch_warnings():
        warnings.showwarning = partial(_filter_warning, warnings.showwarning)
        yield
