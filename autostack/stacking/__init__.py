"""Recipes, fold tasks, candidates and ensembles. This package defines tasks, and schedules none."""
