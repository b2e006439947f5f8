"""Least squares and ridge at one penalty: by a factor, in the dual, or by iteration."""
