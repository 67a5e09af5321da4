"""Understanding models and runs: explanations, comparisons and the report."""
