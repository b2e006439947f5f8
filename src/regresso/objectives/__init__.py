"""Losses and penalties. A fit minimises `sum(w * loss(y - b - X @ coef)) / sum(w) + penalty(coef)`."""

from regresso.objectives.losses import (
    Absolute,
    Cauchy,
    EpsilonInsensitive,
    Huber,
    LogCosh,
    Loss,
    Quantile,
    Squared,
    SquaredEpsilonInsensitive,
)
from regresso.objectives.objective import Objective
from regresso.objectives.penalties import L1, L2, Box, ElasticNet, GroupLasso, Penalty

__all__ = [
    "L1",
    "L2",
    "Absolute",
    "Box",
    "Cauchy",
    "ElasticNet",
    "EpsilonInsensitive",
    "GroupLasso",
    "Huber",
    "LogCosh",
    "Loss",
    "Objective",
    "Penalty",
    "Quantile",
    "Squared",
    "SquaredEpsilonInsensitive",
]
