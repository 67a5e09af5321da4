"""Helpers that know nothing about tables or models."""
