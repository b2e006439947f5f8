"""Standard errors and diagnostics."""
