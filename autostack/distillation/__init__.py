"""Distillation of a stack into one small, fast student."""
