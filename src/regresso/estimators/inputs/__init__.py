"""Frames, Dask collections, folds and seeds, in the forms that the solvers take."""
