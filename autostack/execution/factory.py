"""The executor that a config asks for."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec

from autostack.config import FitConfig
from autostack.errors import InputError
from autostack.execution.executor import Executor, ThreadExecutor
from autostack.utils.devices import check_device
from autostack.utils.resources import (
    get_available_memory,
    get_job_count,
    limit_library_threads,
    restore_warning_filters,
)

_BYTES_PER_WORKER, _MAX_MEMORY_FRACTION = 0.85e9, 0.6


@contextmanager
def open_executor(config: FitConfig, on_warning: Callable[[str], None]) -> Iterator[Executor]:
    executor: ThreadExecutor
    if config.cluster is None:
        check_device(config.device)
        worker_count = get_job_count(config.n_jobs)
        memory_bytes = min(_MAX_MEMORY_FRACTION * get_available_memory(), _BYTES_PER_WORKER * max(2, worker_count))
        executor = ThreadExecutor(worker_count, memory_bytes)
    elif not find_spec("distributed"):
        raise InputError("cluster requires Dask: pip install distributed.")
    else:
        from autostack.execution.cluster import DaskExecutor

        executor = DaskExecutor(config, on_warning)
    with closing(executor), limit_library_threads(), restore_warning_filters():
        yield executor
