"""Choosing a linear model's polynomial degrees by cross-validation."""

from dataclasses import dataclass, field

import numpy as np

from regresso.bases.polynomial import count_monomials
from regresso.data.rows import Response, Rows
from regresso.learners.formula.builder import Builder, is_open
from regresso.learners.options import Options
from regresso.linear.ridge.moments import fold_errors
from regresso.terms.formula import Piece
from regresso.validation.curves import Curve, choose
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


def tuning_folds(rows: Rows, options: Options, columns: int) -> Folds:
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
    folds, target = tuning_folds(rows, options, design.shape[1]), response(rows)[0]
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
