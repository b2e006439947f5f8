"""Choosing the target's transform, and correcting for it so that predictions are means."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso.bases import Spline
from regresso.data.rows import Response, Rows
from regresso.learners.options import Loss
from regresso.learners.terms.penalised import Part, PenalisedFit
from regresso.predictors.additive import Additive
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term
from regresso.validation.scores import root_mean_square

LEAST_ROWS = 15


@dataclass(frozen=True)
class Scale:
    """A transform, and whether rows count by the size of their prediction, as counts do on a log scale."""

    transform: TargetTransform
    tilted: bool = False

    def response(self, rows: Rows, earlier: Additive | None) -> Response:
        """Tilted weights follow an `earlier` fit's sum of terms, and average 1 on `rows`."""
        if not self.tilted or earlier is None:
            return self.transform.response
        transform, top = self.transform, self.transform.forward(np.array(rows.target_range()))[1]

        def sizes(part: Rows) -> np.ndarray:
            return transform.slope(np.minimum(earlier.total(part.inputs, part.count), top))

        own = sizes(rows)
        typical = np.average(own, weights=rows.weights)

        def tilted(part: Rows, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            tilt = (size / typical + 0.1) / 1.1
            return transform.forward(part.target), tilt if part.weights is None else tilt * part.weights

        return (lambda part: tilted(part, sizes(part))) if rows.whole else partial(tilted, size=own)


def transforms_for(rows: Rows) -> list[TargetTransform]:
    """A transform is tried only where the target is never negative and varies enough for it to matter."""
    y, (low, high) = rows.target, rows.target_range()
    if rows.count < LEAST_ROWS or low < 0 or high < 1.5 * low or len(np.unique(y[:5000])) < 3:
        return [TargetTransform()]
    shift = 0.0 if low > 0 else float(np.quantile(y[y > 0], 0.02, method="lower"))
    return [TargetTransform(), TargetTransform("sqrt"), TargetTransform("log", shift)]


def corrected(transform: TargetTransform, rows: Rows, total: np.ndarray, curved: bool) -> TargetTransform:
    """Fit the transform's correction to totals that were predicted without each row's own target.

    With `curved` it may bend, which also catches a target that saturates or is capped.
    """
    left = transform.forward(rows.target) - total
    transform = replace(transform, noise=root_mean_square(left, rows.weights) ** 2)
    slope = transform.slope(total)
    gaps = (rows.target - transform.predict(total)) / slope
    # Weights in proportion to the slope make the errors sum to zero in the target's own units.
    weights = np.minimum(slope, np.quantile(slope, 0.98)) * rows.shares()
    # With little signal, leaving a row out moves its total against its target, and a curve would learn that.
    if curved and rows.count >= 200 and transform.noise < 0.7 * np.var(total + left):
        points = Rows({"total": total}, gaps, weights / weights.mean())
        spline: Spline = points.distribution(column("total")).spline(12, 1)
        part = Part.smooth(Term("total", (Factor((column("total"),), spline),)), points)
        fit = PenalisedFit(points, [part]).tune(6)
        if not fit.smoother.weakest([0], lambda dropped: np.array([4])):
            return replace(transform, spline=spline, correction=part.coef + fit.intercept)
    return (
        transform
        if transform.function == "identity"
        else replace(transform, correction=np.array([np.average(gaps, weights=weights)]))
    )


def badness(scale: Scale, fit: PenalisedFit, loss: Loss) -> float:
    """The log of the leave-one-out error in the target's units, less a little credit for well-behaved residuals."""
    rows, transform = fit.rows.sample(20_000), scale.transform
    chosen = fit.rows.positions(20_000)
    total = fit.target[chosen] - (fit.target - fit.fitted)[chosen] / (1 - fit.leverage(20_000))
    total = np.clip(total, fit.fitted.min(), fit.fitted.max())
    if loss.name != "squared":
        errors = rows.target - transform.backward(total)
        error = float(
            np.average(np.maximum(loss.quantile * errors, (loss.quantile - 1) * errors), weights=rows.weights)
        )
    else:
        error = root_mean_square(
            rows.target - corrected(transform, rows, total, curved=True).predict(total), rows.weights
        )
    return float(np.log(error + 1e-7 * np.ptp(rows.target) + 1e-300))


def misfit(scale: Scale, fit: PenalisedFit) -> float:
    """Box and Cox's criterion, per row: lower where the residuals are nearer to equal normal noise."""
    transform, rows = scale.transform, fit.rows
    z = transform.forward(rows.target)
    slope = replace(transform, noise=1e-3 * float(z.var())).slope(z)
    spread = root_mean_square(z - fit.fitted, rows.weights) + 1e-7 * np.ptp(z) + 1e-300
    return float(2 * np.log(spread) + 2 * np.average(np.log(slope), weights=rows.weights))


def is_noisier_when_small(fit: PenalisedFit) -> bool:
    """Do the residuals shrink as the fit grows, as those of counts do on a log scale?"""
    sizes = np.abs(fit.target - fit.fitted)
    return bool(sizes.std() and fit.fitted.std() and np.corrcoef(sizes, fit.fitted)[0, 1] < -0.12)
