"""Continuing a series past its last time."""
