"""The back end of a Dask cluster. Each worker keeps its own rows in a local back end."""
