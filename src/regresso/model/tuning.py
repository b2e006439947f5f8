"""Choosing a linear model's polynomial degrees and penalty by cross-validation."""

from dataclasses import dataclass, field

import numpy as np

from regresso.bases.polynomial import count_monomials
from regresso.linalg.dataset import Dataset
from regresso.linear.direct import least_squares
from regresso.linear.ridge_path import RidgePath
from regresso.linear.ridge_search import fold_paths, grow_grid
from regresso.linear.solution import Solution
from regresso.model.formula_terms import Builder, is_open
from regresso.model.options import Options
from regresso.model.rows import Rows
from regresso.terms.formula import Piece
from regresso.validation.curves import Curve, choose, fold_errors, pooled
from regresso.validation.folds import Folds
from regresso.validation.scores import root_mean_square

HIGHEST_DEGREE = 15
MOST_MONOMIALS = 500


@dataclass
class Tuned:
    degrees: dict[Piece, int] = field(default_factory=dict)
    penalty: float | None = None
    curves: list[Curve] = field(default_factory=list)


def _folds(rows: Rows, options: Options) -> Folds | None:
    if not rows.can_fold():
        return None
    count = min(rows.count, 1000) if options.folds == "loo" else int(options.folds or 10)
    return rows.folds(count)


def _highest(piece: Piece, rows: Rows) -> int:
    distinct = max(len(rows.distribution(argument).values) for argument in piece.arguments)
    room = min(MOST_MONOMIALS, 0.9 * rows.count - 1)
    fitting = (
        d
        for d in range(1, min(HIGHEST_DEGREE + 1, distinct))
        if count_monomials(len(piece.arguments), d) <= room
    )
    return max(fitting, default=1)


def tune_degrees(builder: Builder, target: np.ndarray, options: Options) -> Tuned:
    """Every degree is a subset of the highest one's columns, so one pass over the rows serves all settings."""
    rows = builder.rows
    highest = {piece: _highest(piece, rows) for piece in builder.formula.pieces if is_open(piece)}
    if not highest or (folds := _folds(rows, options)) is None:
        return Tuned(dict.fromkeys(highest, 1), options.penalty)
    terms = builder.terms(highest)
    design = rows.design([term for _, term in terms])
    needs = {piece: np.zeros(design.shape[1], dtype=int) for piece in highest}
    for (product, term), at in zip(terms, design.columns):
        places = np.unravel_index(np.arange(term.size), [factor.basis.size for factor in term.factors])
        for factor, place in zip(term.factors, places):
            for piece in set(product) & set(highest):
                if factor.arguments == piece.arguments and hasattr(factor.basis, "monomials"):
                    needs[piece][at] = np.array([sum(powers.values()) for powers in factor.basis.monomials])[
                        place
                    ]
    splits = folds.moments(Dataset(design, target, rows.weights)).splits()
    open_penalty = options.model == "ridge" and options.penalty is None
    alphas = (
        rows.count * np.logspace(1, -11, 37)
        if open_penalty
        else np.array([options.penalty or 0.0]) * (options.model == "ridge")
    )
    ties = 1e-7 * root_mean_square(target - target.mean())
    tuned = Tuned(dict.fromkeys(highest, 1), options.penalty)
    for piece in list(highest) * (2 if len(highest) > 1 else 1):
        degrees, errors = np.arange(1, highest[piece] + 1), []
        for degree in degrees:
            allowed = np.all([needs[p] <= d for p, d in (tuned.degrees | {piece: degree}).items()], axis=0)
            errors.append(fold_errors(splits, allowed.nonzero()[0], alphas, builder.formula.intercept))
        along = np.array([by_penalty[:, by_penalty[1].argmin()] for by_penalty in errors]).T
        best = choose(along[1], along[2], options.one_se, ties)
        tuned.degrees[piece] = int(degrees[best])
        tuned.curves = [curve for curve in tuned.curves if curve.over != f"degree of {piece}"]
        tuned.curves.append(Curve.of(f"degree of {piece}", degrees, along, best))
    if open_penalty:
        chosen = choose(errors[best][1], errors[best][2], options.one_se)
        tuned.penalty = float(alphas[chosen])
        tuned.curves.append(Curve.of("penalty", alphas, errors[best], chosen))
    return tuned


def tuned_ridge(path: RidgePath, rows: Rows, options: Options) -> tuple[Solution, Curve]:
    """By exact leave-one-out where rows are independent, and otherwise by the rows' folds."""
    data, intercept, weight = path.data, path.centred, float(path.data.count)
    by_rows = (
        rows.groups is None and rows.times is None and not options.one_se and options.folds in (None, "loo")
    )
    splits = [] if by_rows else list(_folds(rows, options) or [])
    paths = fold_paths(data, splits, intercept) if splits else []

    def errors(alphas: np.ndarray) -> np.ndarray:
        if not splits:
            return np.column_stack(
                [np.sqrt(np.nan_to_num(path.leave_one_out(alphas)[:, 0]) / weight), 0 * alphas]
            )
        squares = [
            p.squares_on(data.restricted(test), p.coefficients(alphas))[:, 0]
            for p, (_, test) in zip(paths, splits)
        ]
        return np.column_stack(
            pooled(np.array(squares), np.array([rows.shares()[test].sum() * weight for _, test in splits]))
        )

    alphas = grow_grid(lambda grid: errors(grid)[:, :1], path.squares)[0][::-1]
    rmse, stderr = errors(alphas).T
    best = choose(rmse, stderr, options.one_se)
    trained = np.sqrt(path.squared_errors(alphas)[:, 0] / weight)
    return path.solve(alphas[best]), Curve.of(
        "penalty", alphas, np.array([trained, rmse, stderr, _norms(path, alphas)]), best
    )


def _norms(path: RidgePath, alphas: np.ndarray) -> np.ndarray:
    return np.linalg.norm(path.coefficients(alphas)[:, :, 0], axis=0)


def tuned_lasso(
    data: Dataset, rows: Rows, options: Options, intercept: bool
) -> tuple[Solution, Curve | None]:
    from regresso.linear.lasso import elastic_net
    from regresso.linear.lasso_search import cross_validated_lasso

    if (folds := _folds(rows, options)) is None:
        return least_squares(data, 1e12, intercept=intercept), None
    # With many columns the path's far end is slow and seldom wanted, so go there only if the error still falls.
    for eps in (
        (1e-4,)
        if data.count > 20 * data.n_features
        else (3e-2, 1e-3, 1e-5)[: 2 + (data.count > data.n_features)]
    ):
        search = cross_validated_lasso(
            data, list(folds) if folds.forward else folds.labels, eps=eps, intercept=intercept
        )
        if search.best[1] < len(search.curve()[0]) - 3:
            break
    alphas, mean, spread = search.curve()
    coef, sample = search.path.coefficients(), rows.positions(20_000)
    left = data.targets[sample] - data.design.block(sample) @ coef - search.path.intercepts
    trained = np.average(left**2, axis=0, weights=rows.shares()[sample])
    errors = np.array(
        [trained**0.5, mean**0.5, spread / (2 * mean**0.5 + 1e-300), np.linalg.norm(coef, axis=0)]
    )
    best = choose(errors[1], errors[2], options.one_se)
    solution = (
        search.solution
        if alphas[best] == search.alpha
        else elastic_net(data, alphas[best], intercept=intercept)
    )
    return solution, Curve.of("penalty", alphas, errors, best)
