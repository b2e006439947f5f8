"""Testing a model against a larger one that holds it."""

from typing import Any

import numpy as np
from msgspec.structs import astuple, replace

from regresso.bases import Line
from regresso.data.designs import design_of
from regresso.data.rows import Rows
from regresso.errors import RegressoError, listing
from regresso.inference.hypotheses import figures_of, root_of
from regresso.inference.wald import NORMAL_DOF, Test, upper_tail, wald
from regresso.model.results.testing import analysis_of
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.results import Analysis, Likelihood
from regresso.predictors.intervals import StudentIntervals
from regresso.terms.term import Factor, Term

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
    offset, other = (record.additive(WHAT).offset for record in (small, large))
    if offset != other:  # An offset is a term whose coefficient is held at 1.
        if other or not offset:
            return [f"freedom from offset({other})"]
        own.append(Term(f"offset({offset})", (Factor((offset,), Line()),)))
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


def _wald(large: ModelRecord, extra: list[int]) -> Test:
    found, places = large.coefficients, np.array(extra, dtype=np.intp)
    squares = wald(np.array(found.estimates)[places], root_of(found, places))
    return Test.of("", squares, len(extra), found.each_dof[places].min())


def _smooths_added(small: ModelRecord, large: ModelRecord) -> tuple[list[Test], set[str]]:
    """The test of each smooth that only the large model has, and the small one's lines that they take the place of."""
    analysis, terms, lines = analysis_of(large, "`anova`"), small.additive(WHAT).named, set()
    whole, bends, tests = (
        {own.term: own for own in analysis.terms},
        {own.term: own for own in analysis.bends},
        [],
    )
    for name, effects in large.additive(WHAT).named.items():
        if name in terms or effects[0].is_fine or not effects[0].variances:
            continue
        line = str(effects[0].term.arguments[0])
        is_bent = name in bends and line in terms and line not in whole
        tests.append(bends[name] if is_bent else whole[name])
        lines |= {line} if is_bent else set()
    return tests, lines


def _by_covariance(small: ModelRecord, large: ModelRecord) -> Test:
    """Wald's test of the plain coefficients that only the large model has, and each new smooth's own test.

    Several are combined by Simes' rule, and the one that decides is shown.
    """
    (tests, lines), found, known = (
        _smooths_added(small, large),
        large.coefficients,
        set(small.coefficients.terms),
    )
    smooths = tuple(test.term for test in tests)
    extra = [
        at
        for at, term in enumerate(found.terms)
        if term not in known and at not in found.p_values and term not in smooths
    ]
    tests += [_wald(large, extra)] if extra else []
    has_same_effects = analysis_of(small, "`anova`").absorbed == analysis_of(large, "`anova`").absorbed
    has_same_effects &= small.additive(WHAT).offset == large.additive(WHAT).offset
    lacking = {name for name, own in small.additive(WHAT).named.items() if own[0].variances} - set(
        large.additive(WHAT).named
    )
    if not (tests and has_same_effects and known - lines <= set(found.terms)) or lacking:
        raise RegressoError(
            "With smooths, instruments, a robust loss or these standard errors, the smaller model must be the larger "
            "one without some terms, or with lines for its smooths. Write any other restriction for `model.test`."
        )
    tests.sort(key=lambda test: -1 if test.p_value is None else test.p_value)
    if tests[0].p_value is None:
        return tests[0]
    p_value, best = min(((test.p_value or 0.0) * len(tests) / (at + 1), at) for at, test in enumerate(tests))
    return replace(tests[best], p_value=p_value)


def _by_likelihood(small: ModelRecord, large: ModelRecord, df: float) -> Test:
    """Of the likelihoods themselves, or where the dispersion is estimated, F on the deviances."""
    before, after = (
        np.array([*astuple(own.likelihood or Likelihood())[:3]], dtype=np.float64) for own in (small, large)
    )
    random = [len(analysis_of(own, "`anova`").components) for own in (small, large)]
    gain = max(2 * (after[2] - before[2]), 0.0)
    if not (any(random) or large.coefficients.dof >= NORMAL_DOF):
        with np.errstate(divide="ignore", invalid="ignore"):
            return Test.of("", (before[0] - after[0]) / after[1], df, large.coefficients.dof)
    test, has_same_terms = (
        Test.of("", gain, df, NORMAL_DOF),
        set(small.coefficients.terms) == set(large.coefficients.terms),
    )
    if has_same_terms and all(random):  # The restricted likelihoods then compare, and are less biased.
        first, second = (analysis_of(own, "`anova`").figures["reml_criterion"] for own in (small, large))
        gain = max(first - second, 0.0)
        test = Test.of("", gain, df, NORMAL_DOF)
    if has_same_terms and random[1] == random[0] + 1 and test.p_value is not None:
        # A variance cannot be negative, so half of the time it adds nothing (Stram and Lee 1994).
        fewer = float(upper_tail(gain, df - 1, NORMAL_DOF)) if df > 1 else float(gain < LEAST_LEFT)
        return replace(test, p_value=(test.p_value + fewer) / 2)
    return test


def _has_smooths(record: ModelRecord) -> bool:
    effects = () if record.predictor.curve else record.additive(WHAT).effects
    return any(effect.variances and not effect.is_fine for effect in effects)


def _parameters(record: ModelRecord) -> float:
    return analysis_of(record, "`anova`").figures.get("parameters", record.statistics.dof or 0.0)


def _as_one_curve(record: ModelRecord) -> ModelRecord:
    """The curves of a model by groups, as one fit with all their parameters. Any other model is left as it is."""
    parts = record.groups.records if record.groups else ()
    if not (parts and parts[0].predictor.curve):
        return record
    if record.groups and record.groups.failed:
        raise RegressoError(
            f"Some levels of `{record.groups.column}` have no fit. Leave them out of both models' rows."
        )
    likelihoods = [part.likelihood or Likelihood() for part in parts]
    dof = min(sum(part.coefficients.dof for part in parts), NORMAL_DOF)
    deviance, log_likelihood = (
        np.array([(own.deviance, own.log_likelihood) for own in likelihoods], dtype=np.float64)
        .sum(axis=0)
        .tolist()
    )
    laws = [
        part.intervals.by_weight if isinstance(part.intervals, StudentIntervals) else None for part in parts
    ]
    shares = [part.statistics.rows * (law.unit if law else 1.0) for part, law in zip(parts, laws)]
    means, deviations = np.array([analysis_of(part, "`anova`").target for part in parts]).T
    mean = float(np.average(means, weights=shares))
    deviation = float(np.average(deviations**2 + (means - mean) ** 2, weights=shares)) ** 0.5
    return replace(
        parts[0],
        statistics=record.statistics,
        coefficients=replace(parts[0].coefficients, dof=dof),
        likelihood=Likelihood(deviance, deviance / dof, log_likelihood) if np.isfinite(deviance) else None,
        analysis=Analysis((), None, (mean, deviation)),
    )


def compared(first: ModelRecord, second: ModelRecord) -> dict[str, Any]:
    """The models may come in either order."""
    first, second = _as_one_curve(first), _as_one_curve(second)
    small, large = sorted([first, second], key=_parameters)
    has_smooths = (_has_smooths(first) or _has_smooths(second)) and not (
        first.predictor.curve or second.predictor.curve
    )
    if has_smooths:  # A smooth may use next to no degrees of freedom.
        small, large = sorted(
            [small, large], key=lambda own: sum(e.term.size for e in own.additive(WHAT).effects)
        )
    _require_nested(small, large)
    if (df := _parameters(large) - _parameters(small)) <= 0 and not has_smooths:
        raise RegressoError(
            "The models have the same degrees of freedom, so neither is the larger. Compare their AIC."
        )
    random = [
        [(part.group, part.term) for part in analysis_of(own, "`anova`").components] for own in (small, large)
    ]
    if any(random):
        needs_covariance = random[0] == random[1] and set(small.coefficients.terms) < set(
            large.coefficients.terms
        )
    else:
        needs_covariance = large.coefficients.method != "classical" or not (
            small.likelihood and large.likelihood
        )
    return figures_of(
        _by_covariance(small, large) if has_smooths or needs_covariance else _by_likelihood(small, large, df)
    )
