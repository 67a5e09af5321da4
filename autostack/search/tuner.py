"""The Optuna study of one layer. It samples the family, the view, the target transform and the parameters."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import optuna

from autostack.stacking.learner_config import LearnerConfig

optuna.logging.set_verbosity(optuna.logging.WARNING)


class _PrefixedTrial:
    """Prefixes parameter names with the family, because families share names but not ranges."""

    def __init__(self, trial: Any, prefix: str) -> None:
        self._trial, self._prefix = trial, prefix

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda name, *args, **kwargs: getattr(self._trial, method)(f"{self._prefix}.{name}", *args, **kwargs)


class Tuner:
    """`base_configs` holds one config per family, which supplies the parameters that are not tuned."""

    def __init__(
        self, base_configs: Sequence[LearnerConfig], transforms: tuple[str, ...], seed: int, startup_trial_count: int
    ) -> None:
        self._base_configs, self._transforms = {config.family_name: config for config in base_configs}, transforms
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trial_count, group=True)
        self._study = optuna.create_study(sampler=sampler)

    def _suggest_config(self, trial: Any) -> LearnerConfig:
        base = self._base_configs[trial.suggest_categorical("family", list(self._base_configs))]
        prefixed: Any = _PrefixedTrial(trial, base.family_name)
        view = prefixed.suggest_categorical("view", base.family.views)
        transform = trial.suggest_categorical("transform", self._transforms)
        return replace(base, view=view, transform=transform, params=base.params | base.family.suggest_params(prefixed))

    def add_result(self, config: LearnerConfig, value: float) -> None:
        """Seed the study with a fitted candidate, if its config lies within the search space."""
        params = {f"{config.family_name}.{key}": each for key, each in (config.params | {"view": config.view}).items()}
        fixed = optuna.trial.FixedTrial(params | {"family": config.family_name, "transform": config.transform})
        try:
            with warnings.catch_warnings(action="ignore"):
                self._suggest_config(fixed)
            trial = optuna.trial.create_trial(params=fixed.params, distributions=fixed.distributions, value=value)
        except (ValueError, KeyError):
            return
        self._study.add_trial(trial)

    def ask_trial(self) -> tuple[optuna.Trial, LearnerConfig]:
        trial = self._study.ask()
        return trial, self._suggest_config(trial)

    def tell_result(self, trial: optuna.Trial, value: float | None) -> None:
        self._study.tell(trial, value, optuna.trial.TrialState.PRUNED if value is None else None)
