"""Continuing a trend in time by whichever simple rule would have forecast its own past best."""

import numpy as np

from regresso.bases.tails import Tail
from regresso.predictors.additive import Effect

BINS = 240
ORIGINS = 16
HORIZON = 0.2
# Discounted least squares (Brown 1963): a rule's memory, as a share of the series, and its polynomial's degree.
RULES = [(9.0, 2), (0.3, 2), (9.0, 1), (0.2, 1), (0.08, 1), (0.03, 1), (9.0, 0), (0.05, 0)]


def _line(
    times: np.ndarray, values: np.ndarray, memory: float, degree: int, anchored: bool
) -> tuple[float, float]:
    """The level at the last time, and the slope from there. An `anchored` line starts from the latest values."""
    ago = times - times[-1]
    roots = np.exp(ago / (2 * max(memory, -ago[-min(3 + degree, len(ago))])))
    powers = np.vander(ago, min(degree, (len(ago) - 1) // 2) + 1, increasing=True)
    coef = np.linalg.lstsq(powers * roots[:, None], values * roots)[0]
    miss = (values - powers @ coef)[-2:].mean() if anchored else 0.0
    return float(coef[0] + miss), float(coef[1:2].sum())  # A parabola's tangent: its bend would run away.


def forecast_tail(
    trend: Effect, times: np.ndarray, partial: np.ndarray, weights: np.ndarray, span: list[float]
) -> Tail:
    """`partial` is the target less every term but the trend. `times` may be a sample of the `span`."""
    start, end = span
    bins = np.minimum(((times - start) / (end - start) * BINS).astype(int), BINS - 1)
    mass = np.bincount(bins, weights)
    t, v = (
        np.bincount(bins, weights * x)[mass > 0] / mass[mass > 0]
        for x in ((times - start) / (end - start), partial)
    )
    rules = [(*rule, anchored) for anchored in (False, True) for rule in RULES]
    errors = np.full(len(rules), 1e-300)
    for cut in np.unique(
        np.linspace(0.5 * len(t), max(0.95 * len(t) - 1, 0.5 * len(t)), ORIGINS).astype(int)
    ):
        ahead = slice(cut, cut + max(1, int(HORIZON * len(t))))
        for at, rule in enumerate(rules if cut else []):
            level, slope = _line(t[:cut], v[:cut], *rule)
            errors[at] += np.square(v[ahead] - level - slope * (t[ahead] - t[cut - 1])).sum()
    # A few stretches of one series cannot tell near rivals apart, so they are averaged.
    trust = (errors.min() / errors) ** 4
    level, slope = trust @ np.array([_line(t, v, *rule) for rule in rules]) / trust.sum()
    edge = trend.term.factors[0].basis.evaluate(np.array([end])).combine(trend.coef)[0]
    return Tail(
        end, 1e300, float(slope / (end - start)), float(level + slope * (1 - t[-1]) - edge), doubt=0.0
    )
