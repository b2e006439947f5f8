"""Formulas with structure: absorbed effects, instruments, random effects, and a fit for each group."""
