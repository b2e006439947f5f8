"""Solvers for linear models. Each is a plain function from a `Dataset` to a `Solution`."""
