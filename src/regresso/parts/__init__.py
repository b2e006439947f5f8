"""Data in parts, and passes that reduce each part to a summary and merge the summaries."""

from regresso.parts.runner import Parts, Runner, is_dask

__all__ = ["Parts", "Runner", "is_dask"]
