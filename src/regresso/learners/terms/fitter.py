"""The one way to fit terms. It picks the solver; whichever that is, the result is a `TermFit`."""

from dataclasses import dataclass
from functools import partial

from regresso import notes
from regresso.data.folding import can_fold, fold_moments, folds_of
from regresso.data.training import Training
from regresso.learners.terms import shrinkage
from regresso.learners.terms.family.fisher import fit_from_sample
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.smooth import MOST_UPDATES, fit_smooth
from regresso.linalg.dataset import Dataset
from regresso.linear.unpenalised import fit_unpenalised
from regresso.validation.crossing import CrossedErrors
from regresso.validation.folds import Folds

TUNING_FOLDS = 10
# From so many rows, the folds that tune a penalty also give its held-out error, which is then under 1% too kind.
LEAST_CROSSED_ROWS = 100
# Leave-one-out holds every row's moments, so past this many rows it uses this many folds.
MOST_TUNING_FOLDS = 1000
# In a stream every fold's moments are held at once, three times over. So there are fewer folds, down to the
# second figure, where all of them would take more than so many cells.
FOLD_CELLS, LEAST_TUNING_FOLDS = 10_000_000, 3


@dataclass(frozen=True)
class Shrinkage:
    """One penalty on all columns, of the `kind` "ridge" or "lasso". A `penalty` of None is tuned on `folds`."""

    kind: str
    penalty: float | None
    folds: int | str | None
    one_se: bool


def tuning_folds(training: Training, asked: int | str | None, columns: int) -> Folds:
    """`asked` is the user's `folds`."""
    count = asked if isinstance(asked, int) else MOST_TUNING_FOLDS if asked == "loo" else TUNING_FOLDS
    if asked == "loo":
        count = min(count, training.sample.count)
    if training.is_streamed:
        count = min(count, max(LEAST_TUNING_FOLDS, FOLD_CELLS // (columns + 1) ** 2))
    return folds_of(training.sample, count, training.seed)


def fit_terms(problem: Problem, shrink: Shrinkage | None = None, updates: int = MOST_UPDATES) -> TermFit:
    """Terms with priors get up to so many `updates` of their smoothness."""
    if any(term.prior for term in problem.terms):
        return (updates and fit_from_sample(problem)) or fit_smooth(problem, updates)
    return _fit_shrunk(problem, shrink) if shrink and problem.terms else _fit_unpenalised(problem)


def _fit_unpenalised(problem: Problem) -> TermFit:
    data = problem.data
    solution, objective = fit_unpenalised(problem.objective, data, problem.sample, problem.intercept)
    rank = data.n_features if solution.evidence.rank is None else solution.evidence.rank
    # A stream keeps the moments that its factor came from, so they spare a pass for the residuals' sums.
    moments = data.moments() if problem.training.is_streamed and not problem.aim.family else None
    return TermFit(problem, solution, objective, rank + problem.intercept, moments)


def _fit_shrunk(problem: Problem, shrink: Shrinkage) -> TermFit:
    training = problem.training
    folds = partial(tuning_folds, training, shrink.folds, problem.sample.n_features)

    def few_rows() -> Dataset:
        few = training.subsample(shrinkage.TRAINING_ERROR_ROWS)
        return problem.aim(few.designs.design(problem.dense_terms), few.sample)

    tuning = shrinkage.Tuning(
        folds if can_fold(training.sample) else None,
        lambda: fold_moments(training, problem.sample, problem.dataset_of, folds()),
        few_rows,
        training.sample.are_independent,
        shrink.folds,
        shrink.one_se,
        training.sample.are_independent
        and not (training.is_streamed or shrink.folds or shrink.one_se)
        and training.count >= LEAST_CROSSED_ROWS,
    )
    objective = problem.objective
    if family := problem.aim.family:
        from regresso.learners.terms.family.shrinkage import shrunk_family

        found, objective = shrunk_family(
            problem, family, shrink.kind, shrink.penalty, tuning.folds, shrink.one_se
        )
    else:
        found = shrinkage.SOLVERS[shrink.kind](problem.data, shrink.penalty, problem.intercept, tuning)
    return ShrunkFit(
        problem,
        found.solution,
        objective,
        found.freedom + problem.intercept,
        found.moments,
        [found.curve] if found.curve else [],
        [notes.chosen_penalty(shrink.kind, found.penalty)],
        crossed=found.crossed,
    )


@dataclass
class ShrunkFit(TermFit):
    """Ridge and the lasso trade bias for variance by an amount that is unknown, so they have no covariance."""

    crossed: CrossedErrors | None = None

    is_penalised = True
    unit_covariance = None
