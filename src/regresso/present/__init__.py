"""Showing a model: its summary, its plots, and the data that they need."""
