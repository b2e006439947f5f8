"""Learning a curve whose formula has named parameters."""

from functools import partial

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import DataError, counted
from regresso.learners.curves.describe import describe_curve
from regresso.learners.curves.fit import CurveFit, fit_curve
from regresso.learners.curves.passes import Curve, target_spread
from regresso.learners.curves.profiles import Profiles, profiled
from regresso.learners.curves.starts import argument_of
from regresso.learners.learned import Learned, LeftOut
from regresso.learners.task import Task
from regresso.predictors.nonlinear import Nonlinear
from regresso.predictors.transform import TargetTransform
from regresso.terms.curve_formula import CurveFormula
from regresso.validation.scores import Spread, root_mean_square

# Leaving a row out is worked out to first order on more than so many rows, if none has more than this leverage.
# The error in its residual is then about the square of that.
LINEARISED_ROWS, MOST_LEVERAGE = 50_000, 0.01
# An exponent under this has made a power law a constant.
NO_EXPONENT = 1e-6


def _require_no_zero_in_the_way(fit: CurveFit) -> None:
    """A falling power law is infinite at zero, so one row there stops its exponent short of turning negative."""
    formula = fit.curve.formula
    if formula.name != "power_law" or formula.lower[1] >= 0 or not 0 <= fit.theta[1] < NO_EXPONENT:
        return
    zeros = fit.training.reduce(partial(_zeros, fit.curve))
    if zeros and fit.point.size > fit.point.rounding:
        raise DataError(
            f"`{formula.argument}` is 0 in {counted(zeros, 'row')}, where a falling `power_law` is infinite. Drop "
            f"those rows, shift it as in `power_law({formula.argument} + 1)`, or fit `exp_decay`."
        )


def _zeros(curve: Curve, rows: Rows) -> int:
    return int(np.count_nonzero(argument_of(curve, rows) == 0))


def _smeared(fit: CurveFit) -> TargetTransform:
    """So that predictions are means."""
    curve, theta, training = fit.curve, fit.theta, fit.training

    def growth(rows: Rows) -> Spread:
        return Spread.of(curve.transform.growth(curve.residuals(theta, rows)), rows.weights)

    is_ever_negative = training.target_range()[0] < 0
    return curve.transform.smeared(fit.residual_size, training.reduce(growth).mean, is_ever_negative)


def _left_out(fit: CurveFit, predictor: Nonlinear, target: Spread, chosen: np.ndarray) -> LeftOut | None:
    rows, transform = fit.training.sample.take(chosen), predictor.transform
    whitened = fit.bread.T @ predictor.jacobian(rows.inputs, rows.count).T
    leverage = np.einsum("ij,ij->j", whitened, whitened) * (1.0 if rows.weights is None else rows.weights)
    if not leverage.max() < MOST_LEVERAGE:
        return None
    y, fitted = predictor.fitted_scale(rows.inputs, rows.target, rows.count)
    predictions = transform.predict(y - (y - fitted) / (1 - leverage))
    if transform.function != "identity":
        return LeftOut(predictions)
    spreads = target, Spread(target.weight, 0.0, fit.residual_size)
    return LeftOut(predictions, root_mean_square(y - fitted, rows.weights), spreads)


@np.errstate(all="ignore")  # A trial step may overflow, and is then turned down.
def learn_curve(task: Task, training: Training, near: np.ndarray | None = None) -> Learned:
    """A fold of validation starts `near` the fit to all rows, so that it finds the same valley."""
    assert isinstance(task.formula, CurveFormula)
    curve, objective = Curve(task.formula), task.options.objective
    if near is None and training.count < curve.movable.sum():
        raise DataError(
            f"The curve has {counted(int(curve.movable.sum()), 'parameter')} to fit, and only "
            f"{counted(training.count, 'row')}. Fix some with `bounds`, or add rows."
        )
    fit = fit_curve(curve, training, objective, near)
    profiles: Profiles = ()
    if near is None:
        _require_no_zero_in_the_way(fit)
        if objective.is_quadratic and task.options.errors.kind == "classical":
            fit, profiles = profiled(fit, task.known_noise)
    is_smeared = curve.transform.function != "identity" and objective.predicts_mean
    transform = _smeared(fit) if is_smeared else curve.transform
    predictor = Nonlinear(curve.formula.expression, curve.formula.parameters, fit.theta, transform)
    target = target_spread(curve, training)
    is_long = objective.is_quadratic and fit.converged and training.count > LINEARISED_ROWS
    return Learned(
        predictor,
        partial(describe_curve, fit, profiles, task, target),
        resume=partial(learn_curve, task, near=fit.theta),
        left_out=partial(_left_out, fit, predictor, target) if is_long else None,
    )
