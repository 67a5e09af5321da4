"""The configs that a layer starts from: those that its recipe lists, or the portfolio of benchmarks/portfolio.py."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from autostack.search.parameters import PolicyParameters
from autostack.stacking.layer_data import LayerData
from autostack.stacking.learner_config import LearnerConfig
from autostack.stacking.recipe import Layer


@dataclass(frozen=True)
class PortfolioConfig:
    """`gain` is the fraction of the ensemble's loss that adding this config removed, on average over tables."""

    name: str
    config: LearnerConfig
    gain: float = 1.0


@cache
def _read_portfolios() -> dict[str, list[dict[str, Any]]]:
    return json.loads(Path(__file__).with_name("portfolio.json").read_text())


def get_portfolio(layer_number: int, data: LayerData, parameters: PolicyParameters) -> list[PortfolioConfig]:
    """The first config is the fallback. Gains are interpolated between those measured on small and large tables.

    The gains of `baselines` are set, not measured: a cheap model that is far ahead on a few tables must be tried.
    """
    log_row_count, portfolio = np.log(data.get_fold_shape().row_count), []
    keys = ["deeper_layers"] if layer_number > 1 else ["first_layer", "baselines", *["gpu"] * (data.device != "cpu")]
    for entry in {entry["name"]: entry for key in keys for entry in _read_portfolios()[key]}.values():
        config = LearnerConfig.from_family(**entry["config"])
        config = config if config.transform in data.target_transforms else replace(config, transform="none")
        gain = np.interp(log_row_count, np.log(parameters.portfolio_row_counts), entry["gains"])
        if data.dataset.features.directions is not None and not config.family.supports_monotone:
            gain *= parameters.secondary_portfolio_factor  # it does not get the constrained columns
        portfolio.append(PortfolioConfig(entry["name"], config, float(gain)))
    return _add_forecasters(portfolio, data, parameters) if layer_number == 1 and data.series_rows else portfolio


def _add_forecasters(
    portfolio: list[PortfolioConfig], data: LayerData, parameters: PolicyParameters
) -> list[PortfolioConfig]:
    """On series, the forecasters lead. On events, the rows' own columns matter more, so the usual members do."""
    assert data.series_rows
    entries = _read_portfolios()["forecasting"]
    forecasters = [
        PortfolioConfig(each["name"], LearnerConfig.from_family(**each["config"]), each["gain"]) for each in entries
    ]
    if config := data.pretrained_config:
        forecasters.append(PortfolioConfig(config.family_name, config, parameters.pretrained_forecaster_gain))
    usable: list[PortfolioConfig] = []
    for each in forecasters:
        if not each.config.family.reads_history:
            config = replace(each.config, level=data.get_level(each.config))
            config = config if data.loss.name == "squared" else replace(config, transform="none")
            if vars(config) not in [vars(other.config) for other in usable]:
                usable.append(replace(each, config=config))
        elif data.supports_local_forecasts:
            usable.append(each)
    level = _select_portfolio_level(data, parameters)
    portfolio = [replace(each, config=replace(each.config, level=level)) for each in portfolio]
    # Without covariates, the usual members would only win a few folds by chance.
    leading, following = (usable, portfolio[1:] * data.has_covariates) if data.is_forecast else (portfolio, usable)
    return leading + [replace(each, gain=parameters.secondary_portfolio_factor * each.gain) for each in following]


def _select_portfolio_level(data: LayerData, parameters: PolicyParameters) -> str:
    """The usual members read no labels of the past, unless those are what tells the series apart."""
    assert data.series_rows
    panel = data.series_rows.panel
    if len(panel.series_keys) == 1:
        return "calendar"
    if not (data.is_forecast and data.supports_levels):
        return "none"
    sizes = np.bincount(keys := panel.histories[0].keys, np.abs(panel.histories[0].means)) / np.bincount(keys)
    small, large = np.quantile(sizes, [0.1, 0.9])
    return "mean_ratio" if large > parameters.max_series_size_ratio * small else "calendar"


def get_listed_configs(layer: Layer, trust: bool) -> list[PortfolioConfig]:
    """Return the members that `layer` lists, with a number after any repeated name."""
    name_counts: Counter[str] = Counter()
    configs = []
    for member in layer.members:
        name_counts[member.label] += 1
        name = member.label if name_counts[member.label] == 1 else f"{member.label}_{name_counts[member.label]}"
        configs.append(PortfolioConfig(name, replace(member.to_config(trust), hard_voting=layer.voting == "hard")))
    return configs
