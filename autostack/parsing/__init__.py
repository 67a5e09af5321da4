"""Numbers, dates and category levels from text."""
