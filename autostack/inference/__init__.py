"""Inferring from a table how its new rows will differ: later in time, from new entities, or not at all."""
