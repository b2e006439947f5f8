"""Testing a model against a larger one that holds it."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.errors import RegressoError, listing
from regresso.inference.hypotheses import figures_of, root_of
from regresso.inference.wald import NORMAL_DOF, Test, upper_tail, wald
from regresso.model.results.testing import analysis_of
from regresso.modelfile.record import ModelRecord
from regresso.terms.term import Term

WHAT = "Comparisons"
# Nesting is checked on this many made-up rows for each column. A column is another model's if that leaves under the
# second figure of it.
TRIAL_ROWS, LEAST_LEFT = 4, 1e-6
# A term of more columns is known only by its name.
MOST_TRIED = 1000
# Two targets are the same if their means and deviations differ by less than this share.
SAME_TARGET = 1e-9


def _terms(record: ModelRecord, others: set[str]) -> list[Term]:
    return [effect.term for effect in record.additive(WHAT).effects if effect.term.name not in others]


def _trial_rows(record: ModelRecord, terms: list[Term], count: int) -> Rows:
    """Rows within the training table's ranges, in which no column depends on another."""
    draws, inputs = np.random.default_rng(0), {}
    factors = [factor for term in terms for factor in term.factors if factor.basis.shape == "levels"]
    levels = {factor.arguments[0].name: factor.basis.levels for factor in factors}
    for column in record.columns:
        if column.levels or column.name in levels:
            inputs[column.name] = draws.choice(
                levels.get(column.name, np.arange(len(column.levels), dtype=float)), count
            )
        else:
            low, high = column.range or (0.0, 0.0)
            inputs[column.name] = draws.uniform(low, high, count)
            inputs[column.name][draws.random(count) < column.gaps / 10] = np.nan
    return Rows(inputs, np.zeros(count))


def _outside(small: ModelRecord, large: ModelRecord) -> list[str]:
    """The terms of the small model that the large one cannot reproduce. Those of one name are taken to be the same."""
    own, known = _terms(small, set(large.predictor.term_columns())), set(large.predictor.columns())
    if unknown := [term.name for term in own if term.size > MOST_TRIED or not set(term.columns()) <= known]:
        return unknown
    shared = small.additive(WHAT).named.keys() & large.additive(WHAT).named.keys()
    own += [
        effect.term
        for name in shared
        for effect in small.additive(WHAT).named[name]
        if 1 < effect.term.width <= effect.term.size <= MOST_TRIED and not effect.variances
    ]
    used = {name for term in own for name in term.columns()}
    theirs = [term for term in _terms(large, set()) if used & set(term.columns()) and term.size <= MOST_TRIED]
    rows = _trial_rows(large, theirs, 100 + TRIAL_ROWS * sum(term.size for term in theirs))

    def columns(terms: list[Term]) -> np.ndarray:
        found = np.nan_to_num(design_of(rows, terms).matvec(np.eye(sum(term.size for term in terms))))
        found = found - found.mean(axis=0) * large.coefficients.has_intercept
        return found / (np.linalg.norm(found, axis=0) + 1e-300)

    X = columns(theirs) if own else np.empty(0)
    left = {term.name: (mine := columns([term])) - X @ np.linalg.lstsq(X, mine)[0] for term in own}
    return [name for name, values in left.items() if np.linalg.norm(values, axis=0).max() > LEAST_LEFT]


def _require_nested_curves(small: ModelRecord, large: ModelRecord) -> None:
    """That one curve is a case of the other is taken on trust, unless it fits better."""
    before, after = (own.likelihood and own.likelihood.deviance for own in (small, large))
    if not (
        isinstance(before, float) and isinstance(after, float) and large.coefficients.method == "classical"
    ):
        raise RegressoError(
            "Curves are compared under least squares with classical errors. Write the restriction for `model.test`."
        )
    if after > before * (1 + LEAST_LEFT):
        raise RegressoError(
            "The curve with more parameters fits worse, so it does not hold the other. Compare their AIC."
        )


def _require_nested(small: ModelRecord, large: ModelRecord) -> None:
    first, second = (analysis_of(record, "`anova`") for record in (small, large))
    settings = {
        "target": lambda own: own.predictor.transform.describe(own.target.name),
        "family or loss": lambda own: (
            own.objective.name.partition(":")[0] if own.objective.is_family else own.objective.name
        ),
        "weights": lambda own: own.weights,
        "exposure": lambda own: own.exposure,
    }
    for name, of in settings.items():
        if of(small) != of(large):
            raise RegressoError(
                f"Nested models have the same {name}, and these have `{of(small)}` and `{of(large)}`."
            )
    counts = small.statistics.rows, large.statistics.rows
    if counts[0] != counts[1] or not np.allclose(
        first.target, second.target, SAME_TARGET, SAME_TARGET * first.target[1]
    ):
        cause = (
            f" Gaps in {listing(lacking)} dropped some from one."
            if (lacking := sorted(set(small.complete) ^ set(large.complete)))
            else ""
        )
        raise RegressoError(
            f"The models were not fitted to the same rows ({counts[0]:,} and {counts[1]:,}).{cause} "
            "Fit both to the same ones."
        )
    if small.predictor.curve or large.predictor.curve:
        return _require_nested_curves(small, large)
    has_constant = large.coefficients.has_intercept or second.absorbed or not small.coefficients.has_intercept
    if outside := _outside(small, large) + ["the intercept"] * (
        not has_constant and not large.predictor.level_factors()
    ):
        raise RegressoError(
            f"The models are not nested: the larger lacks {listing(outside)}. Compare their AIC, "
            "or write the restriction for `model.test`."
        )


def _by_covariance(small: ModelRecord, large: ModelRecord) -> Test:
    """Wald's test of the coefficients that only the large model has."""
    found = large.coefficients
    extra = np.array(
        [at for at, term in enumerate(found.terms) if term not in small.coefficients.terms], dtype=np.intp
    )
    added = [name for name in large.predictor.term_columns() if name not in small.predictor.term_columns()]
    whole = {test.term: test for test in analysis_of(large, "`anova`").terms}
    is_subset = set(small.predictor.term_columns()) <= set(large.predictor.term_columns())
    if is_subset and len(added) == 1 and added[0] in whole and _has_smooths(large):
        return whole[added[0]]
    is_plain = not any(e.variances for name in added for e in large.additive(WHAT).named[name])
    is_plain &= analysis_of(small, "`anova`").absorbed == analysis_of(large, "`anova`").absorbed
    if not (set(small.coefficients.terms) <= set(found.terms) and len(extra) and is_plain):
        raise RegressoError(
            "With these standard errors, instruments or loss, the smaller model must be the larger one without "
            "some plain terms, or without one smooth. Write any other restriction for `model.test`."
        )
    squares = wald(np.array(found.estimates)[extra], root_of(found, extra))
    return Test.of("", squares, len(extra), found.each_dof[extra].min())


def _has_smooths(record: ModelRecord) -> bool:
    effects = () if record.predictor.curve else record.additive(WHAT).effects
    return any(effect.variances and not effect.is_fine for effect in effects)


def _parameters(record: ModelRecord) -> float:
    return analysis_of(record, "`anova`").figures.get("parameters", record.statistics.dof or 0.0)


def compared(first: ModelRecord, second: ModelRecord) -> dict[str, Any]:
    """The models may come in either order."""
    small, large = sorted([first, second], key=_parameters)
    has_curve = first.predictor.curve or second.predictor.curve
    # A smooth may use next to no degrees of freedom.
    if (_has_smooths(first) or _has_smooths(second)) and not has_curve:
        small, large = sorted(
            [small, large], key=lambda own: sum(e.term.size for e in own.additive(WHAT).effects)
        )
    _require_nested(small, large)
    analyses, df = (
        [analysis_of(own, "`anova`") for own in (small, large)],
        _parameters(large) - _parameters(small),
    )
    before, after = small.likelihood, large.likelihood
    is_subset = set(small.predictor.term_columns()) < set(large.predictor.term_columns())
    extra_terms = len(large.terms) - len(small.terms)
    random = [[(part.group, part.term) for part in own.components] for own in analyses]
    has_same_terms = set(small.coefficients.terms) == set(large.coefficients.terms)
    if random[1] and random[0] == random[1] and set(small.coefficients.terms) < set(large.coefficients.terms):
        test = _by_covariance(small, large)
    elif any(random) and before and after:
        gain = max(2 * ((after.log_likelihood or np.nan) - (before.log_likelihood or np.nan)), 0.0)
        test = Test.of("", gain, df, NORMAL_DOF)
        if has_same_terms and len(random[1]) == len(random[0]) + 1 and test.p_value is not None:
            # A variance cannot be negative, so half of the time it adds nothing (Stram and Lee 1994).
            fewer = float(upper_tail(gain, df - 1, NORMAL_DOF)) if df > 1 else float(gain < LEAST_LEFT)
            test = replace(test, p_value=(test.p_value + fewer) / 2)
    elif (
        large.coefficients.method not in ("classical", "bayesian")
        or analyses[1].first_stages
        or not (before and after)
    ) or (_has_smooths(large) and is_subset and extra_terms == 1):
        test = _by_covariance(small, large)
    elif large.coefficients.dof >= NORMAL_DOF and after.log_likelihood and before.log_likelihood:
        test = Test.of("", 2 * (after.log_likelihood - before.log_likelihood), df, NORMAL_DOF)
    else:
        with np.errstate(divide="ignore", invalid="ignore"):
            gain = np.subtract(np.float64(before.deviance), np.float64(after.deviance)) / np.float64(
                after.dispersion
            )
        test = Test.of("", gain, df, large.coefficients.dof)
    if test.df <= 0 and not _has_smooths(large):
        raise RegressoError(
            "The models have the same degrees of freedom, so neither is the larger. Compare their AIC."
        )
    return figures_of(test)
