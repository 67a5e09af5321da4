"""Bias-variance diagnosis of a table."""
