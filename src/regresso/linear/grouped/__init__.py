"""Least squares with a part for each group: absorbed or random effects, instruments, and separate fits."""
