"""Bases: each turns one or more columns of numbers into the columns of a term. `base` says how to add one."""

from regresso.bases.fourier import Fourier
from regresso.bases.levels import Levels
from regresso.bases.line import Line
from regresso.bases.polynomial import Polynomial
from regresso.bases.radial import Radial
from regresso.bases.regression_spline import RegressionSpline
from regresso.bases.spline import Spline

Basis = Line | Levels | Spline | Polynomial | Fourier | Radial | RegressionSpline

__all__ = ["Basis", "Fourier", "Levels", "Line", "Polynomial", "Radial", "RegressionSpline", "Spline"]
