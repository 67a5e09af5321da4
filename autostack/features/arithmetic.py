"""Sums, differences, products and ratios of numeric columns, which trees can only approximate."""

from itertools import combinations

import numpy as np

from autostack.features.keys import UNUSED
from autostack.features.transformer import FeatureTransformer
from autostack.utils.arrays import Array

_OPERATIONS = (np.divide, np.multiply, np.subtract, np.add)
_THIRD_OPERAND_PROBABILITY = 0.6


class ArithmeticTransformer(FeatureTransformer, type_id="arithmetic_transformer"):
    terms: Array  # rows of (operation, left column, right column), sorted by operation

    @classmethod
    def from_pairs(cls, columns: Array) -> "ArithmeticTransformer":
        terms = [(operation, *pair) for operation in range(len(_OPERATIONS)) for pair in combinations(columns, 2)]
        return cls(np.array(terms, np.int64).reshape(-1, 3))

    def transform(self, values: Array) -> Array:
        offsets = np.searchsorted(self.terms[:, 0], np.arange(len(_OPERATIONS) + 1))
        result = values[:, self.terms[:, 1]]
        with np.errstate(all="ignore"):
            for operation, start, end in zip(_OPERATIONS, offsets, offsets[1:]):
                operation(result[:, start:end], values[:, self.terms[start:end, 2]], out=result[:, start:end])
        result[np.isinf(result)] = np.nan
        return result


class CompoundArithmetic(FeatureTransformer, type_id="compound_arithmetic"):
    """Terms of two or three operands, evaluated from left to right."""

    terms: Array  # rows of (operation, second operation, first column, second column, third column or `UNUSED`)

    @classmethod
    def draw_terms(cls, column_orders: Array, rng: np.random.Generator) -> "CompoundArithmetic":
        """Draw one term from the leading columns of each row of `column_orders`, and drop duplicates."""
        terms = np.full((len(column_orders), 5), UNUSED)
        terms[:, :2] = rng.integers(len(_OPERATIONS), size=(len(terms), 2))
        terms[:, 2 : 2 + column_orders.shape[1]] = column_orders[:, :3]
        terms[rng.random(len(terms)) > _THIRD_OPERAND_PROBABILITY, 4] = UNUSED
        terms[terms[:, 4] == UNUSED, 1] = UNUSED
        return cls(np.unique(terms, axis=0))

    def transform(self, values: Array) -> Array:
        result = np.empty((len(self.terms), len(values)), np.float32)
        columns = {column: values[:, column].copy() for column in np.unique(self.terms[:, 2:]).tolist()}
        with np.errstate(all="ignore"):
            for output, (operation, second_operation, first, second, third) in zip(result, self.terms.tolist()):
                _OPERATIONS[operation](columns[first], columns[second], out=output)
                if third != UNUSED:
                    _OPERATIONS[second_operation](output, columns[third], out=output)
        result[np.isinf(result)] = np.nan
        return result.T
