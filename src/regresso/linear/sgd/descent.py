"""Stochastic gradient descent on `sum(w * loss(y - b - X @ coef)) / sum(w) + penalty(coef)`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linear.sgd.column_moments import ColumnMoments
from regresso.linear.sgd.steps import Batch, Evaluation, Stepper
from regresso.linear.solution import Evidence, Solution
from regresso.objectives import Loss, Penalty
from regresso.optimize.stochastic import mini_batches, run_epoch
from regresso.runtime.threads import serial_blas

# On many rows, runs of neighbours are shuffled together: they share cache lines, in either memory order.
RUN, RUNS_FROM = 8, 100_000
# Until this many rows have been visited more epochs cost nothing that anyone notices, so they go on.
FREE_VISITS, FREE_EPOCHS = 100_000, 20
SLOWEST = 2.0**-14  # The share of the first rate at which halving has nothing more to find.
# The goal is tightened by these factors while epochs are free, and where unwhitened columns hide some excess.
FREE_TIGHTENING, UNWHITENED_TIGHTENING = 1e-8, 1e-3
# Epochs have stopped gaining once `patience` of them lower the objective by less than this share of the goal.
IDLE_SHARE = 0.1


@dataclass(frozen=True)
class Settings:
    """`tol` is a share of the objective. With None, all `max_epochs` are run.

    With `full_steps`, the first epochs take all rows as one batch, for as long as that gains quickly.
    """

    tol: float | None = 1e-4
    max_epochs: int = 1000
    patience: int = 5
    batch_size: int | None = None
    average: bool = True
    shuffle: bool = True
    report: Callable[[int, float], None] | None = None
    full_steps: bool = False


@dataclass(frozen=True)
class Progress:
    """What a later chunk needs to carry on: `x` is the latest iterate and `mean` the one to report."""

    moments: ColumnMoments
    x: np.ndarray
    mean: np.ndarray
    seen: int = 0
    curvature: float = 1.0
    rows: int = 0  # Those behind `moments`; `seen` counts a row again in every epoch.

    def solution(self, evidence: Evidence) -> Solution:
        coef = self.mean[1:] + 0.0
        intercept = (self.mean[0] - self.moments.shift @ coef) - self.moments.offset @ coef
        return Solution(coef[:, None], np.array([intercept]), evidence)


def _begin(data: Dataset, penalty: Penalty, intercept: bool, start: Solution | None) -> Progress:
    moments = ColumnMoments.of(data, intercept)
    coef = np.zeros(data.n_features) if start is None else start.coef[:, 0]
    if not penalty.smooth:
        coef = penalty.prox(coef, penalty.shared_steps(np.full(len(coef), 1e-300)))
    if start is None:
        y = data.targets[data.used_rows(), 0]
        level = np.median(y[:: len(y) // 4096 + 1].astype(np.float64))
    else:
        level = start.intercept[0] + (moments.shift + moments.offset) @ coef
    x = np.append(level * intercept, coef)
    return Progress(moments, x, x)


def _batches(
    stepper: Stepper, settings: Settings, rng: np.random.Generator, seen: int = 0
) -> list[np.ndarray]:
    data = stepper.data
    rows, n = np.arange(data.n_rows)[data.used_rows()], data.count
    if settings.shuffle and n < RUNS_FROM:
        rows = rng.permutation(rows)
    elif settings.shuffle:
        whole = rows[: n - n % RUN].reshape(-1, RUN)
        whole[:] = whole.take(rng.permutation(len(whole)), axis=0)
    # An epoch has about `count` batches. Whitened steps are nearly Newton's, so fewer and larger ones serve.
    count, least, most = (16, 8, max(1024, 8 * data.n_features)) if stepper.is_whitened else (64, 16, 256)
    size = min(max(n // count, least), most)
    if stepper.is_whitened:  # Late in a stream steps are short, and many add up to one.
        size = max(size, int(2 * seen**0.5))
    if data.design.is_sparse:  # A step touches every coefficient, so a batch should hold as many entries.
        size = max(size, min(n // 16, max(1024, int(16 * data.n_features / data.design.cells_per_row))))
    return mini_batches(rows, settings.batch_size or size)


def _mean_or_last(last: np.ndarray, mean: np.ndarray, stepper: Stepper, settings: Settings) -> np.ndarray:
    """The point to end an epoch on. An average would fill in the zeros that a penalty has found, so those stay."""
    if not settings.average:
        return last
    return mean if stepper.penalty.smooth or not stepper.loss.smooth else np.where(last == 0, 0.0, mean)


class _Run:
    """Epochs from the `best` point so far. One that gains nothing is undone."""

    def __init__(self, stepper: Stepper, x: np.ndarray, settings: Settings, rng: np.random.Generator) -> None:
        self._stepper, self._settings, self._rng = stepper, settings, rng
        self.seen = 0
        self.damping = 1.0
        self._streak = 0  # The epochs in a row that have gained.
        self._may_hold = True
        self._accept(stepper.evaluate(x))
        self._previous = x
        self._full_curvature = self.curvature
        self._excesses = [np.inf] * 2
        self._takes_full_steps = settings.full_steps and (stepper.is_whitened or stepper.can_hold_signs)

    def _accept(self, point: Evaluation) -> None:
        stepper = self._stepper
        self.best = point
        self.curvature = stepper.loss.typical_curvature(point.residuals[stepper.data.used_rows()])

    def epoch(self, anchored: bool) -> float:
        """Return about how far the objective is then above its least."""
        if not self._takes_full_steps:
            self._by_batches(anchored)
            self._stepper.rescale(self.curvature)
            return self._stepper.predicted_decrease(self.best)
        self._by_full_step()
        self._stepper.rescale(
            min(self.curvature, self._full_curvature) if self._full_curvature > 0 else self.curvature
        )
        self._stepper.hold_signs(self.best)
        # The estimate is rough, and another full step is cheap, so it errs on the high side.
        self._excesses.append(excess := 4 * self._stepper.predicted_decrease(self.best))
        self._takes_full_steps = excess < self._excesses[-3] / 2 and self._full_curvature > 0
        return excess

    def _by_full_step(self) -> None:
        stepper, before = self._stepper, self.best
        trial = stepper.evaluate(stepper.full_step(before, self._full_curvature))
        self._full_curvature = stepper.curvature_between(before, trial)
        self.seen += stepper.data.count
        if trial.objective < before.objective:
            self._accept(trial)

    def _by_batches(self, anchored: bool) -> None:
        stepper, settings, best = self._stepper, self._settings, self.best

        def step(x: np.ndarray, batch: Batch) -> np.ndarray:
            self.seen += len(batch.rows)
            return stepper.step(x, batch, self.damping / 2, best if anchored else None)

        stepper.rescale(self.curvature)
        held = stepper.hold_signs(best if self._may_hold else None)
        # Without whitening, momentum between epochs makes up for correlated columns.
        momentum = 0.0 if stepper.is_whitened or held else max(self._streak - 1, 0) / (self._streak + 2)
        origin = best.x + momentum * (best.x - self._previous)
        batches = _batches(stepper, settings, self._rng)
        ends = run_epoch(origin, stepper.read(batches), len(batches), step)
        trial = stepper.evaluate(_mean_or_last(*ends, stepper, settings))
        if trial.objective < best.objective:
            self._accept(trial)
            self._previous = best.x
            self._streak += 1
            self.damping = min(1.0, self.damping * 1.1)
            self._may_hold = True
        else:
            # A failure is blamed first on the momentum, then on the held signs, and only then on the rate.
            self.damping *= 1.0 if momentum else 0.7 if held else 0.5
            self._streak = 0
            self._may_hold = not held


def stochastic_fit(
    data: Dataset,
    loss: Loss,
    penalty: Penalty,
    intercept: bool,
    settings: Settings,
    rng: np.random.Generator,
    start: Solution | None = None,
    held_out: Dataset | None = None,
) -> tuple[Solution, Progress]:
    """Epochs until the objective is near its least, or the loss on `held_out` stops falling.

    The first is plain; later ones are anchored at the best point so far.
    """
    progress = _begin(data, penalty, intercept, start)
    stepper = Stepper(data, progress.moments, loss, penalty, intercept)
    validator = None if held_out is None else Stepper(held_out, progress.moments, loss, penalty, intercept)
    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        run = _Run(stepper, progress.x, settings, rng)
        history = [run.best.objective]
        least_held_out, chosen, chosen_at = np.inf, progress.x, 0
        for epoch in range(1, settings.max_epochs + 1):
            excess = run.epoch(anchored=epoch > 1 or start is not None)
            history.append(run.best.objective)
            if settings.report:
                settings.report(epoch, history[-1])
            reason = _reason_to_stop(history, excess, run.damping, stepper, settings)
            if validator is None:
                chosen = run.best.x
            elif (score := validator.evaluate(run.best.x).loss) < least_held_out:
                least_held_out, chosen, chosen_at = score, run.best.x, epoch
            elif epoch - chosen_at >= settings.patience:
                reason = "the validation loss stopped falling"
            if reason:
                break
    evidence = Evidence(
        "sgd", reason or "it ran all its epochs", gradient_norm=(excess / (history[0] or 1.0)) ** 0.5,
        iterations=epoch, converged=bool(reason) or settings.tol is None,
    )  # fmt: skip
    progress = Progress(progress.moments, chosen, chosen, run.seen, run.curvature, data.count)
    return progress.solution(evidence), progress


def _reason_to_stop(
    history: list[float], excess: float, damping: float, stepper: Stepper, settings: Settings
) -> str | None:
    """Why to stop, if it is time. `excess` is an estimate, which runs low unless columns are whitened."""
    if settings.tol is None:
        return None
    epochs = len(history) - 1
    goal = settings.tol * (abs(history[-1]) + 1e-12 * abs(history[0]))
    is_free = epochs < FREE_EPOCHS and epochs * stepper.data.count < FREE_VISITS
    if excess <= goal * (1.0 if stepper.is_whitened else UNWHITENED_TIGHTENING) * (
        FREE_TIGHTENING if is_free else 1.0
    ):
        return "the gradient is within the tolerance"
    is_idle = (
        epochs >= settings.patience and history[-1 - settings.patience] - history[-1] <= IDLE_SHARE * goal
    )
    if is_idle and not is_free and (excess <= goal or damping <= SLOWEST):
        return "the objective stopped falling"
    return None


def stochastic_update(
    data: Dataset,
    loss: Loss,
    penalty: Penalty,
    intercept: bool,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress | Solution | None,
) -> Progress:
    """One pass over a chunk of a stream. The scaling follows all the rows seen so far."""
    if not isinstance(progress, Progress):
        progress = _begin(data, penalty, intercept, progress)
    else:
        moments = progress.moments + ColumnMoments.of(data, intercept)
        drift = progress.moments.gap_to(moments)
        x, mean = (
            np.append(point[0] + drift @ point[1:], point[1:]) for point in (progress.x, progress.mean)
        )
        progress = replace(progress, moments=moments, x=x, mean=mean)
    stepper = Stepper(data, progress.moments, loss, penalty, intercept)
    x, mean, seen = progress.x, progress.mean, progress.seen
    # Rows count by their weight against all those seen, and not only against this chunk's.
    stepper.mean_weight = progress.moments.weight / (progress.rows + data.count)
    with serial_blas():
        share = 1.0 if not seen else data.count / (data.count + 20)
        curvature = progress.curvature ** (1 - share) * stepper.typical_curvature(x) ** share
        stepper.rescale(curvature)
        for batch in stepper.read(_batches(stepper, settings, rng, seen)):
            seen += len(batch.rows)
            # A batch of b rows counts for about b / seen of the answer; steps stay longer, to forget.
            rate = min(1.0, len(batch.rows) * (0.5 * seen**-0.5 + 2 / seen))
            x = stepper.step(x, batch, rate, None)
            mean = mean + (x - mean) * min(1.0, 4 * len(batch.rows) / seen)
    return Progress(
        progress.moments, x, mean if settings.average else x, seen, curvature, progress.rows + data.count
    )
