"""From a fit of terms to the predictor that a user's model holds."""

from collections import Counter
from collections.abc import Hashable
from functools import partial

import numpy as np
from msgspec.structs import replace

from regresso.bases.tails import Gap
from regresso.data.rows import Rows
from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.gaps import gaps_of
from regresso.learners.terms.model_term import ModelTerm
from regresso.predictors.additive import Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import CALENDAR, Expression

# With fewer rows that lack a value, held-out errors cannot show how much wider their intervals should be.
LEAST_MISSING = 10


def labels_of(terms: list[ModelTerm]) -> dict[Hashable, str]:
    """A label for each identity, and no two alike: a term's name, or its long name if another has the same."""
    firsts: dict[Hashable, ModelTerm] = {}
    for term in terms:
        firsts.setdefault(term.identity, term)
    names = Counter(term.term.name for term in firsts.values())
    labels, taken = {}, {name for name, count in names.items() if count == 1}
    for identity, term in firsts.items():
        label = term.term.name
        if names[label] > 1:
            label = term.long_name or label
            while label in taken:
                label += "′"
            taken.add(label)
        labels[identity] = label
    return labels


def _is_open_curve(term: ModelTerm) -> bool:
    """Only a penalised curve of one argument goes on past its data. A part of a date has nowhere to go."""
    is_single = len(term.term.factors) == 1 and term.term.arguments[0].operation not in CALENDAR
    return is_single and term.prior is not None and not term.is_fine


def _values_inside(gaps: tuple[Gap, ...], argument: Expression, rows: Rows) -> np.ndarray:
    x = argument.evaluate(rows.inputs)
    return x[np.any([gap.depth(x) > 0 for gap in gaps], axis=0)]


def _gaps(fit: TermFit, term: ModelTerm, coef: np.ndarray) -> tuple[Gap, ...]:
    training, argument = fit.problem.training, term.term.arguments[0]
    find = partial(gaps_of, term.term.factors[0].basis, coef, fit.noise() or 0.0)
    values = training.distribution(argument).values
    if not (gaps := find(values)):
        return ()
    # The values may be a sample's, which missed some rows of a sparse stretch.
    missed = training.reduce(partial(_values_inside, gaps, argument), np.append)
    if not len(missed):
        return gaps
    narrowed = find(np.union1d(values, missed))
    return tuple(own for own in narrowed if any(gap.low <= own.low and own.high <= gap.high for gap in gaps))


def _is_seldom_missing(fit: TermFit, term: ModelTerm) -> bool:
    if not term.term.factors[0].basis.missing:
        return False
    return int(np.sum(term.term.gaps(fit.problem.training.sample.inputs, every=True))) < LEAST_MISSING


def effects_of(fit: TermFit) -> tuple[Effect, ...]:
    """One for each of the problem's terms, in their order."""
    problem, effects = fit.problem, []
    labels = labels_of(problem.terms)
    numbers = {identity: number for number, identity in enumerate(labels)}
    for term, at, variance in zip(problem.terms, problem.columns, fit.term_variances()):
        coef, label = fit.coef[at].copy(), labels[term.identity]
        effects.append(
            Effect(
                term.term if label == term.term.name else replace(term.term, name=label),
                coef,
                mean=float(fit.column_means[at] @ coef),
                tails=term.term.factors[0].basis.tails(coef) if _is_open_curve(term) else (),
                unseen_variance=variance,
                variances=term.variances,
                term_id=numbers[term.identity],
                seldom_missing=_is_open_curve(term) and _is_seldom_missing(fit, term),
                gaps=_gaps(fit, term, coef) if _is_open_curve(term) else (),
            )
        )
    return tuple(effects)


def smeared_transform(fit: TermFit) -> TargetTransform:
    """The problem's transform, corrected so that predictions are means if the objective's are."""
    transform = fit.problem.transform
    if transform.function == "identity" or not fit.objective.predicts_mean:
        return transform
    lowest = fit.problem.training.target_range()[0]
    return transform.smeared(fit.sums.residuals.size, fit.sums.growth.mean, is_ever_negative=lowest < 0)
