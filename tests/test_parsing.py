"""A column's format is fitted once: later tables are encoded as the training table was, or are refused."""

import io
from datetime import time

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator
from scipy import sparse

from autostack import AutoStackWarning, InputError, Layer, Recipe, load
from autostack.model.stack import Model
from autostack.parsing import frames
from autostack.parsing.dates import parse_date, to_datetime_series, to_local_times
from autostack.parsing.frames import get_columns, to_frame
from autostack.parsing.parser import ReadOptions, TableParser
from autostack.parsing.values import CategoryLevels
from autostack.schema.columns import DateColumn, NumericColumn
from autostack.schema.schema_inference import infer_schema
from autostack.schema.table_schema import Schema
from autostack.schema.task_inference import infer_target

STRICT = ReadOptions(strict=True)


def make_parser(columns, options=None):
    return TableParser(get_columns(pd.DataFrame(columns)), options or ReadOptions())


def fit_schema(labels=None, required=(), **columns):
    return infer_schema(make_parser(columns), labels=labels, required=required)


def encode_columns(schema, options=None, **columns):
    features = schema.encode_table(parser := make_parser(columns, options))
    schema.check_values(parser, features)
    return features.values


def format_values(template, count=60):
    return [template.format(value) for value in np.random.default_rng(0).permutation(count) + 10]


def count_distinct_rows(values):
    return len(np.unique(np.nan_to_num(values, nan=-1), axis=0))


@pytest.mark.parametrize("row_count", [1, 600])
@pytest.mark.parametrize(
    ("template", "text", "unit"),
    [
        ("{} kg", "10000 g", "g"),
        ("{} kg", "22 lb", "lb"),
        ("{} sqft", "2 acres", "acre"),
        ("${}", "€12", "€"),
        ("{} MW", "12 mW", "mW"),
        ("{}", "1.2k", "k"),
        ("0.{}", "12%", "%"),
    ],
)
def test_another_unit_raises_with_its_name(template, text, unit, row_count):
    training = format_values(template)
    with pytest.raises(InputError, match=f"'x'.*unit '{unit}'"):
        encode_columns(fit_schema(x=training), x=[training[0]] * (row_count - 1) + [text])


@pytest.mark.parametrize(
    ("training", "later"),
    [
        (format_values("{} lb"), ["12 LBS.", "12lb", "12"]),
        (format_values("{}kg") * 2 + ["12"] * 2, ["12kg", "12"]),
        (format_values("${}"), ["12 USD", "US$ 12", "12"]),
        (format_values("{}%"), ["12 %", 12.0]),
        (np.arange(60) * 1.5, ["12%", "12"]),
    ],
)
def test_notations_of_the_training_unit_are_accepted(training, later):
    assert (encode_columns(fit_schema(x=training), x=later) == 12).all()


def test_unit_after_typed_training_numbers_warns():
    with pytest.warns(AutoStackWarning, match="'x'.*'kg'"):
        assert encode_columns(fit_schema(x=np.arange(60) * 1.5), x=["12 kg"]) == 12


def test_rare_training_unit_is_missing():
    schema = fit_schema(x=[*format_values("{} sqft"), "2 acres"])
    assert schema.profiles[0].unparsed_values == ["2 acres"]
    np.testing.assert_array_equal(encode_columns(schema, x=["3 acres", "3 sqft"])[:, 0], [np.nan, 3])


def test_released_columns_keep_their_encoding():
    schema = Schema([NumericColumn("x", None, 0.0), DateColumn("t", None, 0.0, [6])], [], None)
    values = encode_columns(schema, x=["10 kg", "5 g"], t=["2024-03-01 08:00+02:00", "Mar 14 2022 17:30 GMT+0530"])
    np.testing.assert_array_equal(values, [[10, 6], [5, 23]])


@pytest.mark.parametrize("separator", "/.")
def test_training_date_order_holds_unless_the_column_implies_the_other(separator):
    days = pd.date_range("2023-01-01", periods=90)
    month_first, day_first = (separator.join(order) for order in (["%m", "%d", "%Y"], ["%d", "%m", "%Y"]))
    schema = fit_schema(x=days.strftime(month_first))
    later = [*days[60:62].strftime(month_first), days[71].strftime(day_first)]
    with pytest.warns(AutoStackWarning, match="'x', '13.03.2023'"):
        np.testing.assert_array_equal(encode_columns(schema, x=later)[:, 0], [60, 61, 71])
    np.testing.assert_array_equal(encode_columns(schema, x=days.strftime(day_first))[:, 0], np.arange(90))


def test_training_decimal_mark_wins_over_other_columns():
    schema = fit_schema(amt=["1,500,000", "2,500", "7,250"], eu=["1,250", "2,5", "3,125"])
    np.testing.assert_array_equal(encode_columns(schema, amt=["1,500,000"], eu=["1,250"]), [[1.5e6, 1.25]])
    np.testing.assert_array_equal(encode_columns(schema, amt=["1,500"], eu=["2,5"]), [[1500, 2.5]])


def test_separator_absent_from_training_follows_the_later_table():
    schema = fit_schema(a=["1.250", "2.5"], b=["12,345", "1,234,567"], c=["0.5", "1.5"])
    np.testing.assert_array_equal(encode_columns(schema, a=["1,250"], b=["12.345"], c=["2,5"]), [[1.25, 12345, 2.5]])
    with pytest.raises(InputError, match="'a'.*--decimal"):
        encode_columns(schema, a=["1,250"], b=["12"], c=["2"])


@pytest.mark.parametrize(
    "text",
    [
        "Mon Mar 14 2022 17:30:00 GMT+0530",
        "Mon Mar 14 2022 17:30:00 GMT+0530 (India Standard Time)",
        "2022-03-14 08:00:00 EDT",
        "03/14/2022 17:30:00 +05:30",
        "Mon, 14 Mar 2022 04:00:00 -0800",
        "Mon Mar 14 13:00:00 CET 2022",
        "14/Mar/2022:12:00:00 +0000",
        "14MAR22:12:00:00",
        "March 14th, 2022 at 7 am EST",
        "12:00 PM, 14 March 2022",
        "2022-03-14 15:00:00 UTC+3",
    ],
)
def test_time_zones_are_applied(text):
    assert parse_date(text) == pd.Timestamp("2022-03-14 12:00Z").timestamp()


@pytest.mark.parametrize("text", ["MAR101", "DEC1012", "Mar 14", "Mar 14 17:10:05", "1.2.10", "Mayor 2020"])
def test_no_date_field_is_invented(text):
    assert np.isnan(parse_date(text))


def test_calendar_parts_use_the_wall_clock_and_elapsed_time_uses_utc():
    times = pd.date_range("2024-03-01 08:00", periods=30, freq="5h")
    schema = fit_schema(x=times.strftime("%Y-%m-%d %H:%M+02:00"))
    later = ["2024-03-01 08:00+02:00", "2024-03-01 08:00", "2024-03-01 08:00-04:00"]
    values = encode_columns(schema, x=later)
    np.testing.assert_array_equal(values[:, -1], 8)
    np.testing.assert_allclose(values[:, 0] - values[0, 0], [0, 0, 0.25], atol=1e-6)
    np.testing.assert_array_equal(encode_columns(schema, x=times.tz_localize("Etc/GMT-2"))[0], values[0])
    timestamps = to_datetime_series(to_local_times(pd.Series([*later, ""]), None))
    np.testing.assert_array_equal(encode_columns(schema, x=timestamps), encode_columns(schema, x=[*later, ""]))
    with pytest.raises(InputError, match="'x'.*UTC"):
        encode_columns(schema, STRICT, x=["2024-03-01T06:00:00Z"])


def test_epoch_milliseconds_are_read_correctly_or_refused():
    times = pd.date_range("1960-03-01 08:00", periods=30, freq="20001h")
    milliseconds = (times - pd.Timestamp(0)) // pd.Timedelta("1ms")
    schema = fit_schema(x=times)
    np.testing.assert_array_equal(encode_columns(schema, STRICT, x=milliseconds), encode_columns(schema, x=times))
    with pytest.raises(InputError, match="'x', '1700000000'"):
        encode_columns(schema, STRICT, x=[1_700_000_000])
    with pytest.raises(InputError, match="'x'.*epoch"):
        encode_columns(fit_schema(x=times.tz_localize("Etc/GMT-2")), x=milliseconds)


@pytest.mark.parametrize("training", [["Yes", "No", "No"], ["Yes", "No", "Not asked"], [True, False, False], [1, 0, 0]])
def test_boolean_notations_are_equivalent(training):
    schema = fit_schema(x=training * 5)
    expected = encode_columns(schema, x=training[:2])
    for later in (["Y", "N"], ["TRUE", "false"], ["yes", "no"], [1, 0]):
        np.testing.assert_array_equal(encode_columns(schema, x=later), expected)


@pytest.mark.parametrize(("training", "later"), [(["red", "blue"], "rouge"), (["red", "blue"], ""), ([1.5, 2], np.nan)])
def test_column_without_known_values_warns_if_the_batch_is_large_enough(training, later):
    schema = fit_schema(x=training * 50)
    with pytest.warns(AutoStackWarning, match="'x', every value"):
        encode_columns(schema, x=[later] * 30)
    encode_columns(schema, x=[later] * 3)
    encode_columns(schema, x=[later] * 30 + training)
    schema, other = fit_schema(x=training * 25 + [None] * 50, other=np.arange(100) / 3), np.arange(30) / 3
    encode_columns(schema, x=[later] * 12, other=other[:12])
    encode_columns(schema, x=[later] * 30, other=np.tile(other[:3], 10))
    with pytest.warns(AutoStackWarning, match="'x', every value"):
        encode_columns(schema, x=[later] * 30, other=other)


@pytest.mark.parametrize(
    "values",
    [
        ["7", "7A", "7X", "8", "9"] * 9,
        ["7", "7A", "8"] * 9,
        [*format_values("{}") * 3, "N7", "N7", "X7", "X7"],
        ["3.1", "3.10", "3.2", "3.9"] * 9,
        ["10", "10+", "9"] * 9,
        ["$100", "€100", "$200"] * 9,
        format_values("${}") + format_values("€{}"),
        format_values("{} kg") + format_values("{} g"),
        format_values("{}") + format_values("{}k")[:9],
        [10**18 + index for index in range(30)] * 2,
        [100_000_000, *range(987_654_000, 987_654_050)] * 2,
        np.geomspace(1e-300, 1, 200),
        np.geomspace(1e40, 1e50, 50),
    ],
    ids=lambda values: str(values[-2]),
)
def test_distinct_values_stay_distinct(values):
    assert count_distinct_rows(encode_columns(fit_schema(x=values), x=values)) == len(set(values))


def test_ordinary_numbers_are_encoded_as_themselves():
    rng = np.random.default_rng(0)
    columns = {"dense": rng.random(30_000), "sums": rng.choice([0.1 + 0.2, 0.3, 1], 30_000)}
    columns["prices"] = rng.choice(["3.1", "3.10", "3.05"], 30_000)
    expected = pd.DataFrame(columns).astype(np.float32)
    np.testing.assert_array_equal(encode_columns(fit_schema(**columns), **columns), expected)


@pytest.mark.parametrize(("name", "start"), [("day", 1), ("year", 1800), ("x", 0)])
def test_consecutive_integers_are_a_feature_only_with_a_trend(name, start):
    rng, columns = np.random.default_rng(0), {name: np.arange(400) + start, "other": np.arange(400) % 7}
    noise = rng.normal(size=400)

    def get_role(labels, required=()):
        return fit_schema(labels, required, **columns).profiles[0].role

    for labels in (np.arange(400) + 0.3 * noise, np.sin(np.arange(400)) + noise, np.arange(400) / 200 + noise > 1):
        assert get_role(labels.astype(float)) == "feature"
    assert get_role(np.sort(noise), [name]) == "feature"
    assert get_role(noise) == ("id" if name == "x" else "feature")
    for labels in (np.sort(noise), -np.sort(noise.reshape(2, -1)).ravel(), np.repeat([1.0, np.nan, 2, 0], 100)):
        assert get_role(labels) == ("feature" if name == "year" else "id")


@pytest.mark.parametrize(
    ("values", "seconds"),
    [
        (["01:12:09", "41:05", "21:05"], [4329, 2465, 1265]),
        (["1:02.5", "0:59.25"], [62.5, 59.25]),
        (["17:30", "08:05"], [63000, 29100]),
        (["5:30 PM", "12:05 am", "9 AM"], [63000, 300, 32400]),
        (["1h 30m", "45m", "PT1M5S"], [5400, 2700, 65]),
        ([time(17, 30), time(8, 5)], [63000, 29100]),
        (pd.to_timedelta(["1 days 02:00:00", "-1h", "90s"]), [93600, -3600, 90]),
    ],
)
def test_durations_and_times_of_day_are_seconds(values, seconds):
    repeated = pd.Series(values).repeat(200)
    schema = fit_schema(x=repeated)
    np.testing.assert_array_equal(encode_columns(schema, x=repeated)[::200, 0], seconds)
    assert [encode_columns(schema, x=[value]).item() for value in values] == seconds
    target = infer_target("y", repeated, parser := make_parser({"y": repeated}), "regression")
    np.testing.assert_array_equal(target.encode_labels(repeated, parser)[::200], seconds)


@pytest.mark.parametrize("flag", [":", "Unreliable", "{} b", "<1"])
def test_numbers_with_flags_in_a_fifth_of_the_rows_are_numbers(flag):
    numbers = np.random.default_rng(0).integers(100_000, size=200)
    values = [(flag if index % 5 == 0 else "{}").format(number) for index, number in enumerate(numbers)]
    schema = fit_schema(x=values)
    assert (schema.profiles[0].kind, schema.profiles[0].missing_count) == ("number", 40)
    np.testing.assert_array_equal(encode_columns(schema, x=values)[:, 0], np.where(np.arange(200) % 5, numbers, np.nan))


@pytest.mark.parametrize("values", [["1", "2", "3", "4", ">4"] * 40, format_values("{}") + format_values("C{}", 15)])
def test_bounds_of_few_numbers_and_codes_are_not_flags(values):
    assert fit_schema(x=values).profiles[0].kind == "category"


def test_sparse_table_is_accepted_unless_it_exceeds_memory(monkeypatch):
    matrix = sparse.random(50, 20, 0.1, "csr", random_state=0)
    np.testing.assert_array_equal(to_frame(matrix), matrix.toarray())
    monkeypatch.setattr(frames, "get_available_memory", lambda: 2**30)
    with pytest.raises(InputError, match=r"\(1000000, 10000\).*GiB"):
        to_frame(sparse.csr_array((10**6, 10**4)))


def make_table_of_all_kinds(row_count=240, seed=0):
    rng = np.random.default_rng(seed)
    size, hours = rng.normal(size=row_count), rng.integers(2000, size=row_count)
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(hours, "h")
    table = pd.DataFrame(
        {
            "size": size,
            "weight": [f"{value:.3f} kg".replace(".", ",") for value in rng.random(row_count) * 9],
            "amount": [f"{value:,}" for value in rng.integers(1000, 2_000_000, row_count)],
            "price": [f"{sign}{rng.integers(9999) / 100}" for sign in rng.choice(["$", "€"], row_count)],
            "p": 10 ** -rng.uniform(0, 300, row_count),
            "lap": [f"{rng.integers(15, 40)}:{rng.integers(60):02}" for _ in size],
            "day": times.strftime("%m/%d/%Y"),
            "local": times.strftime("%Y-%m-%d %H:%M") + rng.choice(["+02:00", "-05:00"], row_count),
            "route": rng.choice(["7", "7A", "7X", ""], row_count),
            "member": rng.choice(["Yes", "No"], row_count),
            "note": [" ".join(rng.choice(list("abcdefgh"), 5)) for _ in size],
        }
    )
    return table, 2 * size + (table.route == "7A") + times.hour.to_numpy() / 12 + rng.normal(size=row_count)


@pytest.fixture(scope="module")
def regressor():
    return make_estimator("regression").fit(*make_table_of_all_kinds())


def encode_frame(model: Model, table):
    return model.encode_frame(table)[model.schemas[0]].values


def test_prediction_does_not_depend_on_the_batch(regressor):
    table, _ = make_table_of_all_kinds(1100, seed=1)
    model, rng = regressor._result.model, np.random.default_rng(0)
    features, predictions = encode_frame(model, table), regressor.predict(table)
    assert len(model.feature_names) == table.shape[1]
    for size in [1] * 20 + [2] * 10 + [9, 40, 600]:
        rows = rng.choice(len(table), size, replace=False)
        np.testing.assert_array_equal(encode_frame(model, table.iloc[rows]), features[rows])
        np.testing.assert_allclose(regressor.predict(table.iloc[rows]), predictions[rows], atol=1e-5)
    texts = pd.read_csv(io.StringIO(table.to_csv(index=False)), dtype="str", na_filter=False)
    np.testing.assert_array_equal(encode_frame(model, texts), features)


def test_save_and_load_change_no_prediction(regressor):
    table, _ = make_table_of_all_kinds(seed=1)
    regressor.save("model")
    np.testing.assert_array_equal((loaded := load("model")).predict(table), regressor.predict(table))
    with pytest.raises(InputError, match="'weight'.*'g'"):
        loaded.predict(table.assign(weight="5 g"))


def test_strict_option_raises_for_an_unparsed_value(regressor):
    with pytest.raises(InputError, match="'size', 'abc'"):
        regressor._result.model.encode_frame(make_table_of_all_kinds(3)[0].assign(size="abc"), STRICT)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["random_forest", "linear"])
def test_rescaling_a_column_does_not_change_the_score(family):
    rng = np.random.default_rng(0)
    x = rng.random((200, 2))
    y = 5 * x[:, 0] + x[:, 1] + 0.3 * rng.normal(size=200)
    params = {"n_estimators": 20} if family == "random_forest" else {}
    estimator = make_estimator("regression", Recipe([Layer([{"family": family, "params": params}])], folds=2))
    scores = [estimator.fit(x * [scale, 1], y).score_ for scale in (1, 1e-8, 1e-60, 1e60)]
    np.testing.assert_allclose(scores, scores[0], rtol=0.03)


def test_trailing_period_matches_a_level_unless_it_is_a_level_itself():
    levels = CategoryLevels(["plus", "inc", "inc."])
    assert [levels.get_code(text) for text in ("Plus.", "inc.", ".", "minus.")] == [0, 2, levels.MISSING, levels.UNSEEN]
