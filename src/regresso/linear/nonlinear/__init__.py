"""Nonlinear least squares, on the small triangular factor of the Jacobian."""
