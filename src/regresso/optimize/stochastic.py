"""Stochastic gradient descent for any objective that is a mean over rows."""

import math
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import numpy as np

from regresso.checks import check_choice, check_number
from regresso.errors import counted
from regresso.optimize.arguments import as_point, as_shape, as_value
from regresso.optimize.monitor import DIVERGENT_RISE, UNBOUNDED_FALL
from regresso.optimize.result import Result, Trace

# Each maps the epochs done so far, a fraction, to a multiple of the first step.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "plateau": lambda epochs: 1.0,  # It halves, besides, whenever an epoch gains nothing.
    "constant": lambda epochs: 1.0,
    "inverse-sqrt": lambda epochs: (1 + epochs) ** -0.5,
    "inverse": lambda epochs: 1 / (1 + epochs),
}
# The gradient's sampling error is judged from this many parts of the rows. More are steadier, but cost calls.
NOISE_PARTS = 16
# A gradient under this share of the first counts as zero, for rows that fit exactly and so have no noise.
LEAST_GRADIENT = 1e-9


def mini_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    """As equal as can be, so that no small last batch takes a noisy step."""
    return [rows] if len(rows) <= size else np.array_split(rows, -(-len(rows) // size))


def run_epoch(
    x: np.ndarray, batches: Iterable[Any], count: int, update: Callable[[np.ndarray, Any], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The last iterate, and the mean of those after the first quarter (Polyak and Juditsky 1992)."""
    mean, skipped = x, count // 4
    for turn, batch in enumerate(batches):
        x = update(x, batch)
        mean = x if turn <= skipped else mean + (x - mean) / (turn - skipped + 1)
    return x, mean


def minimize_stochastic(
    fun: Callable[[np.ndarray, np.ndarray], Any],
    x0: Any,
    grad: Callable[[np.ndarray, np.ndarray], Any],
    n_rows: int,
    *,
    batch_size: int = 32,
    step: float = 0.1,
    schedule: str | Callable[[float], float] = "plateau",
    adaptive: bool = True,
    average: bool = True,
    validation: Callable[[np.ndarray], Any] | None = None,
    patience: int = 10,
    tol: float = 0.05,
    max_epochs: int = 1000,
    seed: Any = 0,
) -> Result:
    """Minimise a mean over `n_rows` rows, given `fun(x, rows)` and `grad(x, rows)`: means over some.

    Args:
        step, schedule: The first step, and a name in `SCHEDULES` or a function from epochs to its multiple.
        adaptive: Scale each variable's step by its recent gradients (Adam; Kingma and Ba 2015).
        average: Judge and return the mean of each epoch's iterates in place of the last.
        validation, patience: Stop, at its best point, once `validation(x)` has not fallen for so many epochs.
        tol: Stop when every entry of the whole gradient is under this share of its own sampling error.
    """
    counts = {"n_rows": n_rows, "batch_size": batch_size, "patience": patience, "max_epochs": max_epochs}
    for name, count in counts.items():
        check_number(name, count, 1, whole=True)
    check_number("step", step, strict=True)
    check_number("tol", tol)
    if not callable(schedule):
        check_choice("schedule", schedule, SCHEDULES)
    x = as_point(x0)
    rng = np.random.default_rng(seed)
    began = perf_counter()
    trace = Trace()
    stepper = _Stepper(grad, step, schedule if callable(schedule) else SCHEDULES[schedule], adaptive, n_rows)
    judged, best, best_score, idle = x, 0, math.inf, 0
    ending = "budget", f"Not converged after {counted(max_epochs, 'epoch')}; raise `max_epochs` or `step`."
    with np.errstate(all="ignore"):
        for epoch in range(max_epochs + 1):
            order = rng.permutation(n_rows)
            value, gradient, noise = _evaluate(fun, grad, judged, order)
            trace.add(judged, value, float(np.abs(gradient).max()), stepper.count, perf_counter() - began)
            if not epoch:
                floor = LEAST_GRADIENT * np.abs(gradient)
                size = max(abs(value), trace.grad_norm[0])
                chosen = x
            if not -UNBOUNDED_FALL * size <= value <= trace.fun[0] + DIVERGENT_RISE * size:
                break
            score = value if validation is None else as_value(validation(judged))
            idle += 1
            if score < best_score:
                chosen, best, best_score, idle = judged, epoch, score, 0
            if (np.abs(gradient) <= np.maximum(tol * noise, floor)).all():
                chosen, best = (judged, epoch) if validation is None else (chosen, best)
                ending = "gradient", "Converged: the gradient is well within its sampling error."
                break
            if validation is not None and idle >= patience and best:
                ending = (
                    "early",
                    f"Stopped early: the validation loss was least after {counted(best, 'epoch')}.",
                )
                break
            if schedule == "plateau" and epoch and value >= trace.fun[-2]:
                stepper.size /= 2
            if epoch < max_epochs:
                batches = mini_batches(order, batch_size)
                x, mean = run_epoch(x, batches, len(batches), stepper)
                judged = mean if average else x
    if ending[0] == "budget" and not -UNBOUNDED_FALL * size <= value <= trace.fun[0]:
        if value < trace.fun[0]:
            ending = "unbounded", f"The objective is unbounded below: it fell to {value:.3g}."
        elif epoch:
            ending = "diverged", f"Diverged: the objective reached {value:.3g}. Lower `step`."
        else:
            ending = "nan", "The objective is NaN or infinite at the start; choose another `x0`."
    return Result(
        chosen, trace.fun[best], *ending, "sgd", trace.grad_norm[best], epoch, stepper.count, None, trace
    )


def _evaluate(fun: Any, grad: Any, x: np.ndarray, order: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The whole value and gradient, and the gradient's standard error, from equal parts of the rows."""
    parts = np.array_split(order, min(NOISE_PARTS, len(order)))
    shares = np.array([len(part) for part in parts]) / len(order)
    gradients = np.array([as_shape(grad(x, part), x.shape, "grad") for part in parts])
    value = float(shares @ [as_value(fun(x, part)) for part in parts])
    return value, shares @ gradients, gradients.std(axis=0) / len(parts) ** 0.5


class _Stepper:
    def __init__(
        self, grad: Any, size: float, schedule: Callable[[float], float], adaptive: bool, n_rows: int
    ) -> None:
        self._grad, self._schedule, self._adaptive, self._n_rows = grad, schedule, adaptive, n_rows
        self.size, self.count, self._epochs = size, 0, 0.0
        self._mean: Any = 0.0
        self._square: Any = 0.0

    def __call__(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        direction = as_shape(self._grad(x, rows), x.shape, "grad")
        size = self.size * self._schedule(self._epochs)
        self.count, self._epochs = self.count + 1, self._epochs + len(rows) / self._n_rows
        if self._adaptive:
            self._mean += (direction - self._mean) * (0.1 / (1 - 0.9**self.count))
            self._square += (direction**2 - self._square) * (0.001 / (1 - 0.999**self.count))
            direction = self._mean / (np.sqrt(self._square) + 1e-300)
        return x - size * direction
