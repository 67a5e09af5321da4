"""Suspending the caller's MLflow autologging, which would log each fold of each member as a run."""

import sys
from contextlib import AbstractContextManager, nullcontext

from autostack.utils.shared_context import share_context


@share_context
def suspend_autologging() -> AbstractContextManager[object]:
    module = sys.modules.get("mlflow.utils.autologging_utils")
    return module.disable_autologging() if module and not module._AUTOLOGGING_GLOBALLY_DISABLED else nullcontext()
