"""Features from other tables: parents are joined, and children are aggregated before each row's time."""
