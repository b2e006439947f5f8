"""The automatic model: a curve or a set of levels per column, and the interactions that the data support."""
