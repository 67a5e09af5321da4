import csv
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import run_cli, run_cli_json, run_quick_fit
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from autostack import AutoStackWarning, InputError, load, read_table
from autostack.io.files import read_raw_table
from autostack.parsing.frames import get_columns
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import TableParser
from autostack.parsing.values import TEXT_DTYPE
from autostack.schema.columns import NumericColumn

pytestmark = pytest.mark.filterwarnings("ignore::autostack.AutoStackWarning")


def make_clean_table(seed, row_count=40):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "price": (rng.normal(size=row_count) * 4000).round(2),
            "count": rng.integers(0, 3_000_000, row_count),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=row_count), "D"),
            "café": rng.choice(["crème brûlée", "tea; green", 'the "usual", please', "None"], row_count),
            "share": rng.integers(1, 9999, row_count) / 100,
        }
    )
    table.loc[rng.integers(1, row_count, 4), "price"] = np.nan
    return table


def format_rows(table, decimal=".", thousands="", currency="{}", missing="", dates="%Y-%m-%d", percent="", padding=""):
    def format_number(value, decimals):
        return f"{value:,.{decimals}f}".translate({ord(","): thousands, ord("."): decimal})

    return [list(table)] + [
        [
            missing if np.isnan(row.price) else currency.format(format_number(row.price, 2)),
            format_number(row.count, 0),
            row.sold.strftime(dates),
            row.café + padding,
            format_number(row.share, 2) + percent,
        ]
        for row in table.itertuples()
    ]


def write_rows(rows, separator=",", line_ending="\n", encoding="utf-8", path="table.csv"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_ending).writerows(rows)
    Path(path).write_bytes(text.getvalue().encode(encoding))
    return path


@pytest.mark.slow
@settings(max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    seed=st.integers(0, 100),
    marks=st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", " "), (".", "'")]),
    style=st.fixed_dictionaries(
        {
            "currency": st.sampled_from(["{}", "${}", "{} €", "{} kg"]),
            "missing": st.sampled_from(["", "NA", "?", "NULL", "#N/A", "-", " "]),
            "dates": st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%B %d, %Y", "%d-%b-%Y"]),
            "percent": st.sampled_from(["", "%", " %"]),
            "padding": st.sampled_from(["", "  "]),
        }
    ),
    separator=st.sampled_from(",;\t|"),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    non_data=st.sets(
        st.sampled_from(["title", "padded title", "blank rows", "blank column", "repeated header", "note", "units"])
    ),
)
def test_csv_dialects_round_trip(seed, marks, style, separator, line_ending, encoding, non_data):
    table = make_clean_table(seed)
    rows = format_rows(table, *marks, **style)
    if "units" in non_data:
        rows.insert(1, ["EUR", "pieces", "", "", "%"])
    if "repeated header" in non_data:
        rows.insert(30, rows[0])
    if "blank rows" in non_data:
        rows = [*rows[:10], [], *rows[10:], [""] * 5]
    if "blank column" in non_data:
        rows = [[*row, ""] for row in rows]
    if "padded title" in non_data:
        rows = [["Exported on 2024-03-01", "", "", "", ""], [""] * 5, *rows]
    if "title" in non_data:
        rows = [["Sales report"], *rows]
    if "note" in non_data:
        rows = [*rows, ["Source: our own till"]]
    parsed = read_table(write_rows(rows, separator, line_ending, encoding))
    pd.testing.assert_frame_equal(parsed, table, check_dtype=False)


def test_binary_and_compressed_formats_round_trip():
    table = make_clean_table(0)
    table.to_parquet("t.parquet")
    table.to_excel("t.xlsx", index=False, startrow=2, startcol=1)
    for name in ["t.csv.gz", "t.csv.bz2", "t.csv.xz", "t.zip"]:
        table.to_csv(name, index=False)
    for path in Path().glob("t.*"):
        pd.testing.assert_frame_equal(read_table(path), table, check_dtype=False, obj=path.name)


@pytest.mark.parametrize(
    ("text", "pattern", "options", "expected"),
    [
        ("n;k\n1,234;a\n5,678;b\n", "'n'.*--decimal", {"decimal": ","}, 1.234),
        ('n,k\n"1,234",a\n"5,678",b\n', "'n'.*--decimal", {"decimal": "."}, 1234),
        ("n;k\n1.234;a\n5.678;b\n", "'n'.*--decimal", {"decimal": ","}, 1234),
        ("n,k\n01/02/2024,a\n03/04/2024,b\n", "'n'.*--date-order", {"date_order": "dmy"}, pd.Timestamp("2024-02-01")),
    ],
)
def test_ambiguous_format_error_names_column_and_option(text, pattern, options, expected):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=pattern):
        read_table("t.csv")
    assert read_table("t.csv", **options).n[0] == expected


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("", "empty"),
        ("a,b\n1,2\n3,4\n1,2,3\n5,6\n", "line 4"),
        ('a,b\n1,2\n3,"open\n5,6\n', "line 3"),
    ],
)
def test_malformed_file_error_names_file_and_cause(text, pattern):
    Path("t.csv").write_text(text)
    with pytest.raises(InputError, match=f"t.csv.*{pattern}"):
        read_table("t.csv")


def test_levels_resembling_missing_markers_or_numbers_stay_categorical():
    rows = zip(["None", "Mild", "Severe"] * 4, ["NA", "EU", ""] * 4, ["1", "NA", "2.5"] * 4, ["007", "120", "031"] * 4)
    parsed = read_table(write_rows([["grade", "region", "dose", "code"], *rows])).head(3)
    assert parsed.grade.tolist() == ["None", "Mild", "Severe"]
    assert parsed.region.fillna("missing").tolist() == ["NA", "EU", "missing"]
    np.testing.assert_array_equal(parsed.dose, [1, np.nan, 2.5])
    assert parsed.code.tolist() == ["007", "120", "031"]


def test_units_row_is_dropped_and_row_with_unparsed_value_is_kept():
    header, body = ["fee", "hours", "plan"], [[str(n), "2", "basic"] for n in range(30)]
    assert len(read_table(write_rows([header, ["$", "-", ""], *body]))) == 30
    assert len(read_table(write_rows([header, ["free", "-", "basic"], *body]))) == 31


@pytest.mark.parametrize("name", ["Vië Bôsé", "é", "Ã©", "±§¤", "<meta charset=cp1252> é", "\x1b[32mé", "é\0"])
@pytest.mark.parametrize("row_count", [3, 60])
def test_valid_utf8_is_read_as_utf8(name, row_count):
    names = [name, "Paris", "Lyon"] * (row_count // 3)
    assert read_table(write_rows([["city", "n"], *zip(names, range(row_count))])).city.tolist() == names


@pytest.mark.parametrize("suffix", [".jsonl", ".jsonl.gz", ".json", ".arff", ".dta", ".xls", ".parquet.gz"])
def test_unsupported_format_is_rejected_by_name(suffix):
    Path(f"t{suffix}").write_bytes(b"")
    with pytest.raises(InputError, match=f"format {suffix} is not supported"):
        read_table(f"t{suffix}")


def test_parquet_directory_is_rejected_by_name():
    make_clean_table(0).assign(part=1).to_parquet("t.parquet", partition_cols=["part"])
    with pytest.raises(InputError, match="directory, such as a partitioned Parquet dataset"):
        read_table("t.parquet")


def test_nested_parquet_columns_are_read_as_json():
    pd.DataFrame({"n": [1, 2], "tags": [["a", "b"], None], "point": [{"x": 1}, {"x": 2}]}).to_parquet("t.parquet")
    with pytest.warns(AutoStackWarning, match="'tags', 'point'"):
        assert read_table("t.parquet").iloc[0].tolist() == [1, '["a", "b"]', '{"x": 1}']


@pytest.mark.parametrize("ids", [[5, 9, 7], range(3)])
@pytest.mark.parametrize("drop", [False, True])
def test_named_parquet_index_is_one_column(ids, drop):
    table = pd.DataFrame({"id": ids, "x": [1.5, 2.5, 3.5]})
    table.set_index("id", drop=drop).to_parquet("t.parquet")
    pd.testing.assert_frame_equal(read_table("t.parquet"), table)


def test_long_ids_stay_exact_beside_missing_values():
    table = pd.DataFrame({"id": [2**62 + 1, None, 2**62 + 2], "count": [1, None, 3], "n": 1}, dtype="Int64")
    table.to_csv("t.csv", index=False)
    table.to_parquet("t.parquet")
    for path in ("t.csv", "t.parquet"):
        parsed = read_table(path)
        assert [*map(int, parsed.id.dropna())] == [2**62 + 1, 2**62 + 2]
        np.testing.assert_array_equal(parsed["count"].to_numpy(), [1, np.nan, 3], strict=True)


def test_times_keep_their_wall_clock_and_offset():
    texts = ["2024-03-01T08:00:00+02:00", "2024-07-01T08:00:00+03:00"]
    assert [each.isoformat() for each in read_table(write_rows([["at"], *zip(texts)]))["at"]] == texts


def write_workbook(rows, number_format="General"):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell in workbook.active["B"]:
        cell.number_format = number_format
    hidden_sheet = workbook.create_sheet("lookup")
    hidden_sheet.sheet_state = "hidden"
    for index in range(100):
        hidden_sheet.append([index, "=1+1"])
    workbook.save("t.xlsx")
    return "t.xlsx"


@pytest.mark.parametrize(
    ("number_format", "expected"), [("0%", [7, 1.234]), ("0.0%;(0.0%)", [7, 1.234]), ('0"%"', [0.07, 0.01234])]
)
def test_visible_sheet_is_read_with_percentages_as_displayed(number_format, expected):
    path = write_workbook([["k", "share"], ["a", 0.07], ["b", 0.01234], ["c", None]], number_format)
    np.testing.assert_array_equal(read_table(path, decimal=",").share, [*expected, np.nan])


@pytest.mark.parametrize("read", [read_table, read_raw_table])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 0.07),  # as release 0.1.0 saved every column
        ({"units": [], "domain": "fraction"}, 0.07),
        ({"units": [], "domain": "real"}, 7),
        ({"units": ["%"], "domain": "fraction"}, 7),
    ],
)
def test_workbook_percentage_gets_the_scale_of_training(read, fields, expected):
    columns = get_columns(read(write_workbook([["k", "share"], ["a", 0.07], ["b", 0.5]], "0%")))
    numbers = NumericColumn("share", None, 0.0, **fields).parse_values(columns["share"], TableParser(columns))
    assert numbers[0] == pytest.approx(expected)


def test_formula_without_stored_value_is_rejected():
    with pytest.raises(InputError, match="formula in cell B3 has no stored value"):
        read_table(write_workbook([["a", "b"], [1, 2], [3, "=A3*2"]]))


def test_single_column_file_is_read():
    assert read_table(write_rows([["unit price"], ["1.5"], ["2"]]))["unit price"].tolist() == [1.5, 2]


def test_column_with_mixed_units_is_not_numeric():
    assert read_table(write_rows([["w", "k"], *[["2 kg", "a"]] * 40, ["500 g", "b"]])).w.iloc[-1] == "500 g"


def test_predict_parses_with_the_training_schema():
    table = make_clean_table(0, 200)
    postcodes = np.resize(["AB1", "CD2", "10115", "20095"], 200)
    table.assign(post=postcodes, y=table.price.fillna(0) + 5000 * (postcodes == "10115")).to_csv(
        "train.csv", index=False
    )
    run_quick_fit()
    test_table = table[(postcodes == "10115") & (table.sold.dt.day <= 12)]
    rows = format_rows(test_table, ",", ".", "{} €", "n/a", "%d.%m.%Y")
    write_rows(
        [[name.upper() for name in [*rows[0], "post"]], *([*row, "10115"] for row in rows[1:])], ";", "\r\n", "cp1252"
    )
    run_cli("predict", "model", "table.csv", "--out", "out.csv")
    np.testing.assert_allclose(
        pd.read_csv("out.csv").y, load("model").predict(test_table.assign(post=10115)), rtol=1e-6
    )


EXPECTED_FIRST_ROWS = {
    "AirQualityUCI.csv": {"CO(GT)": 2.6, "AH": 0.7578, "Date": pd.Timestamp("2004-03-10")},
    "SeoulBikeData.csv": {"Temperature(°C)": -5.2, "Date": pd.Timestamp("2017-12-01")},
    "Algerian_forest_fires_dataset_UPDATE.csv": {"day": 1, "Classes": "not fire"},
    "googleplaystore.csv": {"Installs": 10_000, "Last Updated": pd.Timestamp("2018-01-07")},
    "train-data.csv": {"Power": 58.16, "Engine": 998},
    "movies.csv": {"Gross": 2796.3},
}


@pytest.mark.slow
@pytest.mark.parametrize("index", range(9))
def test_real_files_are_read_and_fitted(shared, index):
    spec = json.loads((shared / "wild/index.json").read_text())[index]
    table = read_table(shared / "wild" / spec["file"])
    assert table.shape == (spec["rows"], spec["cols"])
    assert set(table.select_dtypes("number")) == {name.strip() for name in spec["numeric_columns"]}
    for name, value in EXPECTED_FIRST_ROWS.get(spec["file"], {}).items():
        assert table[name][0] == value
    Path("r.yaml").write_text("{layers: [{members: [{family: lightgbm, params: {rounds: 2}}]}], folds: 2}")
    arguments = ["--target", spec["target"], "--recipe", "r.yaml", "--no-tracking"]
    # Real files cause data warnings, but no candidate may fail.
    result = run_cli_json("fit", shared / "wild" / spec["file"], *arguments, warning="^(?!.*failed)")
    assert (result["task"], result["rows"]) == (spec["task"], spec["rows"] - spec["rows_missing_target"])


@pytest.mark.parametrize("mark", [".", ","])
def test_numbers_of_a_sliced_column_are_exact(mark):
    texts = pd.Series([f"{number}{mark}5" if number % 7 else "" for number in range(9000)], dtype=TEXT_DTYPE)
    expected = np.where(np.arange(9000) % 7, np.arange(9000) + 0.5, np.nan)
    np.testing.assert_array_equal(to_numbers(texts.iloc[3000:], mark), expected[3000:])
