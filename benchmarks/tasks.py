"""Tables to measure on: a directory of tasks, scikit-learn's own, and generated ones."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets, metrics


@dataclass
class Table:
    name: str
    task_type: str
    features: pd.DataFrame
    labels: pd.Series

    def select_rows(self, indices) -> "Table":
        return Table(self.name, self.task_type, self.features.iloc[indices], self.labels.iloc[indices])


def read_specs(directory: Path, names: list[str] | None = None) -> list[dict]:
    """The directory has index.json, a list of {name, target, task}, and NAME/train.csv[.gz] and NAME/test.csv[.gz]."""
    return [spec for spec in json.loads((directory / "index.json").read_text()) if not names or spec["name"] in names]


def read_split(directory: Path, spec: dict, split: str) -> Table:
    features = pd.read_csv(next((directory / spec["name"]).glob(f"{split}.csv*")))
    return Table(spec["name"], spec["task"], features, features.pop(spec["target"]))


def compute_error(task_type: str, labels, predictions) -> float:
    """Return 1 - AUC, log loss or RMSE. Probability columns are in sorted label order."""
    predictions = np.asarray(predictions, float)
    if task_type == "binary":
        return 1 - metrics.roc_auc_score(labels, predictions[:, 1])
    if task_type == "multiclass":
        return metrics.log_loss(labels, predictions / predictions.sum(axis=1, keepdims=True))
    return metrics.root_mean_squared_error(labels, predictions)


def compute_geometric_mean(values) -> float:
    return float(np.exp(np.mean(np.log(values))))


def iter_builtin_tables(scale: int) -> Iterator[Table]:
    for name, task_type in [("breast_cancer", "binary"), ("digits", "multiclass"), ("diabetes", "regression")]:
        yield Table(name, task_type, *getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True))
    rng, row_count, sale_count = np.random.default_rng(0), 4000 * scale, 6000 * scale
    generated = {
        ("friedman", "regression"): datasets.make_friedman1(row_count, 20, noise=1, random_state=0),
        ("clusters", "binary"): datasets.make_classification(
            row_count, 30, n_informative=8, flip_y=0.1, random_state=0
        ),
    }
    for (name, task_type), (values, labels) in generated.items():
        yield Table(name, task_type, pd.DataFrame(values), pd.Series(labels))
    shop, item = rng.zipf(1.3, sale_count) % 150, rng.integers(40, size=sale_count)
    price, budget = rng.lognormal(3, 0.7, (2, sale_count))
    log_odds = rng.normal(size=150)[shop] + rng.normal(size=(5, 40))[shop % 5, item] + np.log(budget / price)
    features = pd.DataFrame({"shop": [f"s{number}" for number in shop], "item": item, "price": price, "budget": budget})
    yield Table("purchases", "binary", features, pd.Series(rng.logistic(log_odds) > 0))
