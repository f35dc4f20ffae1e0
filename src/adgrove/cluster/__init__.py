"""Running long work on a Dask cluster."""
