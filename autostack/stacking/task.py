"""One target to learn."""

from dataclasses import dataclass

from autostack.schema.matrix import FeatureMatrix
from autostack.schema.table_schema import Schema
from autostack.schema.target import Target
from autostack.stacking.layer_data import LayerData
from autostack.stacking.scorer import Scorer
from autostack.utils.arrays import Array
from autostack.validation.splitters import Splitter


@dataclass(frozen=True)
class AlternativeFolds:
    """Folds for an `assumption` about new rows that the data cannot rule out. The `option` would select them."""

    splitter: Splitter
    assumption: str
    option: str


@dataclass(frozen=True)
class Task:
    """Rows without this target's label have zero weight. `schema` encodes new rows as `data`'s were.

    `duplicate_groups` requests a score with duplicate rows in one fold, and `unlabelled` a pseudo-labelled member.
    """

    target: Target
    schema: Schema
    scorer: Scorer
    data: LayerData
    duplicate_groups: Array | None = None
    unlabelled: FeatureMatrix | None = None
    alternative: AlternativeFolds | None = None
