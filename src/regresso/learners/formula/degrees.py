"""Choosing the degrees of a formula's polynomials by cross-validation, in the objective's own measure."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from msgspec import structs

from regresso.bases.polynomial import count_monomials
from regresso.data.folding import can_fold, fold_moments
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.learners.formula.builder import Builder
from regresso.learners.options import Options
from regresso.learners.terms.fitter import tuning_folds
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Problem
from regresso.linalg.dataset import Dataset
from regresso.linear.ridge.moments import fold_errors
from regresso.linear.unpenalised import fit_unpenalised
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.predictors.transform import TargetTransform
from regresso.terms.formula import Piece, Product
from regresso.terms.term import Term
from regresso.validation.curves import Curve, CurveErrors, choose, pooled
from regresso.validation.folds import Folds
from regresso.validation.scores import root_mean_square

# Higher degrees are seldom better than a spline, and each one costs time.
HIGHEST_DEGREE = 15
MOST_MONOMIALS = 500
# A polynomial leaves this share of the rows unspent, which are those of a held-out fold.
SPARE_ROWS = 0.1
# Errors that differ by less than this share of the target's spread are ties, and the lower degree wins.
TIES = 1e-7
# Ridge's penalties, over the number of rows. Powers are so collinear that a tiny one can be the best.
PENALTIES = np.logspace(1, -11, 37)
# A robust loss needs a fit for each degree and fold. So it uses at most so many rows and, unless more are asked
# for, folds; and it stops once so many degrees in turn have done no better.
REFITTED_ROWS, REFITTED_FOLDS, PATIENCE = 20_000, 5, 5

# From masks of the columns at each degree, lowest first: the curve over those that were tried, and any over ridge's
# penalty at the chosen degree.
DegreeSearch = Callable[[Iterable[np.ndarray]], list[Curve]]


@dataclass
class Tuned:
    degrees: dict[Piece, int]
    penalty: float | None
    curves: list[Curve] = field(default_factory=list)


def _highest(piece: Piece, training: Training) -> int:
    distinct = max(len(training.distribution(argument).values) for argument in piece.arguments)
    room = min(MOST_MONOMIALS, (1 - SPARE_ROWS) * training.sample.count - 1)
    degrees = range(1, min(HIGHEST_DEGREE + 1, distinct))
    return max((d for d in degrees if count_monomials(len(piece.arguments), d) <= room), default=1)


def _column_degrees(piece: Piece, terms: list[tuple[Product, Term]]) -> np.ndarray:
    """For each column of the design, the degree of `piece` that it needs."""
    found = []
    for product, term in terms:
        degrees = np.zeros(term.size, dtype=int)
        places = np.unravel_index(np.arange(term.size), [factor.basis.size for factor in term.factors])
        for factor, place in zip(term.factors, places):
            if piece in product and factor.arguments == piece.arguments:
                degrees = np.maximum(degrees, factor.basis.degrees[place])
        found.append(degrees)
    return np.concatenate(found)


def _charges(columns: np.ndarray, rows: int) -> np.ndarray:
    """Factors on the held-out error that charge each column what Schwarz's (1978) criterion does.

    Cross-validation alone charges as Akaike's does, so a high degree often wins by luck. It then swings wildly
    just outside the rows, where no fold can show it.
    """
    return np.exp(columns * max(np.log(rows) - 2, 0) / (2 * rows))


def _by_moments(problem: Problem, options: Options, penalties: np.ndarray) -> DegreeSearch:
    """Under the squared loss, one pass over the rows serves every degree, fold and penalty."""
    folds = tuning_folds(problem.training, options.tuning_folds, problem.sample.n_features)
    splits = fold_moments(problem.training, problem.sample, problem.dataset_of, folds).splits()
    target = problem.sample.targets[:, 0]
    ties = TIES * root_mean_square(target - target.mean())

    def search(masks: Iterable[np.ndarray]) -> list[Curve]:
        masks = list(masks)
        errors = [fold_errors(splits, mask.nonzero()[0], penalties, problem.intercept) for mask in masks]
        along = np.array([by_penalty[:, by_penalty[1].argmin()] for by_penalty in errors]).T
        # Under ridge a column costs less than a whole degree of freedom, and the penalty already tames it.
        charges = 1.0 if penalties.any() else _charges(np.sum(masks, axis=1), problem.training.count)
        best = choose(along[1] * charges, along[2] * charges, options.one_se, ties)
        curves = [Curve.of("degree", np.arange(1, len(errors) + 1), along, best)]
        if len(penalties) > 1:
            chosen = choose(errors[best][1], errors[best][2], options.one_se)
            curves.append(Curve.of("penalty", penalties, errors[best], chosen))
        return curves

    return search


@dataclass(frozen=True)
class _Refits:
    """One degree's fits to every fold: their `errors` as `Curve.of` takes them, and each held-out row's loss."""

    errors: list[float]
    train_loss: float
    losses: np.ndarray


def _refit(objective: Objective, data: Dataset, folds: Folds, intercept: bool) -> _Refits:
    X, y = data.design.block(slice(0, data.n_rows)), data.targets[:, 0]
    weights = data.weighted(np.ones(data.n_rows))
    held, squares, norms, train_losses = [], [], [], []
    for train, test in folds:
        own = Dataset(
            X[train],
            y[train],
            None if data.weights is None else weights[train],
            offset=None if data.offset is None else data.offset[train],
        )
        solution, _ = fit_unpenalised(objective, own, own, intercept)
        fitted = X @ solution.coef[:, 0] + solution.intercept[0]
        if isinstance(objective, Family):
            fitted = objective.on(data).mean(fitted)
        held.append(fitted[test])
        squares.append([weights[rows] @ np.square(y[rows] - fitted[rows]) for rows in (train, test)])
        norms.append(np.linalg.norm(solution.coef))
        train_losses.append(objective.mean_loss(y[train], fitted[train], own.weights))
    sizes = np.array([[weights[rows].sum() for rows in split] for split in folds]).T
    train_squares, test_squares = np.array(squares).T
    errors = [pooled(train_squares, sizes[0])[0], *pooled(test_squares, sizes[1]), np.mean(norms)]
    tested, predictions = np.concatenate([test for _, test in folds]), np.concatenate(held)
    measure = objective.as_measure(np.asarray) if isinstance(objective, Family) else objective
    scaled = measure.scaled_to(y[tested] - predictions, weights[tested])
    shares = weights[tested] / weights[tested].sum()
    return _Refits(
        np.array(errors).tolist(),
        float(objective.error(float(np.mean(train_losses)))),
        shares * scaled.error(scaled.loss(y[tested], predictions)),
    )


def _by_refitting(problem: Problem, options: Options) -> DegreeSearch:
    problem = replace(problem, training=problem.training.subsample(REFITTED_ROWS))
    data, objective = problem.sample, problem.objective
    folds = tuning_folds(problem.training, options.tuning_folds or REFITTED_FOLDS, data.n_features)
    X, y = data.design.block(slice(0, data.n_rows)), data.targets[:, 0]
    ties = TIES * float(np.median(np.abs(y - np.median(y))))

    def search(masks: Iterable[np.ndarray]) -> list[Curve]:
        found: list[_Refits] = []
        for mask in masks:
            found.append(_refit(objective, data.with_design(X[:, mask]), folds, problem.intercept))
            # An outlier's loss is nearly the same at every degree. Comparing row by row takes it out.
            losses = np.array([own.losses for own in found])
            excess = losses - losses.min(axis=0)
            stderr = excess.std(axis=1) * excess.shape[1] ** 0.5
            if len(found) > choose(excess.sum(axis=1), stderr, False, ties) + PATIENCE:
                break
        best = choose(excess.sum(axis=1), stderr, options.one_se, ties)
        loss = CurveErrors(
            objective.measure, np.array([own.train_loss for own in found]), losses.sum(axis=1), stderr
        )
        errors = np.array([own.errors for own in found]).T
        return [Curve.of("degree", np.arange(1, len(found) + 1), errors, best, loss=loss)]

    return search


def tune_degrees(builder: Builder, transform: TargetTransform, options: Options, is_ridge: bool) -> Tuned:
    """Every degree's columns are among those of the highest, so one design serves them all."""
    training, formula = builder.training, builder.formula
    highest = {piece: _highest(piece, training) for piece in formula.open_polynomials}
    tuned = Tuned(dict.fromkeys(highest, 1), options.penalty)
    if not highest or not can_fold(training.sample):
        return tuned
    terms = builder.terms(highest)
    needs = {piece: _column_degrees(piece, terms) for piece in highest}
    problem = Problem(
        training,
        [ModelTerm(term) for _, term in terms],
        options.objective,
        transform,
        formula.intercept,
        offset=formula.offset,
    )
    if options.objective.is_quadratic:
        is_open = is_ridge and options.penalty is None
        penalties = training.count * PENALTIES if is_open else np.array([(options.penalty or 0.0) * is_ridge])
        search = _by_moments(problem, options, penalties)
    elif is_ridge:
        raise RegressoError(
            "Under a family, ridge cannot choose a degree as well. Give one, as in `poly(x, degree=3)`."
        )
    else:
        search = _by_refitting(problem, options)

    curves: dict[Piece, Curve] = {}
    # Several polynomials are tuned one at a time, twice over.
    for piece in list(highest) * min(len(highest), 2):
        others = [needs[other] <= degree for other, degree in tuned.degrees.items() if other != piece]
        masks = (np.all([needs[piece] <= degree, *others], axis=0) for degree in range(1, highest[piece] + 1))
        curve, *of_penalty = search(masks)
        curves[piece] = structs.replace(curve, term=str(piece))
        tuned.degrees[piece] = int(curve.chosen or 1)
    tuned.curves = [*curves.values(), *of_penalty]
    tuned.penalty = of_penalty[0].chosen if of_penalty else options.penalty
    return tuned
