"""The maximum input sizes. docs/files.md lists them."""

from autostack.errors import InputError

MAX_COLUMNS = 20_000
MAX_CLASSES = 1_000
MAX_FIELD_CHARACTERS = 1_000_000
MAX_LINE_CHARACTERS = 2**26 - 1
MAX_UNCOMPRESSED_BYTES = 8 * 2**30
MAX_WORKBOOK_ROWS = 2**20 - 1
MAX_WORKBOOK_COLUMNS = 2**14
MAX_WORKBOOK_CELL_CHARACTERS = 2**15 - 1
MAX_RECIPE_BYTES = 2**20
MAX_RECIPE_ALIASES = 20


def check_limit(limit: int, count: int, noun: str) -> None:
    if count > limit:
        raise InputError(f"Too many {noun}: {count:,}, and the limit is {limit:,}.")
