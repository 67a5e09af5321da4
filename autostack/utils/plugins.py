"""Discovery of installed plug-ins."""

from functools import cache

ENTRY_POINT_GROUP = "autostack.plugins"


@cache
def load_plugins() -> None:
    """Import the modules in `ENTRY_POINT_GROUP`. Scanning is slow, so callers do this only after a failed lookup."""
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
