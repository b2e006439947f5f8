"""Judging a fit: held-out error, intervals, diagnostics and warnings."""
