"""The stage schedule and the fidelity rules that LightGBM and XGBoost share."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from autostack.learners.family import FoldShape, LearnerFamily, Params

_MAX_TOTAL_SHRINKAGE = 200  # rounds * learning_rate; beyond it, rounds add latency and almost no accuracy
_MAX_TOTAL_BINS = 60_000


def get_max_bin(params: Params, column_count: int) -> int:
    """On a wide table, bins cost more time than rows."""
    return min(params["max_bin"], max(15, _MAX_TOTAL_BINS // column_count))


def iter_stage_rounds(params: Params) -> Iterator[int]:
    """Yield the round count of each stage. Consecutive counts are about 15% apart."""
    round_count, learning_rate = 0, params["learning_rate"]
    max_rounds = min(params["rounds"], round(_MAX_TOTAL_SHRINKAGE / learning_rate))
    while round_count < max_rounds:
        round_count = min(max_rounds, max(round_count + max(2, round(0.25 / learning_rate)), round(round_count * 1.15)))
        yield round_count


def _estimate_promotion_gain(shape: FoldShape, params: Params, best_stage: int) -> float:
    return 0.012 * (params["learning_rate"] / 0.08) ** 0.7 if params["learning_rate"] > 0.012 else 0.0


def _scale_fidelity(params: Params, factor: float) -> Params:
    return params | {"learning_rate": float(f"{np.clip(params['learning_rate'] / factor, 0.005, 0.4):.3g}")}


make_boosting_family = partial(
    LearnerFamily,
    scale_fidelity=_scale_fidelity,
    estimate_promotion_gain=_estimate_promotion_gain,
    supports_base_margin=True,
    supports_monotone=True,
    extra_refit_stages=1,
    scales_with_threads=True,
    cost_group="boosting",
)
