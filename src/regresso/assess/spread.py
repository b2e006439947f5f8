"""A small additive model of the size of held-out errors, which makes an interval's width follow the row."""

import numpy as np

from regresso.bases import Levels
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column
from regresso.terms.term import Term

# The width may follow this many of the most important columns, and up to so many others that clearly matter.
LEADING_COLUMNS, OTHER_COLUMNS = 8, 3
# The others are screened on this many rows, at about one false alarm in this many tables.
SCREENED_ROWS, FALSE_ALARM_TABLES = 5000, 100
# The model needs no more rows, functions in a curve, or levels in a column than these.
MOST_ROWS, FUNCTIONS, MOST_LEVELS = 30_000, 10, 100
# Each held-out row of a level is predicted from the level's other rows, so their errors are alike in size even where
# all noise is equal: two rows have the same error. From this many rows on, that likeness is about 1%.
LEAST_LEVEL_ROWS = 10
# Levels with fewer rows share this code, which is less than any label's.
RARE = -1.0
# It is used if its log Bayes factor passes this, plus the log of the number of terms that had a chance.
LEAST_EVIDENCE = 2
# A term with fewer degrees of freedom than this is not worth storing.
LEAST_FREEDOM = 0.5
# The fitted size is kept above this quantile of itself and this share of the mean, so that no interval vanishes.
FLOOR_QUANTILE, FLOOR_SHARE = 0.01, 0.15


def spread_inputs(inputs: dict[str, np.ndarray], errors: np.ndarray) -> dict[str, np.ndarray]:
    """The leading columns, and any other whose thirds clearly differ in the size of their errors."""
    step = len(errors) // SCREENED_ROWS + 1
    sizes = np.sqrt(np.abs(errors[::step]))
    if len(inputs) <= LEADING_COLUMNS or len(sizes) < 3:
        return {name: inputs[name] for name in list(inputs)[:LEADING_COLUMNS]}
    sizes = (sizes - sizes.mean()) / (sizes.std() or 1.0)
    counts = np.bincount(thirds := np.arange(len(sizes)) * 3 // len(sizes))

    def chi_squared(name: str) -> float:
        sums = np.bincount(thirds, sizes[np.argpartition(inputs[name][::step], counts.cumsum()[:2])])
        return float(np.square(sums) @ (1 / counts))

    leading, others = list(inputs)[:LEADING_COLUMNS], sorted(list(inputs)[LEADING_COLUMNS:], key=chi_squared)
    telling = [
        name
        for name in others[-OTHER_COLUMNS:]
        if chi_squared(name) > 2 * np.log(FALSE_ALARM_TABLES * len(others))
    ]
    return {name: inputs[name] for name in leading + telling}


def _pooled(codes: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
    return np.where(counts[places] < LEAST_LEVEL_ROWS, RARE, codes)


def _effect(term: Term, coef: np.ndarray, number: int) -> Effect:
    """The term does not know the rare levels by their own codes, so theirs is the value for an unseen level."""
    basis = term.factors[0].basis
    has_rare = isinstance(basis, Levels) and basis.values[0] == RARE
    return Effect(term, coef, float(coef[0]) if has_rare else 0.0, term_id=number)


def spread_model(
    inputs: dict[str, np.ndarray], kinds: dict[str, str], errors: np.ndarray, units: np.ndarray
) -> tuple[Additive | None, float]:
    """A model of `sqrt(|error|)`, which is near normal where the error itself has long tails, and its floor.

    It learns from one error for each of the independent `units`.
    """
    from regresso.learners.auto.variables import Variable
    from regresso.learners.terms.model_term import ModelTerm, smoothness_prior
    from regresso.learners.terms.problem import Problem
    from regresso.learners.terms.smooth import fit_smooth

    once = np.unique(units, return_index=True)[1]
    sizes = np.sqrt(np.abs(errors[once]))
    rows = Training(Rows({name: x[once] for name, x in inputs.items()}, sizes)).subsample(MOST_ROWS).sample
    pooled = {name: _pooled(x) if kinds.get(name) == "text" else x for name, x in rows.inputs.items()}
    training = Training(Rows(pooled, rows.target))
    terms = []
    for name in inputs:
        variable = Variable(column(name), "levels" if kinds.get(name) == "text" else "curve")
        distinct = variable.distinct(training)
        if distinct > 1 and (variable.kind == "curve" or distinct <= MOST_LEVELS):
            term = Term(name, (variable.factor(training, FUNCTIONS, 1),))
            terms.append(ModelTerm(term, smoothness_prior(term, training)))
    if not terms or not np.ptp(training.sample.target):
        return None, 0.0
    fit = fit_smooth(Problem(training, terms), 6)
    if fit.posterior.explained_evidence() < LEAST_EVIDENCE + np.log(len(terms)):
        return None, 0.0
    kept = [term for term in terms if fit.freedom_of[term] > LEAST_FREEDOM]
    effects = tuple(_effect(term.term, fit.coef_of(term), at) for at, term in enumerate(kept))
    floor = max(np.quantile(fit.fitted, FLOOR_QUANTILE), FLOOR_SHARE * sizes.mean())
    return Additive(fit.intercept, effects, TargetTransform()), float(floor)
