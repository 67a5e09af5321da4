"""Fit two recipes from Python, compare their runs, and explain the better one."""

from make_table import make_subscriber_table

from autostack import AutoStackClassifier, Layer, Recipe, compare, load

table = make_subscriber_table(1000)
labels = table.pop("left")
layers = [Layer(["lightgbm", "linear"], repeats=2), Layer(["lightgbm"], start_from_below=True)]
for recipe in ("gbdt", Recipe(layers, name="two-layers", folds=4)):
    model = AutoStackClassifier(time_limit=4, recipe=recipe).fit(table, labels)
    print(model.leaderboard_[["name", "layer", "repeats", "score", "weight"]])

runs = compare()
print(runs[["name", "score", "score_error", "verdict"]])

test_table = make_subscriber_table(500, seed=1)
print(load(runs.run_id[0]).explain(test_table, test_table.pop("left"), time_limit=2).importance)
