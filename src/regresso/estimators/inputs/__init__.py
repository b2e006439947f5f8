"""Frames, Dask collections and seeds, in the forms that the solvers take."""
