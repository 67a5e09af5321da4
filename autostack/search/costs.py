"""The cost model: each family's and view's formula, corrected by the times measured so far."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from autostack.search.parameters import PolicyParameters
from autostack.stacking.fold_task import FoldResult, FoldTask, TaskStatus
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig


class CostModel:
    """Estimates in seconds of one core."""

    def __init__(self, parameters: PolicyParameters) -> None:
        self._parameters = parameters
        self._ratios: dict[Hashable, list[float]] = defaultdict(list)
        self._fitted_views: dict[tuple[LayerData, str, int], set[int | None]] = defaultdict(set)

    def estimate_fold_seconds(self, data: LayerData, config: LearnerConfig) -> float:
        return data.estimate_learner_seconds(config) * self._get_correction(_get_cost_keys(data, config))

    def estimate_view_seconds(self, data: LayerData, view: str) -> float:
        return data.estimate_view_seconds(view) * self._get_correction([view])

    def count_uncached_views(self, data: LayerData, view: str, repeat: int) -> int:
        fitted_folds = self._fitted_views.get((data, view, repeat), ()) if data.can_cache_view(view) else ()
        return max(0, data.fold_count - len(fitted_folds))

    def estimate_job_seconds(self, data: LayerData, config: LearnerConfig, repeat: int = 0) -> float:
        view_seconds = self.count_uncached_views(data, config.view, repeat) * self.estimate_view_seconds(
            data, config.view
        )
        is_imported = _get_cost_keys(data, config)[1] in self._ratios
        setup_seconds = config.family.setup_seconds + (0.0 if is_imported else config.family.import_seconds)
        return data.fold_count * self.estimate_fold_seconds(data, config) + view_seconds + setup_seconds

    def record_view(self, task: FoldTask) -> None:
        self._fitted_views[task.data, task.config.view, task.repeat].update(
            [fold for fold, _ in task.batch] or [task.fold]
        )

    def record_times(self, task: FoldTask, results: Sequence[FoldResult]) -> None:
        data, config, parameters = task.data, task.config, self._parameters
        # The median ignores the folds that paid for an import or a compilation.
        ratio = float(np.median([result.learner_seconds for result in results])) / data.estimate_learner_seconds(config)
        if any(result.status is TaskStatus.TIMED_OUT for result in results):
            ratio *= parameters.timed_out_cost_factor
        for key in _get_cost_keys(data, config):
            self._ratios[key].append(ratio)
        if (view_seconds := max(result.view_seconds for result in results)) > parameters.min_measured_view_seconds:
            self._ratios[config.view].append(view_seconds / data.estimate_view_seconds(config.view))

    def _get_correction(self, keys: Sequence[Hashable]) -> float:
        ratios = next((self._ratios[key] for key in keys if key in self._ratios), [1.0])
        return float(np.exp(np.log(ratios[-self._parameters.cost_history_length :]).mean()))


def _get_cost_keys(data: LayerData, config: LearnerConfig) -> list[Hashable]:
    """From the most specific to the least. A learner that starts from the layer below stops much sooner."""
    family, mode = config.family, (data.base_prediction is not None, data.uses_gpu(config))
    return [(family.name, config.view, mode), (family.name, mode), ("group", family.cost_group or family.name, mode)]
