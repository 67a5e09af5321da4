"""A credit model's monthly loop: score, monitor, refit from the saved configuration, compare, and promote."""

import mlflow
import numpy as np
import pandas as pd
from sklearn.base import clone

from autostack import AutoStackClassifier, compare, load

rng = np.random.default_rng(0)


def make_month(inflation: float) -> tuple[pd.DataFrame, pd.Series]:
    rows = pd.DataFrame({"arrears": rng.poisson(0.6, 2000), "income": rng.lognormal(10, 0.4, 2000).round()})
    log_odds = 0.8 * rows.arrears - 3 * np.log(rows.income / 22_000) - 2
    return rows.assign(income=inflation * rows.income), pd.Series(rng.logistic(log_odds) > 0, name="default")


def promote_model(model: AutoStackClassifier) -> None:
    version = mlflow.register_model(f"runs:/{model.run_id_}/model", "credit").version
    mlflow.MlflowClient().set_registered_model_alias("credit", "champion", version)


mlflow.set_tracking_uri("sqlite:///mlflow.db")
options = {"monotone": {"arrears": 1, "income": -1}, "costs": {"fp": 1, "fn": 5}}
promote_model(AutoStackClassifier(time_limit=None, recipe="fast", run_name="january", **options).fit(*make_month(1)))

# Score the new month. Incomes have tripled, so `predict` warns.
champion, (X, y) = load("models:/credit@champion"), make_month(3)
print(champion.get_reasons(X.head(), 1).assign(default=champion.predict(X)[:5]))
print(champion.detect_drift(X))

# Once the labels are known, refit on half of the month, and test both models on the other half.
challenger = clone(champion).set_params(run_name="february").fit(X[:1000], y[:1000])
ranking = compare({"champion": champion, "challenger": challenger}, test=(X[1000:], y[1000:]), metric="log_loss")
print(ranking[["name", "score", "difference", "p_value", "verdict"]])
if ranking.name[0] == "challenger" and ranking.verdict[0] == "best":
    promote_model(challenger)
print("The champion is", load("models:/credit@champion").run_name)
