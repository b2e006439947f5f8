"""Minimising any function, from directions and step rules that combine."""

from regresso.optimize.curvature import Curvature, classify
from regresso.optimize.differences import GradientCheck, check_gradient, numerical_gradient
from regresso.optimize.minimizer import METHODS, minimize, random_starts
from regresso.optimize.plots import plot_paths, plot_traces
from regresso.optimize.result import Result, Trace
from regresso.optimize.steps import Armijo, BarzilaiBorwein, Constant, Decaying, StepRule, Wolfe
from regresso.optimize.stochastic import minimize_stochastic

__all__ = [
    "METHODS",
    "Armijo",
    "BarzilaiBorwein",
    "Constant",
    "Curvature",
    "Decaying",
    "GradientCheck",
    "Result",
    "StepRule",
    "Trace",
    "Wolfe",
    "check_gradient",
    "classify",
    "minimize",
    "minimize_stochastic",
    "numerical_gradient",
    "plot_paths",
    "plot_traces",
    "random_starts",
]
