"""Views of a table, each fitted inside a fold."""
