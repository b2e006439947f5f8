"""Which likelihood family suits a target, by the values that it takes."""

import numpy as np

from regresso.data.training import Training
from regresso.learners.terms.family.likelihood import WHOLE_SLACK, are_whole
from regresso.learners.terms.smooth import SmoothFit
from regresso.objectives.families import Binomial, Gamma, NegativeBinomial, Poisson, Tweedie, estimate_theta
from regresso.objectives.family import Family

# Fewer rows cannot tell a family from a transform.
LEAST_ROWS = 15
# With fewer zeros than this share, a log or a root of the target does as well, and takes far less time.
LEAST_ZEROS = 0.02
# A value is often met in this share of the rows, and a count up to the second figure is small.
OFTEN, SMALL_COUNT = 0.1, 10
# Counts are overdispersed if an average one's variance passes its mean by this share, as so many rows show it.
LEAST_EXCESS, THETA_ROWS = 0.25, 20_000


def family_for(training: Training, unit_weight: float) -> tuple[Family, str, bool] | None:
    """A family, what it is that suits it, and whether no other need be tried."""
    rows, (low, high) = training.sample, training.target_range()
    if low < 0 or low == high or (rows.count < LEAST_ROWS and rows.exposures is None):
        return None
    has_exposure, zeros = rows.exposures is not None, np.mean(rows.target == 0)
    if high <= 1 and not has_exposure:
        trials = 1.0 if rows.weights is None else rows.weights * unit_weight
        if are_whole(rows.target):
            return Binomial(), "the target is 0 or 1", True
        if rows.weights is not None and are_whole(rows.target * trials, WHOLE_SLACK):
            return Binomial(), "the target is a share of trials", True
        return Binomial(), "the target is a share", False
    totals = rows.as_totals(rows.target)
    # Money is often whole too. But a count that is often 0 is also often small.
    is_count = are_whole(totals) and (
        not OFTEN <= zeros < 1 or np.quantile(totals[totals > 0], OFTEN) <= SMALL_COUNT
    )
    if is_count and (has_exposure or zeros >= LEAST_ZEROS):
        return Poisson(), "the target is a count", has_exposure
    if zeros >= LEAST_ZEROS or (has_exposure and not low):
        return Tweedie(), "the target is an amount that can be zero", has_exposure
    if has_exposure:
        return Gamma(), "the target is a positive amount", True
    return None


def overdispersed(fit: SmoothFit) -> Family | None:
    """The negative binomial, if counts vary far more than a Poisson fit allows. Its largest then count for less."""
    if not isinstance(fit.objective, Poisson):
        return None
    rows = fit.problem.training.sample
    counts, means = rows.as_totals(rows.target), rows.as_totals(fit.objective.mean(fit.fitted))
    chosen = fit.problem.training.positions(THETA_ROWS)
    theta = estimate_theta(counts[chosen], means[chosen])
    return NegativeBinomial() if means.mean() / theta > LEAST_EXCESS else None
