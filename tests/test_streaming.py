import os
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import make_estimator, make_table, run_cli

from autostack import AutoStackWarning, InputError
from autostack.analysis import batch
from autostack.io import files, streams
from autostack.io.files import read_chunks, read_raw_table
from autostack.parsing.parser import ReadOptions
from autostack.parsing.values import TEXT_DTYPE


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(files, "_PARQUET_CHUNK_VALUES", 300)


@pytest.fixture(scope="module")
def regressor():
    table, y = make_table("regression")
    return make_estimator("regression", id_column="id").fit(table.reset_index(names="id"), y)


def stream_predictions(model, input_path, output_path="out.csv"):
    batch.predict_file(model._result.model, Path(input_path), Path(output_path), ReadOptions(), batch.OutputOptions())
    return read_raw_table(output_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.slow
def test_chunk_boundaries_do_not_change_values(small_chunks, encoding, line_ending):
    rng = np.random.default_rng(0)
    notes = ["plain", "two\nlines", 'a "quoted", word', 'ends "\n', ""]
    table = pd.DataFrame({"n": map(str, range(900)), "note": rng.choice(notes, 900), "": "", "city": "Lyon"})
    table.loc[800:, "city"], table.loc[850, ""] = "Orléans", "late"
    text = (table.to_csv(index=False) + "Source: our own survey,,,\n").replace("\n", line_ending)
    Path("t.csv").write_bytes(text.encode(encoding))
    with pytest.warns(AutoStackWarning, match=f"line {text.count(line_ending)}: skipped"):
        chunks = list(read_chunks(Path("t.csv")))
    assert len(chunks) > 10
    pd.testing.assert_frame_equal(
        pd.concat(chunks, ignore_index=True), table.rename(columns={"": "Unnamed: 2"}).astype(TEXT_DTYPE)
    )


@pytest.mark.parametrize(
    ("input_path", "output_path"), [("t.csv.gz", "o.parquet"), ("t.parquet", "o.csv.zip"), ("t.csv", "o.csv.gz")]
)
def test_streamed_predictions_equal_in_memory_predictions(small_chunks, regressor, input_path, output_path):
    table, _ = make_table("regression", 500)
    table.index.name = "id"
    write_input = table.to_parquet if input_path.endswith("parquet") else table.to_csv
    write_input(input_path)
    output = stream_predictions(regressor, input_path, output_path).astype(float)
    np.testing.assert_array_equal(output.id, table.index)
    np.testing.assert_allclose(output.y, regressor.predict(table), rtol=1e-5, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*almost perfectly")
def test_later_chunk_resolves_date_order_of_earlier_chunks(small_chunks):
    days = pd.Series(pd.date_range("2024-01-01", periods=340))
    table = pd.DataFrame({"day": days.dt.strftime("%d/%m/%Y")})
    model = make_estimator("regression", time_column=False).fit(table, days.dt.month + 0.5)
    test_table = pd.DataFrame({"day": [*[days[32]] * 400, days[20]]})
    test_table.to_csv("t.csv", index=False, date_format="%m/%d/%Y")
    np.testing.assert_allclose(
        stream_predictions(model, "t.csv").iloc[:, 0].astype(float), model.predict(test_table), rtol=1e-5
    )


@pytest.mark.filterwarnings("ignore::autostack.AutoStackWarning")
def test_training_date_order_holds_if_a_later_chunk_confirms_it(small_chunks):
    days = pd.Series(pd.date_range("2024-01-01", periods=340))
    table = pd.DataFrame({"day": days.dt.strftime("%d/%m/%Y")})
    model = make_estimator("regression", time_column=False).fit(table, days.dt.month + 0.5)
    texts = [*["01/09/2024"] * 300, *["01/20/2024", "01/21/2024"] * 150, *["20/01/2024"] * 300]
    pd.DataFrame({"day": texts}).to_csv("t.csv", index=False)
    expected = model.predict(pd.DataFrame({"day": [pd.Timestamp("2024-09-01")]}))
    np.testing.assert_allclose(float(stream_predictions(model, "t.csv").iloc[0, 0]), expected, rtol=1e-5)


def test_error_in_last_chunk_names_its_line_and_keeps_existing_output(small_chunks, regressor):
    table, _ = make_table()
    Path("t.csv").write_text(table.to_csv(index=False) + "1,2,red,4\n")
    Path("out.csv").write_text("earlier")
    with pytest.raises(InputError, match="line 302"):
        stream_predictions(regressor, "t.csv")
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.slow
def test_peak_memory_is_independent_of_file_size(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 2**17)
    table, y = make_table(rows=2000)
    model, peaks = make_estimator().fit(table, y)._result.model, []
    for copy_count in (60, 180):  # both files are longer than the head that layout detection reads
        Path("t.csv").write_text("x1,x2,c\n" + table.to_csv(index=False, header=False) * copy_count)
        tracemalloc.start()
        batch.predict_file(model, Path("t.csv"), Path("out.parquet"), ReadOptions(), batch.OutputOptions(proba=True))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.15 * peaks[0]


WRITERS = {
    "t.csv": lambda table, path: table.to_csv(path, index=False),
    "t.tsv.gz": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "t.txt": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "t.xlsx": lambda table, path: table.to_excel(path, index=False),
    "t.parquet": lambda table, path: table.to_parquet(path),
}


@pytest.mark.filterwarnings("ignore::autostack.AutoStackWarning")
@pytest.mark.parametrize("seed", range(8))
def test_every_row_gets_the_same_prediction_in_every_format(small_chunks, regressor, seed):
    rng = np.random.default_rng(seed)
    table, _ = make_table(rows=[3, 10, 40, 150][seed % 4], seed=seed)
    table.loc[rng.random(len(table)) < 0.3, "c"] = rng.choice(["light blue", "c", "Total", '"red', "red, or not"])
    table = table.mask(rng.random(table.shape) < 0.4)[rng.permutation(table.columns)]
    table.loc[len(table) - 1] = {"c": "light blue"}
    expected = regressor.predict(table)
    for path, write_input in WRITERS.items():
        write_input(table, path)
        np.testing.assert_allclose(
            stream_predictions(regressor, path).y.astype(float), expected, 1e-5, 1e-5, err_msg=path
        )


@pytest.mark.parametrize(
    ("input_path", "output_path", "ids"),
    [
        ("t.parquet", "o.csv", [2**62 + 1, None, 2**62 + 2]),
        ("t.parquet", "o.parquet", [2**62 + 1, None, 2**62 + 2]),
        ("t.parquet", "o.xlsx", [2**62 + 1, None, 2**62 + 2]),
        ("t.xlsx", "o.parquet", [1, 2, "A3"]),
        ("t.xlsx", "o.csv", [1, "#REF!", 3]),
    ],
)
def test_ids_are_written_as_they_were_read(monkeypatch, regressor, input_path, output_path, ids):
    monkeypatch.setattr(batch, "_MAX_BATCH_VALUES", 1)
    WRITERS[input_path](make_table(rows=3)[0].assign(id=pd.Series(ids, dtype=object)), input_path)
    output = stream_predictions(regressor, input_path, output_path)
    assert ["" if each is pd.NA else str(each) for each in output.id] == [str(each or "") for each in ids]


def test_repeated_id_column_is_rejected(regressor):
    Path("t.csv").write_text("id,x1,x2,c,id\n1,2,3,red,4\n")
    with pytest.warns(AutoStackWarning, match="more than once"), pytest.raises(InputError, match="'id'"):
        stream_predictions(regressor, "t.csv")


def test_sigterm_removes_temporary_output(monkeypatch, regressor):
    regressor.save("model")
    make_table()[0].to_csv("t.csv")
    monkeypatch.setattr(batch, "insert_keys", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    run_cli("predict", "model", "t.csv", "--out", "output/o.csv", status=143)
    assert (os.listdir("output"), signal.getsignal(signal.SIGTERM)) == ([], signal.SIG_DFL)
