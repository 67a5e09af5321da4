"""The interface between a learner family and the rest of the package."""

import copy
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from autostack.schema.matrix import FeatureMatrix
from autostack.utils.arrays import Array
from autostack.utils.serialization import Serializable
from autostack.validation.losses import Loss

Params = dict[str, Any]
Trial = Any  # an `optuna.Trial`; prediction must not import Optuna
PROMOTION_FIDELITY = 3  # the fidelity factor that `estimate_promotion_gain` assumes


class Predictor(Serializable):
    """The base class of fitted learners. A subclass is a dataclass whose fields are saved with the model.

    Fields may hold NumPy arrays, bytes, numbers, strings, None, and lists or string-keyed dictionaries of these.
    The class attribute `requirements` names the distributions that `predict` needs, which a logged model pins.

    Args:
        type_id: A class keyword that identifies the subclass in saved models. Prefix it with the plug-in's name.

    Example:
        >>> class SlopePredictor(Predictor, type_id="my_plugin.slope"):
        ...     slopes: np.ndarray
        ...
        ...     def predict(self, features):
        ...         return np.nan_to_num(features.values) @ self.slopes[:, None]
    """

    requirements: ClassVar[tuple[str, ...]] = ()

    def predict(self, features: FeatureMatrix, /) -> Array:
        """Return probabilities of shape (rows, classes), or values of shape (rows, 1)."""
        raise NotImplementedError

    def predict_without_caching(self, features: FeatureMatrix) -> Array:
        """Predict with a copy, so that no decompressed model stays in memory."""
        return copy.copy(self).predict(features)

    def get_self(self) -> "Predictor":
        return self

    def estimate_latency(self) -> float:
        """Return the approximate microseconds per row. It must not read a clock, so that fits are reproducible."""
        return 1.0


class ConstantPredictor(Predictor, type_id="constant_predictor"):
    value: Array

    def predict(self, features: FeatureMatrix) -> Array:
        return np.tile(self.value, (len(features), 1))


class Stage(NamedTuple):
    """A checkpoint of a staged fit. `predictions` are for the validation rows; `get_predictor` runs after the fit."""

    predictions: Array
    get_predictor: Callable[[], Predictor]


StagedFit = Generator[Stage, None, None]


@dataclass
class FitContext:
    """The input of `LearnerFamily.fit_stages` for one fold. Its arrays are shared between fits: do not modify them.

    Attributes:
        train_features: `.values` is a float32 array of shape (rows, columns), with NaN for missing values and integer
            codes in `.categorical_columns`.
        labels: Class indices or regression values, of shape (rows,). With `supports_soft_labels`, they may be
            probabilities of shape (rows, classes).
        sample_weight: Row weights, or None if they are equal. `row_weights` is never None.
        validation_features: The rows that each stage predicts.
        class_count: The number of classes, or 0 for regression. A class may be absent from `labels`.
        loss: The loss by which stages are compared.
        params: `default_params`, updated by the recipe or a trial.
        seed: The seed for all randomness.
        base_margin: The logits to start from, if the family has `supports_base_margin`.
        deadline: The `time.monotonic()` value at which to stop. Long loops poll `is_expired()`.
        thread_count: The number of threads to use.
        cache: Shared by fits on the same training rows, for example to keep binned data.
        is_cancelled: Returns whether the result is no longer needed.
        device: "cpu" or "cuda".
        max_deadline: The latest time to which `exclude_setup_time` may extend `deadline`.
        class_labels: The user's label for each class index, or None.
        is_refit: Whether this is the final fit on all rows, whose validation rows are not scored.

    Example:
        >>> def fit_slopes(context: FitContext):
        ...     slopes = np.linalg.lstsq(np.nan_to_num(context.train_features.values), context.labels)[0]
        ...     yield make_stage(SlopePredictor(slopes), context)
    """

    train_features: FeatureMatrix
    labels: Array
    sample_weight: Array | None
    validation_features: FeatureMatrix
    class_count: int
    loss: Loss
    params: Params
    seed: int = 0
    base_margin: Array | None = None
    deadline: float = np.inf
    thread_count: int = 1
    cache: dict[Any, Any] = field(default_factory=dict)
    is_cancelled: Callable[[], bool] = bool
    device: str = "cpu"
    max_deadline: float = np.inf
    class_labels: Array | None = None
    is_refit: bool = False

    @contextmanager
    def exclude_setup_time(self) -> Iterator[None]:
        """Extend `deadline` by the time spent inside the block, for an import or compilation that later folds reuse."""
        start_time = time.monotonic()
        yield
        self.deadline = max(self.deadline, min(self.max_deadline, self.deadline + time.monotonic() - start_time))

    def is_expired(self) -> bool:
        return time.monotonic() > self.deadline or self.is_cancelled()

    @property
    def row_weights(self) -> Array:
        return (np.ones(len(self.labels)) if self.sample_weight is None else self.sample_weight).astype(np.float32)


class FoldShape(NamedTuple):
    """The size of a fold's training data. `output_count` is 1 unless there are more than two classes."""

    row_count: int
    column_count: int
    output_count: int


def _estimate_default_cost(shape: FoldShape, params: Params) -> float:
    return 0.01 + 2e-7 * shape.row_count * shape.column_count


@dataclass(frozen=True)
class LearnerFamily:
    """A learning algorithm with its parameters. Only the first three arguments are required.

    Args:
        name: The name that recipes and the leaderboard use.
        fit_stages: A generator function of a `FitContext` that yields `make_stage(predictor, context)`. An iterative
            learner yields several stages, and early stopping selects one by the losses of the other folds.
        default_params: Every parameter with its default. A recipe's value must have the default's type, unless the
            default is None.
        description: One sentence for the reference.
        param_descriptions: One sentence per parameter for the reference.
        estimate_cost: `(shape, params)` to one core's seconds per fold. Measured times correct it during a fit.
        suggest_params: An Optuna trial to the parameters that it overrides.
        scale_fidelity: `(params, factor)` to the same config at about `factor` times the cost.
        estimate_promotion_gain: `(shape, params, best_stage)` to the fraction of the loss that three times the
            fidelity is expected to remove.
        views: The feature views that trials choose from, the default first.
        param_choices: The allowed values of string parameters.
        supports_base_margin: Whether it starts from `FitContext.base_margin`. Its predictions exclude that margin.
        supports_soft_labels: Whether `FitContext.labels` may be class probabilities.
        supports_monotone: Whether it honors `train_features.get_directions()`. Other families do not get the
            constrained columns.
        early_stopping_tolerance: The fraction by which its loss may exceed the best so far and still recover.
        standardizes_target: Whether it receives regression labels with mean 0 and standard deviation 1.
        is_stochastic: Whether another seed gives another model.
        extra_refit_stages: The number of stages that a refit on all rows runs past the best one.
        supports_refit: Whether one fit on all rows can replace the average of the fold models.
        scales_with_threads: Whether one fit is faster with `FitContext.thread_count` above 1.
        runs_folds_in_turn: Whether a candidate's folds run one at a time, because each needs much memory.
        fit_folds_on_gpu: The contexts of all folds to each fold's stages, trained together on `FitContext.device`.
        estimate_gpu_cost: `(shape, params, fold_count)` to the seconds of that. It is used where this is less than
            `estimate_cost`.
        reads_history: Whether it forecasts each series from its past alone. In its `estimate_cost`, the shape holds
            the number of forecasts, the length of a series and the horizon.
        is_tunable: Whether trials may choose this family.
        cost_group: Families of one group share their measured cost correction.
        memory_copies: Its peak memory, as a multiple of the training features' size.
        import_seconds: The time to import its library, once per process.
        shared_imports: Modules that its library imports and that scikit-learn looks up, such as `polars` or `torch`.
            Those installed are imported before any worker starts, since another thread could see them half imported.
        setup_seconds: A fixed time per job, as for compilation.

    Example:
        >>> register_family(LearnerFamily(name="slopes", fit_stages=fit_slopes, default_params={"alpha": 1.0}))
    """

    name: str
    fit_stages: Callable[[FitContext], StagedFit]
    default_params: Params
    estimate_cost: Callable[[FoldShape, Params], float] = _estimate_default_cost
    suggest_params: Callable[[Trial], Params] = lambda trial: {}
    scale_fidelity: Callable[[Params, float], Params] | None = None
    estimate_promotion_gain: Callable[[FoldShape, Params, int], float] = lambda shape, params, best_stage: 0.0
    views: tuple[str, ...] = ("encoded",)
    param_choices: dict[str, tuple[str, ...]] = field(default_factory=dict)
    supports_base_margin: bool = False
    supports_soft_labels: bool = False
    supports_monotone: bool = False
    early_stopping_tolerance: float = 0.0
    standardizes_target: bool = True
    is_stochastic: bool = True
    extra_refit_stages: int = 0
    supports_refit: bool = True
    scales_with_threads: bool = False
    fit_folds_on_gpu: Callable[[Sequence[FitContext]], list[Sequence[Stage]]] | None = None
    estimate_gpu_cost: Callable[[FoldShape, Params, int], float] = lambda shape, params, fold_count: np.inf
    reads_history: bool = False
    is_tunable: bool = True
    cost_group: str = ""
    memory_copies: int = 3
    import_seconds: float = 0.0
    shared_imports: tuple[str, ...] = ()
    setup_seconds: float = 0.0
    description: str = ""
    param_descriptions: dict[str, str] = field(default_factory=dict)
    runs_folds_in_turn: bool = False


def declare_params(**params: tuple[Any, str]) -> tuple[Params, dict[str, str]]:
    """Split `name=(default, description)` arguments into `default_params` and `param_descriptions`."""
    return {name: pair[0] for name, pair in params.items()}, {name: pair[1] for name, pair in params.items()}


def make_stage(predictor: Predictor, context: FitContext) -> Stage:
    """Return the stage that `LearnerFamily.fit_stages` yields for a fitted predictor.

    Args:
        predictor: It must not change after this call.
        context: The argument of `fit_stages`. Its validation rows are predicted here.

    Example:
        >>> def fit_slopes(context):
        ...     for alpha in (100, 10, 1):
        ...         yield make_stage(SlopePredictor(solve_ridge(context, alpha)), context)
    """
    return Stage(predictor.predict_without_caching(context.validation_features), predictor.get_self)
