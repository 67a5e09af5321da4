import json
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, run_cli, run_cli_json, write_quick_recipe
from sklearn.metrics import r2_score, roc_auc_score

import autostack
from autostack import AutoStackWarning, InputError, Related
from autostack.config import FitConfig
from autostack.parsing.dates import to_local_times
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.preparation.related import RelatedPreparation
from autostack.preparation.related_selection import LabelledRows
from autostack.preparation.table import TrainingTable
from autostack.related.source import to_related_tables

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta("1D")


def make_shop(seed=0, row_count=60, customer_count=12, order_count=200):
    """Times are in whole hours, so that some orders fall exactly on a cutoff."""
    rng = np.random.default_rng(seed)

    def draw_times(count):
        return START + pd.to_timedelta(rng.integers(0, 240, count) * 12, "h")

    main = pd.DataFrame(
        {"customer_id": rng.integers(customer_count + 2, size=row_count), "as_of": draw_times(row_count)}
    )
    orders = pd.DataFrame(
        {
            "order_id": np.arange(order_count),
            "customer_id": rng.integers(customer_count, size=order_count),
            "ordered": draw_times(order_count),
            "spend": np.where(rng.random(order_count) < 0.1, np.nan, rng.lognormal(3, 1, order_count).round(2)),
            "channel": rng.choice(["web", "shop", "phone", None], order_count),
        }
    )
    customers = pd.DataFrame(
        {"customer_id": range(customer_count), "region": rng.choice(["north", "south"], customer_count)}
    )
    return main, orders, customers


def link_tables(main, related, **options):
    """Return the schema, the main table with its features, and the messages."""
    table, messages = TrainingTable.from_arrays(main, np.arange(len(main))), []
    table.related = to_related_tables(related)
    preparation = RelatedPreparation(table, FitConfig(**options), None, messages.append, messages.append)
    schema, table, _ = preparation.add_features(LabelledRows(table.labels.to_numpy(float), [0]))
    return schema, table.features, "\n".join(messages)


def compute_features(schema, main, related):
    return pd.DataFrame(schema.attach_tables(related, ReadOptions()).compute_features(TableParser(dict(main.items()))))


def compute_with_pandas(feature, rows, cutoff):
    rows = rows[rows.ordered < cutoff].sort_values("ordered", kind="stable")
    if feature.window:
        rows = rows[rows.ordered >= cutoff - pd.Timedelta(seconds=feature.window)]
    function, values = feature.function, rows[feature.column] if feature.column else (cutoff - rows.ordered) / DAY
    if function.endswith("_interval"):
        function, values = function.removesuffix("_interval"), rows.ordered.diff() / DAY
    if function in ("first", "last"):
        return values.iloc[-(function == "last")] if len(values) else np.nan
    if function == "mode":
        return values.mode().max()
    return (
        (values == feature.argument).mean()
        if function == "share"
        else values.agg(function.replace("distinct", "nunique"))
    )


@pytest.mark.parametrize("seed", range(2))
def test_aggregates_equal_pandas(seed):
    main, orders, _ = make_shop(seed, 25)
    schema, table, _ = link_tables(main, {"orders": orders})
    functions = {
        "count",
        "sum",
        "mean",
        "std",
        "min",
        "max",
        "first",
        "last",
        "distinct",
        "mode",
        "share",
        "std_interval",
    }
    assert {feature.function for feature in schema.features} >= functions
    assert "sum(orders.spend, last 28 days)" in table
    children = [(orders[orders.customer_id == key], cutoff) for key, cutoff in main.itertuples(index=False)]
    for feature in schema.features:
        expected = pd.Series([compute_with_pandas(feature, *pair) for pair in children])
        if feature.kind == "category":
            assert table[feature.name].fillna("").tolist() == expected.fillna("").tolist(), feature.name
        else:
            np.testing.assert_allclose(table[feature.name], expected.astype(float), atol=1e-9, err_msg=feature.name)


def make_lines(orders, seed=0):
    rng, count = np.random.default_rng(seed), 3 * len(orders)
    products = pd.DataFrame({"id": range(80), "weight": rng.random(80), "brand": [f"b{n % 70}" for n in range(80)]})
    lines = pd.DataFrame({"order_id": rng.choice(orders.order_id, count), "product_id": rng.integers(80, size=count)})
    payments = orders.sample(count, replace=True, random_state=seed)[["order_id", "ordered"]].reset_index(drop=True)
    payments = payments.assign(
        paid=payments.pop("ordered") + rng.integers(-2, 30, count) * DAY, amount=rng.random(count)
    )
    return {"lines": lines.assign(price=rng.random(count)), "products": products, "payments": payments}


def test_depth_two_equals_pandas():
    main, orders, _ = make_shop()
    related = make_lines(orders)
    _, table, messages = link_tables(main, related | {"orders": orders})
    assert "'products': joined to 'lines' by 'product_id=id'" in messages
    pairs = main.reset_index().merge(orders).query("ordered < as_of")
    lines = pairs.merge(related["lines"]).merge(related["products"], left_on="product_id", right_on="id")
    expected = {
        "max(orders.sum(lines.price))": lines.groupby(["index", "order_id"]).price.sum().groupby("index").max(),
        "sum(orders.sum(lines.products.weight))": lines.groupby("index").weight.sum(),
        "sum(payments.amount)": pairs.merge(related["payments"]).query("paid < as_of").groupby("index").amount.sum(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(table[name].fillna(0), values.reindex(main.index, fill_value=0), atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_rows_at_or_after_the_cutoff_change_nothing(seed):
    main, orders, _ = make_shop(seed, 4)
    related = make_lines(orders, seed) | {"orders": orders.assign(note=[f"n{n % 90}" for n in range(len(orders))])}
    schema, _, _ = link_tables(make_shop(seed)[0], related)
    assert any(feature.kind == "text" for feature in schema.features)
    expected = compute_features(schema, main, related)
    for index, (key, cutoff) in enumerate(main.itertuples(index=False)):
        ids, times = [-1, -2, -3], [cutoff, cutoff + DAY, pd.NaT]
        planted = {
            "orders": {
                "order_id": ids,
                "customer_id": key,
                "ordered": times,
                "spend": 1e18,
                "channel": "web",
                "note": "n1",
            },
            "lines": {"order_id": ids, "product_id": 1, "price": 1e18},
            "payments": {
                "order_id": [*orders.order_id, *ids],
                "paid": [cutoff] * len(orders) + [START] * 3,
                "amount": 9.0,
            },
        }
        tables = related | {name: pd.concat([pd.DataFrame(rows), related[name]]) for name, rows in planted.items()}
        actual = compute_features(schema, main.iloc[[index]], tables)
        pd.testing.assert_frame_equal(actual, expected.iloc[[index]].reset_index(drop=True), check_exact=True)


def test_untimed_child_ignores_row_order_and_dtypes():
    _, orders, _ = make_shop()
    orders = orders.drop(columns="ordered").assign(item=[f"i{n * n % 61}" for n in range(len(orders))])
    main = pd.DataFrame({"customer_id": [*range(14), np.nan]})
    schema, table, _ = link_tables(main, {"orders": orders})
    largest = (
        orders.dropna(subset="channel").sort_values("spend", na_position="first").groupby("customer_id").channel.last()
    )
    assert table["orders.channel at max(spend)"][:12].tolist() == largest.tolist()
    for items, (_, expected) in zip(table["list(orders.item)"], orders.groupby("customer_id").item):
        assert set(items.split("|")) <= set(expected) and len(items.split("|")) == min(16, expected.nunique())
    assert table["count(orders)"][12:].tolist() == [0, 0, 0]
    texts = orders.sample(frac=1, random_state=0).astype("string")
    texts["channel"] = texts.channel.where(texts.index > 50, texts.channel.replace({"web": " ｗeb.", "shop": "SHOP"}))
    pd.testing.assert_frame_equal(
        compute_features(schema, main, {"orders": texts}), table.iloc[:, 1:], check_dtype=False
    )


def test_a_day_without_a_time_is_known_only_after_it():
    main = pd.DataFrame({"user_id": 1, "at": ["2024-03-02T09:00:00+09:00", "2024-03-03T01:00:00+09:00"]})
    visits = pd.DataFrame({"user_id": 1, "day": ["2024-03-01", "2024-03-02", "2024-03-03"]})
    assert link_tables(main, {"visits": visits})[1]["count(visits)"].tolist() == [1, 2]


def test_a_parent_row_is_hidden_until_its_date():
    main = pd.DataFrame({"user_id": [1, 1, 2, 2], "as_of": START + DAY * np.array([1, 9, 3, 4])})
    exits = pd.DataFrame({"user_id": [1, 2], "date": START + DAY * np.array([5, 3]), "reason": ["price", "moved"]})
    table = link_tables(main, {"exits": exits})[1]
    assert table["exits.reason"].fillna("").tolist() == ["", "price", "", "moved"]
    np.testing.assert_array_equal(table["age(exits.date)"], [np.nan, 4, np.nan, 1])


def test_lines_with_the_main_key_still_take_their_orders_time():
    main, orders, _ = make_shop()
    lines = make_lines(orders)["lines"].merge(orders[["order_id", "customer_id"]])
    assert "'lines': aggregated to 'orders' by 'order_id'" in link_tables(main, {"lines": lines, "orders": orders})[2]


def test_composite_and_date_keys_join_like_pandas():
    dates = pd.date_range("2024-01-10", periods=9)
    prices = pd.MultiIndex.from_product([["NA", "US"], dates], names=["country", "date"]).to_frame(index=False)
    main = prices.sample(30, replace=True, random_state=0)
    prices = prices.assign(price=np.arange(18.0))[1:]
    written = prices.assign(date=lambda frame: frame.date.dt.strftime("%d/%m/%Y"))
    table = link_tables(main, {"prices": Related(written, ["country", "date"])})[1]
    np.testing.assert_array_equal(table["prices.price"], main.merge(prices, how="left").price)
    assert table.index.equals(main.index)


def test_bare_ids_link_by_the_foreign_key():
    _, orders, customers = make_shop()
    main, orders = customers.rename(columns={"customer_id": "id"}), orders.drop(columns="ordered")
    table = link_tables(main, {"orders": orders.drop(columns="order_id")})[1]
    assert table["count(orders)"].tolist() == orders.groupby("customer_id").size().tolist()
    with pytest.raises(InputError, match="could be any of 'id=customer_id', 'id'"):
        link_tables(main, {"orders": orders.rename(columns={"order_id": "id"})})


def get_invalid_tables():
    main, orders, customers = make_shop(row_count=200, customer_count=40)
    twice = pd.concat([customers, customers[:1].assign(region="west")])
    pairs = Related(make_lines(orders)["payments"].assign(spend=np.arange(600) % 3), "spend")
    return main, {
        "leading zeros": {"c": customers.assign(customer_id=customers.customer_id.map("{:03}".format))},
        "Only 0.0% of the rows.*'C0'": {"c": customers.assign(customer_id=customers.customer_id.map("C{}".format))},
        "duplicate keys with different values, such as '0'": {"c": twice},
        "shares no key": {"c": customers.rename(columns={"customer_id": "client_id"})},
        "could be any of 'ordered', 'shipped'": {"o": orders.assign(shipped=orders.ordered + DAY)},
        "No 'ordered' .* is before any 'as_of'": {"o": orders.assign(ordered=orders.ordered + 999 * DAY)},
        "has dates, and the other has numbers": {"o": Related(orders, time_column="spend")},
        "many-to-many": {"o": orders.assign(spend=np.arange(200) % 3), "p": pairs},
        "In the table 'o'.*custmer": {"o": Related(orders, "custmer")},
        "has no rows": {"o": orders[:0]},
    }


@pytest.mark.parametrize("message", get_invalid_tables()[1])
def test_invalid_link_is_refused(message):
    main, cases = get_invalid_tables()
    with pytest.raises(InputError, match=message):
        link_tables(main, cases[message])


def test_doubtful_link_is_reported():
    main, orders, customers = make_shop(row_count=600, order_count=900)
    assert "the main table has none" in link_tables(main[["customer_id"]], {"orders": orders})[2]
    messages = link_tables(main, {"orders": orders.drop(columns="ordered")})[2]
    assert "has no time column" in messages and "many-to-many" in messages
    _, table, messages = link_tables(main, {"customers": customers.assign(target=range(12))})
    assert "has the target's name" in messages and list(table)[2:] == ["customers.region"]
    assert not link_tables(main, {"orders": orders}, drop=["orders.spend"])[1].filter(like="spend").size


def test_unparsed_child_value_is_reported():
    main, orders, _ = make_shop()
    schema = link_tables(main, {"orders": orders})[0]
    for name in ("spend", "ordered"):
        with pytest.warns(AutoStackWarning, match=f"{name!r}, 'soon' was read as missing"):
            compute_features(
                schema,
                main,
                {"orders": orders.assign(**{name: orders[name].astype("string").mask(orders.index < 9, "soon")})},
            )


def test_iso_times_parse_as_other_times_do():
    times = START + pd.to_timedelta(np.random.default_rng(0).integers(0, 10**14, 200), "us")
    formats = ("%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+02:00", "%d %b %Y")
    for extra in (["", None], ["2023-02-30"]):
        texts = pd.Series([*np.concatenate([times.strftime(each) for each in formats]), *extra], dtype="str")
        np.testing.assert_array_equal(to_local_times(texts, None), to_local_times(texts.astype(object), None))


def make_labelled_shop():
    main, orders, customers = make_shop(0, 500, 60, 900)
    orders["spend"] = orders.spend.fillna(0).clip(upper=60)
    pairs = main.reset_index().merge(orders)
    recent = pairs[(pairs.as_of - pairs.ordered).between(pd.Timedelta(1), 28 * DAY)].groupby("index").spend.sum()
    labels = recent.reindex(main.index, fill_value=0) + 80 * (main.merge(customers, how="left").region == "north")
    return main, labels.rename("y"), orders, customers


@pytest.mark.slow
def test_python_fit_predicts_explains_and_reloads():
    main, labels, orders, customers = make_labelled_shop()
    related = {"orders": Related(orders, "customer_id", "ordered"), "customers": Related(customers, "customer_id")}
    model = make_estimator("regression").fit(main[:400], labels[:400], related=related)
    expected = model.predict(main[400:], related=related)
    assert r2_score(labels[400:], expected) > 0.95
    model.save("model")
    np.testing.assert_array_equal(autostack.load("model").predict(main[400:], related={"orders": orders}), expected)
    importance = model.explain(main[400:], labels[400:], rows=0, time_limit=1, related=related).importance
    assert set(importance.column[:2]) == {"sum(orders.spend, last 28 days)", "customers.region"}
    with pytest.raises(InputError, match="needs the related table 'orders'"):
        model.predict(main)
    with pytest.raises(InputError, match="related table 'ordrs'"):
        model.predict(main, related={"ordrs": orders})
    with pytest.raises(InputError, match="lacks the column 'spend'"):
        model.predict(main, related={"orders": orders.drop(columns="spend")})
    with pytest.warns(AutoStackWarning) as caught:
        model.predict(main.assign(as_of=main.as_of + 400 * DAY), related=related)
    assert str(caught[0].message).startswith("0% of the rows have recent rows")


@pytest.mark.slow
def test_commands_and_serving_agree():
    main, labels, orders, customers = make_labelled_shop()
    Path("data").mkdir()
    sample, is_train = pd.DataFrame({"id": range(400, 500), "y": 0}), orders.order_id >= 500
    files = {"train": main.assign(y=labels)[:400], "test": main[400:], "solution": main.assign(y=labels)}
    for name, frame in files.items():
        frame.to_csv(f"data/{name}.csv", index_label="id")
    files = {"sample_submission": sample, "train_orders": orders[is_train], "test_orders": orders[~is_train]}
    for name, frame in (files | {"customers": customers, "notes": pd.DataFrame({"text": ["a", "b"]})}).items():
        frame.to_csv(f"data/{name}.csv", index=False)
    orders.to_parquet("latest.parquet")
    arguments = ["--metric", "rmse", "--recipe", write_quick_recipe(), "--group", "customer_id", "--json"]
    result = run_cli("submit", "data", *arguments)
    assert "'solution' is not used" in result.stderr and "'notes' is not used" in result.stderr
    expected, related = pd.read_csv("submission.csv").y, ["--related", "orders=latest.parquet"]
    assert r2_score(labels[400:], expected) > 0.9
    run_cli("predict", "model", "data/test.csv", "--out", "out.csv", *related)
    np.testing.assert_allclose(pd.read_csv("out.csv").y, expected)
    run_cli("submit", "data", "--model", "model", "--out", "again.csv")
    np.testing.assert_allclose(pd.read_csv("again.csv").y, expected)
    assert run_cli_json("evaluate", "model", "data/solution.csv", *related)["score"] < labels.std() / 3
    assert (
        "destroy" in run_cli("predict", "model", "data/test.csv", "--out", "latest.parquet", *related, status=2).stderr
    )
    served = mlflow.pyfunc.load_model(f"runs:/{json.loads(result.stdout)['run_id']}/model")
    params = {"related": json.dumps({"orders": json.loads(orders.to_json(orient="records", date_format="iso"))})}
    np.testing.assert_allclose(served.predict(main[400:], params=params), expected)


@pytest.mark.slow
def test_selection_finds_signal_and_adds_no_optimism():
    rng, count = np.random.default_rng(0), 6000
    events = pd.DataFrame(rng.normal(size=(3 * count, 40))).add_prefix("x").assign(user_id=np.arange(3 * count) // 3)
    main, related = pd.DataFrame({"user_id": range(count)}), {"events": Related(events, "user_id")}
    noise = make_estimator(recipe=autostack.Recipe([autostack.Layer(["linear"])], folds=3))
    noise.fit(main, labels := rng.integers(2, size=count), related=related)
    assert roc_auc_score(labels, noise.oof_[:, 1]) < 0.5 + 2 * noise.score_error_
    table = TrainingTable.from_arrays(main, events.groupby("user_id").x39.std().rename("y"))
    table.related = to_related_tables(related)
    preparation = RelatedPreparation(table, FitConfig(), None, str, str)
    features = preparation.add_features(LabelledRows(table.labels.to_numpy(), [0]))[1].features
    assert "std(events.x39)" in features and features.shape[1] < 70
