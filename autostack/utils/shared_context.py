"""Changing process-wide state from several threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps

ContextFactory = Callable[[], AbstractContextManager[object]]


def share_context(open_context: ContextFactory) -> ContextFactory:
    """Make overlapping callers share one context: the first enters it, and the last exits it.

    With a context each, a caller would save another's temporary state, and restore it after the other had left.
    """
    lock, stack, user_count = threading.Lock(), ExitStack(), 0

    @wraps(open_context)
    @contextmanager
    def use_context() -> Iterator[None]:
        nonlocal user_count
        with lock:
            if not user_count:
                stack.enter_context(open_context())
            user_count += 1
        try:
            yield
        finally:
            with lock:
                user_count -= 1
                if not user_count:
                    stack.close()

    return use_context
