"""Executors, which run fold tasks: on threads, on a Dask cluster, or from recorded results."""
