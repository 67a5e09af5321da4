"""Estimating how long a fit will wait for the logging process."""

from dataclasses import dataclass

CONCURRENT_REQUESTS = 16
SECONDS_TO_START = 4
# The CPU time of starting a run and of logging a model, relative to that of the process's imports.
_LOCAL_START_RATIO, _REMOTE_START_RATIO, _LOG_RATIO = 2.5, 1.3, 0.2
_TYPICAL_IMPORT_SECONDS, _TYPICAL_REQUEST_SECONDS = 1.5, 0.1
_SEQUENTIAL_REQUESTS = 10
_CPU_SHARE = 0.5  # of one core, beside the fit's threads


@dataclass
class LoggingTimes:
    """The logging process's measurements, with typical values until it reports them."""

    is_remote: bool
    import_seconds: float | None = None
    request_seconds: float | None = None

    def estimate_wait(self, used_cpu_seconds: float, seconds_ahead: float) -> float:
        """Return the wait for a model that is sent `seconds_ahead` from now, with any start-up that will be left."""
        seconds = _LOG_RATIO * (self.import_seconds or _TYPICAL_IMPORT_SECONDS)
        if self.is_remote:
            seconds += _SEQUENTIAL_REQUESTS * (self.request_seconds or _TYPICAL_REQUEST_SECONDS)
        if self.request_seconds is None:  # the run has not started
            start_ratio = _REMOTE_START_RATIO if self.is_remote else _LOCAL_START_RATIO
            start_seconds = start_ratio * (self.import_seconds or used_cpu_seconds) - used_cpu_seconds
            seconds += max(0.0, start_seconds - _CPU_SHARE * max(0.0, seconds_ahead))
        return seconds
