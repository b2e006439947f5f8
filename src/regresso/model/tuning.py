"""Choosing a linear model's polynomial degrees and penalty by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from regresso.bases.polynomial import count_monomials
from regresso.linalg.data import Data
from regresso.linear.direct import least_squares
from regresso.linear.ridge_path import RidgePath
from regresso.linear.ridge_search import fold_paths, grow_grid
from regresso.linear.solution import Solution
from regresso.model.formula_terms import Builder, is_open
from regresso.model.options import Options
from regresso.model.rows import Response, Rows
from regresso.terms.formula import Piece
from regresso.terms.term import Term
from regresso.validation.curves import Curve, choose, fold_errors, pooled
from regresso.validation.folds import Folds
from regresso.validation.scores import root_mean_square

HIGHEST_DEGREE = 15
MOST_MONOMIALS = 500
FOLD_CELLS = 10_000_000


@dataclass
class Tuned:
    degrees: dict[Piece, int] = field(default_factory=dict)
    penalty: float | None = None
    curves: list[Curve] = field(default_factory=list)


def _folds(rows: Rows, options: Options, columns: int) -> Folds:
    count = min(rows.count, 1000) if options.folds == "loo" else int(options.folds or 10)
    if rows.whole:  # Every fold's moments are held at once, three times over.
        count = min(count, max(3, FOLD_CELLS // (columns + 1) ** 2))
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


def tune_degrees(builder: Builder, response: Response, options: Options) -> Tuned:
    """Every degree is a subset of the highest one's columns, so one pass over the rows serves all settings."""
    rows = builder.rows
    highest = {piece: _highest(piece, rows) for piece in builder.formula.pieces if is_open(piece)}
    if not highest or not rows.can_fold():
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
    folds, target = _folds(rows, options, design.shape[1]), response(rows)[0]
    splits = rows.fold_moments([term for _, term in terms], response, folds).splits()
    open_penalty = options.model == "ridge" and options.penalty is None
    alphas = (
        rows.whole_count * np.logspace(1, -11, 37)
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


@dataclass
class Tuning:
    """Choosing the penalty on these terms."""

    rows: Rows
    terms: list[Term]
    response: Response
    options: Options
    intercept: bool

    def _folds(self) -> Folds:
        return _folds(self.rows, self.options, sum(term.size for term in self.terms))

    def _ridge_errors(self, path: RidgePath) -> Callable[[np.ndarray], np.ndarray]:
        """From penalties to a row for each: the RMSE and its standard error."""
        rows, options, data = self.rows, self.options, path.data
        independent = rows.groups is None and rows.times is None
        if not rows.can_fold() or (independent and not options.one_se and options.folds in (None, "loo")):
            # With very many rows the two agree, and GCV needs no further pass.
            squares = path.generalised_cross_validation if rows.whole else path.leave_one_out
            return lambda alphas: np.column_stack(
                [np.sqrt(np.nan_to_num(squares(alphas)[:, 0]) / data.count), 0 * alphas]
            )
        if rows.whole:
            moments = rows.fold_moments(self.terms, self.response, self._folds()).splits()
            return lambda alphas: (
                fold_errors(moments, np.arange(data.n_features), alphas, self.intercept)[1:3].T
            )
        splits = list(self._folds())
        paths, tests = fold_paths(data, splits, self.intercept), [data.restricted(test) for _, test in splits]

        def by_folds(alphas: np.ndarray) -> np.ndarray:
            squares = [
                own.squares_on(test, own.coefficients(alphas))[:, 0] for own, test in zip(paths, tests)
            ]
            return np.column_stack(pooled(np.array(squares), np.array([test.weight for test in tests])))

        return by_folds

    def ridge(self, path: RidgePath) -> tuple[Solution, Curve]:
        """By exact leave-one-out where rows are independent, and otherwise by the rows' folds."""
        errors, stderrs = self._ridge_errors(path), dict[float, float]()

        def losses(grid: np.ndarray) -> np.ndarray:
            found = errors(grid)
            stderrs.update(zip(grid.tolist(), found[:, 1]))
            return found[:, :1]

        alphas, found = (values[::-1] for values in grow_grid(losses, path.squares))
        rmse, stderr = found[:, 0], np.array([stderrs[alpha] for alpha in alphas.tolist()])
        best = choose(
            rmse, stderr, self.options.one_se, floor=1e-10 * rmse.min()
        )  # Rounding must not decide.
        trained = np.sqrt(path.squared_errors(alphas)[:, 0] / path.data.count)
        norms = np.linalg.norm(path.coefficients(alphas)[:, :, 0], axis=0)
        return path.solve(alphas[best]), Curve.of(
            "penalty", alphas, np.array([trained, rmse, stderr, norms]), best
        )

    def lasso(self, data: Data) -> tuple[Solution, Curve | None]:
        from regresso.linear.lasso import elastic_net
        from regresso.linear.lasso_search import cross_validated_lasso

        rows, intercept = self.rows, self.intercept
        if not rows.can_fold():
            return least_squares(data, 1e12, intercept=intercept), None
        folds = self._folds()
        given = (
            rows.fold_moments(self.terms, self.response, folds)
            if rows.whole
            else list(folds)
            if folds.forward
            else folds.labels
        )
        # With many columns the path's far end is slow and seldom wanted, so go there only if the error still falls.
        for eps in (
            (1e-4,)
            if data.count > 20 * data.n_features
            else (3e-2, 1e-3, 1e-5)[: 2 + (data.count > data.n_features)]
        ):
            search = cross_validated_lasso(data, given, eps=eps, intercept=intercept)
            if search.best[1] < len(search.curve()[0]) - 3:
                break
        alphas, mean, spread = search.curve()
        coef, sample = search.path.coefficients(), rows.sample(20_000)
        own = sample.dataset(self.terms, self.response)
        trained = sample.shares() @ np.square(own.targets - own.design.matvec(coef) - search.path.intercepts)
        errors = np.array(
            [trained**0.5, mean**0.5, spread / (2 * mean**0.5 + 1e-300), np.linalg.norm(coef, axis=0)]
        )
        best = choose(errors[1], errors[2], self.options.one_se)
        is_found = alphas[best] == search.alpha
        solution = search.solution if is_found else elastic_net(data, alphas[best], intercept=intercept)
        return solution, Curve.of("penalty", alphas, errors, best)
