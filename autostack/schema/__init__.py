"""Column types and the target: from a frame to a typed dataset."""
