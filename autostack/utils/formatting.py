"""Numbers as the terminal and the report show them."""

import math


def format_standard_error(error: float) -> str:
    """Return two significant digits after a plus-minus sign, or no text for NaN."""
    return "" if math.isnan(error) else f" ± {float(f'{error:.2g}'):g}"
