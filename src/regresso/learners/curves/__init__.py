"""Nonlinear curves: a formula of arithmetic on columns and named parameters."""
