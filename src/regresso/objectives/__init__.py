"""Losses, families and penalties. A fit minimises `sum(w * loss(y - b - X @ coef)) / sum(w) + penalty(coef)`."""

from regresso.objectives.families import Binomial, Gamma, NegativeBinomial, Poisson, Tweedie
from regresso.objectives.family import Family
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
    "Binomial",
    "Box",
    "Cauchy",
    "ElasticNet",
    "EpsilonInsensitive",
    "Family",
    "Gamma",
    "GroupLasso",
    "Huber",
    "LogCosh",
    "Loss",
    "NegativeBinomial",
    "Objective",
    "Penalty",
    "Poisson",
    "Quantile",
    "Squared",
    "SquaredEpsilonInsensitive",
    "Tweedie",
]
