"""Predict each customer's spending in the next four weeks from a table of their orders."""

import numpy as np
import pandas as pd

from autostack import AutoStackRegressor, Related

rng, start = np.random.default_rng(0), pd.Timestamp("2026-01-01")
customers = pd.DataFrame({"customer_id": range(300), "plan": rng.choice(["basic", "plus"], 300)})
orders = pd.DataFrame({"customer_id": np.repeat(range(300), rng.integers(5, 120, 300))})
orders["ordered"] = start + pd.to_timedelta(rng.uniform(0, 360, len(orders)), "D")
orders["spend"] = rng.gamma(4, np.where(customers.plan == "plus", 12, 6)[orders.customer_id])

rows = customers[["customer_id"]].merge(
    pd.Series(pd.date_range("2026-04-01", "2026-11-01", freq="MS"), name="as_of"), "cross"
)
pairs = rows.reset_index().merge(orders)
future = pairs[(pairs.ordered - pairs.as_of).dt.days.between(0, 27)]
labels = future.groupby("index").spend.sum().reindex(rows.index, fill_value=0).rename("next_spend")
is_new = rows.as_of == rows.as_of.max()

related = {"orders": Related(orders, "customer_id", "ordered"), "customers": Related(customers, "customer_id")}
model = AutoStackRegressor(time_limit=4, time_column="as_of", tracking=False)
model.fit(rows[~is_new], labels[~is_new], related=related)
print(model.predict(rows[is_new], related={"orders": orders})[:5])
print(model.explain(rows[is_new], rows=0, time_limit=2, related=related).importance.head())
