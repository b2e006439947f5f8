"""From a fit of terms to the predictor that a user's model holds."""

from collections import Counter
from collections.abc import Hashable

import numpy as np
from msgspec.structs import replace
from scipy.special import logsumexp

from regresso.learners.terms.fit import TermFit
from regresso.learners.terms.gaps import gaps_of
from regresso.learners.terms.model_term import ModelTerm
from regresso.objectives.family import Family
from regresso.predictors.additive import Effect
from regresso.predictors.transform import TargetTransform
from regresso.records import rounded
from regresso.terms.expression import CALENDAR

# With fewer rows that lack a value, held-out errors cannot show how much wider their intervals should be.
LEAST_MISSING = 10
# Fine coefficients are solved only roughly, and are many. They are kept to this share of the noise.
FINE_STEP = 0.003
# So many rows give the average factor of a term with levels.
MEAN_ROWS = 25_000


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


def _is_curve(term: ModelTerm) -> bool:
    return len(term.term.factors) == 1 and term.prior is not None and not term.is_fine


def _is_open_curve(term: ModelTerm) -> bool:
    """Only a penalised curve of one argument goes on past its data. A part of a date has nowhere to go."""
    return _is_curve(term) and term.term.arguments[0].operation not in CALENDAR


def _is_seldom_missing(fit: TermFit, term: ModelTerm) -> bool:
    if not term.term.factors[0].basis.missing:
        return False
    return int(np.sum(term.term.gaps(fit.problem.training.sample.inputs, every=True))) < LEAST_MISSING


def _mean(fit: TermFit, term: ModelTerm, columns: slice, coef: np.ndarray) -> float:
    """An unseen level gets this too. Where terms multiply, it should then predict what the known levels do."""
    problem = fit.problem
    is_log = (
        fit.objective.link_name == "log"
        if isinstance(fit.objective, Family)
        else (problem.transform.function == "log" and term.prior is not None and fit.objective.predicts_mean)
    )
    if not (is_log and term.term.has_levels):
        return float(fit.column_means[columns] @ coef)
    rows, unit = problem.training.rows(MEAN_ROWS), problem.transform.unit
    return float(logsumexp(unit * term.term.values(rows.inputs).combine(coef), b=rows.shares()) / unit)


def effects_of(fit: TermFit) -> tuple[Effect, ...]:
    """One for each of the problem's terms, in their order."""
    problem, effects = fit.problem, []
    labels = labels_of(problem.terms)
    numbers = {identity: number for number, identity in enumerate(labels)}
    for number, (term, at, variance) in enumerate(zip(problem.terms, problem.columns, fit.term_variances())):
        coef, label = fit.coef[at].copy(), labels[term.identity]
        if term.is_fine:
            coef = rounded(coef, FINE_STEP * (fit.noise() or 0.0))
        effects.append(
            Effect(
                term.term if label == term.term.name else replace(term.term, name=label),
                coef,
                mean=_mean(fit, term, at, coef),
                tails=term.term.factors[0].basis.tails(coef) if _is_open_curve(term) else (),
                unseen_variance=variance,
                variances=term.variances,
                term_id=numbers[term.identity],
                seldom_missing=_is_open_curve(term) and _is_seldom_missing(fit, term),
                gaps=gaps_of(fit, term.term, coef) if _is_curve(term) else (),
                deviations=fit.own_deviations(number),
            )
        )
    return tuple(effects)


def smeared_transform(fit: TermFit) -> TargetTransform:
    """The problem's transform, corrected so that predictions are means if the objective's are; or a family's link."""
    transform = fit.problem.transform
    if fit.problem.aim.family:
        return TargetTransform.of_link(fit.objective)
    if transform.function == "identity" or not fit.objective.predicts_mean:
        return transform
    lowest = fit.problem.training.target_range()[0]
    return transform.smeared(fit.sums.residuals.size, fit.sums.growth.mean, is_ever_negative=lowest < 0)
