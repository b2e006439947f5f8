"""Exact searches for the nearest rows."""
