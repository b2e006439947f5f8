"""Targets drawn from a family, at a dispersion of 1."""

from regresso.objectives import Binomial, NegativeBinomial


def draw(family, mean, rng):
    if isinstance(family, Binomial):
        return rng.binomial(1, mean) * 1.0
    value = family.parameter
    if isinstance(family, NegativeBinomial):
        return rng.negative_binomial(value, value / (value + mean)) * 1.0
    if value <= 0:
        return rng.normal(mean, 1.0)
    if value == 1:
        return rng.poisson(mean) * 1.0
    if value >= 2:
        return rng.exponential(mean) if value == 2 else rng.wald(mean, 1.0)
    counts = rng.poisson(mean ** (2 - value) / (2 - value))
    return rng.gamma(counts * (2 - value) / (value - 1), (value - 1) * mean ** (value - 1))
