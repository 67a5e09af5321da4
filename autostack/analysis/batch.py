"""`predict`: scoring a file of any size, one batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from autostack.io.files import read_chunks
from autostack.io.streams import get_format
from autostack.io.writing import escape_formulas, to_single_type, write_chunks
from autostack.model.drift_check import DriftCheck
from autostack.model.outputs import build_prediction_table, find_key_columns, insert_keys
from autostack.model.stack import Model
from autostack.parsing.frames import find_name, get_columns
from autostack.parsing.parser import FormatDetector, ReadOptions, TableParser, detect_format
from autostack.utils.progress import print_message

if TYPE_CHECKING:
    from autostack.analysis.reasons import ReasonFinder

_MAX_BATCH_VALUES, _SERIES_FEATURE_COUNT = 4_000_000, 50


@dataclass(frozen=True)
class OutputOptions:
    """`level` is the coverage of intervals, and `kept_names` are input columns to copy."""

    proba: bool = False
    level: float | None = None
    kept_names: Sequence[str] = ()
    reason_count: int | None = None


def predict_file(model: Model, input_path: Path, output_path: Path, options: ReadOptions, output: OutputOptions) -> int:
    """Write the predictions, and return the row count. An error in any row leaves `output_path` unchanged."""
    row_count, drift_check = 0, DriftCheck(model)
    finder = (
        None if output.reason_count is None else _fit_reason_finder(model, input_path, options, output.reason_count)
    )

    def predict_batches() -> Iterator[pd.DataFrame]:
        nonlocal row_count
        for batch, parser in _iter_batches(model, input_path, options, output.kept_names):
            encoded = model.encode_table(parser := model.extend_table(parser))
            predictions = model.predict_encoded(encoded)
            drift_check.add_batch(encoded)
            table = build_prediction_table(model, encoded, output.proba, output.level, predictions)
            if finder:
                reasons = finder.find_reasons(model.parse_table(parser), encoded, predictions)
                table = pd.concat(
                    [table, reasons if get_format(output_path) == "parquet" else escape_formulas(reasons)], axis=1
                )
            yield insert_keys(model, batch, table, kept_names=output.kept_names)
            row_count += len(batch)

    write_chunks(predict_batches(), output_path)
    drift_check.emit_warning()
    return row_count


def _iter_batches(
    model: Model, path: Path, options: ReadOptions, kept_names: Sequence[str] = ()
) -> Iterator[tuple[pd.DataFrame, TableParser]]:
    feature_count = sum(
        len(schema.feature_specs) + _SERIES_FEATURE_COUNT * bool(schema.series) for schema in model.schemas
    )
    batch_size = _MAX_BATCH_VALUES // (feature_count + sum(4 * len(stack.target.classes) for stack in model.stacks)) + 1

    @cache
    def scan_file(detect: FormatDetector, name: str) -> str | None:
        columns = (chunk[find_name(name, chunk.columns)] for chunk in read_chunks(path, options))
        detected = None
        for chunk_format in filter(None, (detect_format(detect, values)[0] for values in columns)):
            if detect.expected in (None, chunk_format):  # evidence for the training format wins in any chunk
                return chunk_format
            detected = chunk_format
        return detected

    first_chunk = None
    for chunk in read_chunks(path, options):
        first_chunk = first_chunk or get_columns(chunk)
        for name in find_key_columns(model, chunk, kept_names=kept_names):
            chunk[name] = to_single_type(chunk[name])  # so that every batch writes the same type
        for start in range(0, max(1, len(chunk)), batch_size):
            batch = chunk.iloc[start : start + batch_size]
            yield batch, TableParser(get_columns(batch), options, first_chunk, scan_file)


def _fit_reason_finder(model: Model, path: Path, options: ReadOptions, count: int) -> "ReasonFinder":
    """A first pass samples the whole file, since its leading rows may be unlike the rest."""
    from autostack.analysis.reasons import MAX_SAMPLE_ROWS, ReasonFinder

    sample, row_count = pd.DataFrame(), 0
    for batch, parser in _iter_batches(model, path, options):
        # Keeping the rows with the lowest hashes of their positions gives a uniform sample.
        hashes = pd.util.hash_array(pd.RangeIndex(row_count, row_count := row_count + len(batch)).to_numpy())
        rows = model.parse_table(parser).set_axis(hashes)
        sample = (pd.concat([sample, rows]) if len(sample) else rows).sort_index().head(MAX_SAMPLE_ROWS)
    finder = ReasonFinder.from_sample(model, sample, row_count, count)
    if finder.boosters:
        print_message(
            f"The reasons come from a surrogate, whose R² for the model's predictions is {finder.fidelity:.3f}."
        )
    return finder
