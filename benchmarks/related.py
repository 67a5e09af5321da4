"""Time and memory of related-table features on generated customers and orders, for autostack or featuretools.

Each size runs in its own process. featuretools needs its own environment, with pandas below 3.
"""

import argparse
import resource
import time

import numpy as np
import pandas as pd

ORDERS_PER_ROW, DAY_COUNT, CUTOFF_COUNT = 50, 730, 12


def generate_tables(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One row per customer, each at one of a few cutoffs: featuretools repeats its work for every distinct cutoff."""
    rng, count, start = np.random.default_rng(0), ORDERS_PER_ROW * row_count, pd.Timestamp("2024-01-01")
    days = DAY_COUNT - 28 * rng.integers(CUTOFF_COUNT, size=row_count)
    main = pd.DataFrame({"customer_id": np.arange(row_count), "as_of": start + pd.to_timedelta(days, "D")})
    orders = {
        "customer_id": rng.integers(row_count, size=count),
        "ordered": start + pd.to_timedelta(rng.integers(DAY_COUNT * 86400, size=count), "s"),
        "spend": rng.lognormal(3, 1, count).round(2),
        "quantity": rng.poisson(3, count),
        "discount": rng.random(count).round(2),
        "channel": pd.Series(["web", "shop", "phone", "app"]).array.take(rng.integers(4, size=count)),
        "product": pd.Series([f"p{n}" for n in range(5000)]).array.take(rng.zipf(1.3, count) % 5000),
    }
    return main, pd.DataFrame(orders, copy=False)


def run_autostack(main: pd.DataFrame, orders: pd.DataFrame) -> int:
    """Inference, checks, selection and the features of every row."""
    from autostack.config import FitConfig
    from autostack.preparation.related import RelatedPreparation
    from autostack.preparation.related_selection import LabelledRows
    from autostack.preparation.table import TrainingTable
    from autostack.related.source import to_related_tables

    labels = np.bincount(orders.customer_id, orders.spend, len(main))
    table = TrainingTable(main, pd.DataFrame({"y": labels}), related=to_related_tables({"orders": orders}))
    preparation = RelatedPreparation(table, FitConfig(), None, print, print)
    return len(preparation.add_features(LabelledRows(labels[:, None], [0]))[0].features)


def run_featuretools(main: pd.DataFrame, orders: pd.DataFrame) -> int:
    """The same functions, over all earlier rows and over each of five windows."""
    import featuretools

    entities = featuretools.EntitySet().add_dataframe(main[["customer_id"]].copy(), "customers", "customer_id")
    types = {"channel": "categorical", "product": "categorical"}
    entities.add_dataframe(orders, "orders", "order_id", types, make_index=True, time_index="ordered")
    entities.add_relationship("customers", "customer_id", "orders", "customer_id").add_last_time_indexes()
    options = {"entityset": entities, "target_dataframe_name": "customers", "trans_primitives": [], "max_depth": 1}
    options |= {"cutoff_time": main.rename(columns={"as_of": "time"}), "include_cutoff_time": False}
    windowed = ["count", "sum", "mean"]
    others = ["min", "max", "std", "last", "num_unique", "mode", "time_since_last", "time_since_first"]
    runs = {None: windowed + others} | {f"{days} days": windowed for days in (3, 14, 56, 91, 364)}
    return sum(
        len(featuretools.dfs(agg_primitives=names, training_window=window, **options)[1])
        for window, names in runs.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=["autostack", "featuretools"])
    parser.add_argument("rows", type=int)
    args = parser.parse_args()
    run = run_autostack if args.system == "autostack" else run_featuretools
    run(*generate_tables(100))  # imports
    tables, start_time = generate_tables(args.rows), time.perf_counter()
    feature_count = run(*tables)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{args.rows:,} rows: {feature_count} features in {time.perf_counter() - start_time:.1f} s, {peak_gb:.1f} GB")


if __name__ == "__main__":
    main()
