"""Splitting rows by a column's values, and scoring each part."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from autostack.analysis.curves import RankedRows
from autostack.analysis.holdout import Holdout
from autostack.model.report import SegmentScore
from autostack.parsing.dates import to_seconds, to_timestamps
from autostack.parsing.numbers import to_numbers
from autostack.parsing.parser import TableParser
from autostack.parsing.values import CategoryLevels, count_texts
from autostack.schema.kinds import infer_kind
from autostack.utils.arrays import Array
from autostack.validation.metrics import Metric

_MAX_NUMBER_LEVELS, _RANGE_COUNT = 12, 5


def iter_segments(parser: TableParser, name: str, max_level_count: int) -> Iterator[tuple[str, Array]]:
    """Yield a label and a row mask for each level, or for each quintile of many numbers or dates."""
    values, kind = parser.columns[name], infer_kind(parser.columns[name])[0]
    if kind in ("category", "text"):
        levels = CategoryLevels.from_counts(count_texts(values))
        codes = levels.get_codes(values)
        yield from ((level, codes == code) for code, level in enumerate(levels.names[:max_level_count]))
        yield "(other)", codes >= max_level_count
        yield "(missing)", codes < 0
        return
    if kind == "date":
        numbers = to_seconds(values, parser.get_date_order(name, values))
    else:
        numbers = to_numbers(values, parser.get_decimal_mark(name, values))
    series = pd.Series(numbers)
    ranks = series.rank(method="min") - 1
    groups = numbers if series.nunique() <= _MAX_NUMBER_LEVELS else (ranks * _RANGE_COUNT // series.count()).to_numpy()
    for group in np.unique(groups[~np.isnan(groups)]):
        bounds = np.array([numbers[groups == group].min(), numbers[groups == group].max()])
        texts = np.datetime_as_string(to_timestamps(bounds), "auto") if kind == "date" else map("{:.7g}".format, bounds)
        yield " to ".join(dict.fromkeys(texts)), groups == group
    yield "(missing)", np.isnan(numbers)


def score_segments(
    holdout: Holdout, metric: Metric, parser: TableParser, name: str, max_level_count: int, with_errors: bool = True
) -> Iterator[SegmentScore]:
    for label, mask in iter_segments(parser, name, max_level_count):
        part = holdout.select_rows(mask)
        if part.label_weights.any():
            rows = RankedRows.from_predictions(part.stack.target, part.predictions, part.labels, part.label_weights)
            predicted, observed = np.average([rows.predictions, rows.outcomes], axis=1, weights=rows.weights)
            score, error = part.estimate_score(metric) if with_errors else (part.compute_score(metric), np.nan)
            fields = {"rows": len(rows.weights), "predicted": predicted, "observed": observed}
            yield SegmentScore(by=name, value=label, score=score, error=error, **fields)
