"""Forecast the weekly sales of several stores, then move the forecast on with new labels."""

import numpy as np
import pandas as pd

from autostack import AutoStackRegressor

weeks, rng = pd.date_range("2021-01-04", periods=212, freq="7D"), np.random.default_rng(0)
table = pd.MultiIndex.from_product([["north", "south", "east"], weeks], names=["store", "week"]).to_frame(index=False)
pattern = np.linspace(1, 1.6, len(weeks)) * (1 + 0.3 * np.sin(2 * np.pi * weeks.day_of_year / 365.25))
units = pd.Series(rng.poisson(np.outer([900, 400, 150], pattern).ravel()), name="units")
is_new = table.week > weeks[-5]

# The fit infers the time column and the series, and says so in a warning.
model = AutoStackRegressor(time_limit=4, horizon="13w", tracking=False).fit(table[~is_new], units[~is_new])
print(model.scores_.query("by != 'period'"))
print(model.forecast("2w", level=0.9))
print(model.forecast("2w", history=(table[is_new], units[is_new])))
