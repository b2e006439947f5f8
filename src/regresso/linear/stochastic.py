"""Stochastic gradient descent on `sum(w * loss(y - b - X @ coef)) / sum(w) + penalty(coef)`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regresso.linalg.dataset import Dataset
from regresso.linalg.threads import serial_blas
from regresso.linear.solution import Evidence, Solution
from regresso.linear.stochastic_steps import Batch, Spread, Stepper, Survey
from regresso.objectives import Loss, Penalty
from regresso.optimize.stochastic import mini_batches, run_epoch

# On many rows, runs of neighbours are shuffled together: they share cache lines, in either memory order.
RUN, RUNS_FROM = 8, 100_000
# Until this many rows have been visited more epochs cost nothing that anyone notices, so they go on.
FREE_VISITS, FREE_EPOCHS = 100_000, 20
SLOWEST = 2.0**-14  # The share of the first rate at which halving has nothing more to find.


@dataclass(frozen=True)
class Settings:
    """`schedule` maps the rows seen to a step per row, on standardised columns; None chooses the step.

    `tol` is a share of the objective. With None, all `max_epochs` are run.
    """

    tol: float | None = 1e-4
    max_epochs: int = 1000
    patience: int = 5
    batch_size: int | None = None
    schedule: Callable[[float], float] | None = None
    average: bool = True
    shuffle: bool = True
    report: Callable[[int, float], None] | None = None


@dataclass(frozen=True)
class Progress:
    """What a later chunk needs to carry on: `x` is the latest iterate and `mean` the one to report."""

    spread: Spread
    x: np.ndarray
    mean: np.ndarray
    seen: int = 0
    bend: float = 1.0
    rows: int = 0  # Those behind `spread`; `seen` counts a row again in every epoch.

    def solution(self, evidence: Evidence) -> Solution:
        coef = self.mean[1:] + 0.0
        intercept = (self.mean[0] - self.spread.shift @ coef) - self.spread.offset @ coef
        return Solution(coef[:, None], np.array([intercept]), evidence)


def _begin(data: Dataset, penalty: Penalty, intercept: bool, start: Solution | None) -> Progress:
    spread = Spread.of(data, intercept)
    coef = np.zeros(data.n_features) if start is None else start.coef[:, 0]
    if not penalty.smooth:
        coef = penalty.prox(coef, penalty.shared_steps(np.full(len(coef), 1e-300)))
    if start is None:
        y = data.targets[data.used_rows(), 0]
        level = np.median(y[:: len(y) // 4096 + 1].astype(np.float64))
    else:
        level = start.intercept[0] + (spread.shift + spread.offset) @ coef
    x = np.append(level * intercept, coef)
    return Progress(spread, x, x)


def _batches(stepper: Stepper, settings: Settings, rng: np.random.Generator) -> list[np.ndarray]:
    data = stepper.data
    rows, n = np.arange(data.n_rows)[data.used_rows()], data.count
    if settings.shuffle and n < RUNS_FROM:
        rows = rng.permutation(rows)
    elif settings.shuffle:
        whole = rows[: n - n % RUN].reshape(-1, RUN)
        whole[:] = whole.take(rng.permutation(len(whole)), axis=0)
    share, least, most = (16, 8, max(1024, 8 * data.n_features)) if stepper.is_whitened else (64, 16, 256)
    size = min(max(n // share, least), most)
    if data.design.is_sparse:  # A step touches every coefficient, so a batch should hold as many entries.
        size = max(size, min(n // 16, max(1024, int(16 * data.n_features / data.design.cells_per_row))))
    return mini_batches(rows, settings.batch_size or size)


def _mean_or_last(last: np.ndarray, mean: np.ndarray, stepper: Stepper, settings: Settings) -> np.ndarray:
    """An average would smear the zeros that a penalty has found."""
    if not settings.average:
        return last
    return mean if stepper.penalty.smooth or not stepper.loss.smooth else np.where(last == 0, 0.0, mean)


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

    The first is plain; later ones are anchored at the best point so far. One that gains nothing is undone.
    """
    progress = _begin(data, penalty, intercept, start)
    stepper = Stepper(data, progress.spread, loss, penalty, intercept)
    judge = None if held_out is None else Stepper(held_out, progress.spread, loss, penalty, intercept)
    used, seen, damping, streak, may_hold = data.used_rows(), 0, 1.0, 0, True

    def step(x: np.ndarray, batch: Batch, anchor: Survey | None) -> np.ndarray:
        nonlocal seen
        seen += len(batch.rows)
        rate = 0.5 if settings.schedule is None else settings.schedule(seen) * len(batch.rows)
        return stepper.step(x, batch, damping * rate, anchor)

    with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        best = stepper.survey(progress.x)
        stepper.rescale(bend := loss.typical_curvature(best.residuals[used]))
        history, previous, reason = [best.objective], best.x, None
        least_held_out, chosen, chosen_at = np.inf, best.x, 0
        for epoch in range(1, settings.max_epochs + 1):
            held = stepper.hold_signs(best if may_hold else None)
            # Without whitening, momentum between epochs makes up for correlated columns.
            lead = 0.0 if stepper.is_whitened or held else max(streak - 1, 0) / (streak + 2)
            anchor = None if epoch == 1 and start is None else best
            origin, batches = best.x + lead * (best.x - previous), _batches(stepper, settings, rng)
            ends = run_epoch(origin, stepper.read(batches), len(batches), partial(step, anchor=anchor))
            trial = stepper.survey(_mean_or_last(*ends, stepper, settings))
            if trial.objective < best.objective:
                previous, best, streak = best.x, trial, streak + 1
                stepper.rescale(bend := loss.typical_curvature(best.residuals[used]))
                damping, may_hold = min(1.0, damping * 1.1), True
            else:
                damping, streak, may_hold = damping if lead else damping * (0.7 if held else 0.5), 0, not held
            history.append(best.objective)
            if settings.report:
                settings.report(epoch, best.objective)
            reach = stepper.within_reach(best)
            reason = _verdict(history, reach, damping, stepper, settings)
            if judge is None:
                chosen = best.x
            elif (score := judge.survey(best.x).loss) < least_held_out:
                least_held_out, chosen, chosen_at = score, best.x, epoch
            elif epoch - chosen_at >= settings.patience:
                reason = "the validation loss stopped falling"
            if reason:
                break
    evidence = Evidence(
        "sgd", reason or "it ran all its epochs", gradient_norm=(reach / (history[0] or 1.0)) ** 0.5,
        iterations=epoch, converged=bool(reason) or settings.tol is None,
    )  # fmt: skip
    progress = Progress(progress.spread, chosen, chosen, seen, bend, data.count)
    return progress.solution(evidence), progress


def _verdict(
    history: list[float], reach: float, damping: float, stepper: Stepper, settings: Settings
) -> str | None:
    """Why to stop, if it is time. `reach` estimates the excess, but runs low unless columns are whitened."""
    if settings.tol is None:
        return None
    epochs, goal = len(history) - 1, settings.tol * (abs(history[-1]) + 1e-12 * abs(history[0]))
    is_free = epochs < FREE_EPOCHS and epochs * stepper.data.count < FREE_VISITS
    if reach <= goal * (1.0 if stepper.is_whitened else 1e-3) * (1e-8 if is_free else 1.0):
        return "the gradient is within the tolerance"
    is_idle = epochs >= settings.patience and history[-1 - settings.patience] - history[-1] <= goal / 10
    if is_idle and not is_free and (reach <= goal or damping <= SLOWEST):
        return "the objective stopped falling"
    return None


def stochastic_update(
    data: Dataset,
    loss: Loss,
    penalty: Penalty,
    intercept: bool,
    settings: Settings,
    rng: np.random.Generator,
    progress: Progress | None,
) -> Progress:
    """One pass over a chunk of a stream. The scaling follows all the rows seen so far."""
    if progress is None:
        progress = _begin(data, penalty, intercept, None)
    else:
        spread = progress.spread + Spread.of(data, intercept)
        drift = progress.spread.gap_to(spread)
        x, mean = (
            np.append(point[0] + drift @ point[1:], point[1:]) for point in (progress.x, progress.mean)
        )
        progress = replace(progress, spread=spread, x=x, mean=mean)
    stepper = Stepper(data, progress.spread, loss, penalty, intercept)
    x, mean, seen = progress.x, progress.mean, progress.seen
    # Rows count by their weight against all those seen, and not only against this chunk's.
    stepper.mean_weight = progress.spread.weight / (progress.rows + data.count)
    with serial_blas():
        residuals = stepper.survey(x).residuals[data.used_rows()]
        share = 1.0 if not seen else data.count / (data.count + 20)
        bend = progress.bend ** (1 - share) * loss.typical_curvature(residuals) ** share
        stepper.rescale(bend)
        for batch in stepper.read(_batches(stepper, settings, rng)):
            seen += len(batch.rows)
            if settings.schedule is None:
                # A batch of b rows counts for about b / seen of the answer; steps stay longer, to forget.
                rate = min(1.0, len(batch.rows) * (0.5 * seen**-0.5 + 2 / seen))
            else:
                rate = len(batch.rows) * settings.schedule(seen)
            x = stepper.step(x, batch, rate, None)
            mean = mean + (x - mean) * min(1.0, 4 * len(batch.rows) / seen)
    return Progress(
        progress.spread, x, mean if settings.average else x, seen, bend, progress.rows + data.count
    )
