"""Splitters, losses, metrics, and the rules that turn probabilities into labels."""
