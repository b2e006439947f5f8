"""The automatic model's terms, fitted to other rows. Their knots, levels and smoothness are found anew."""

import dataclasses
from collections.abc import Mapping
from functools import partial

import numpy as np

from regresso.bases import Spline
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.auto.learn import learn_auto, require_suitable
from regresso.learners.auto.plan import FINE, SIZES, Choice, opening_choices
from regresso.learners.auto.safeguards import doubt_odd_rows
from regresso.learners.auto.scale import Scale, is_noisier_when_small, log_loo_error
from regresso.learners.auto.search import TermSearch
from regresso.learners.auto.variables import Variable
from regresso.learners.forecast.columns import Columns
from regresso.learners.forecast.learn import learn_forecast
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.shared import SharedTerms
from regresso.learners.learned import Learned
from regresso.learners.task import Task
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import Expression
from regresso.terms.term import Factor

# The smoothness starts afresh, and gets as many updates as in a search's first fit and its last together.
UPDATES = 10


def _variable(factor: Factor, directions: Mapping[str, int]) -> Variable:
    basis, argument = factor.basis, factor.arguments[0]
    if isinstance(basis, Spline) and basis.cyclic:
        return Variable(argument, "cycle", float(basis.knots[-1]))
    kind = "levels" if basis.shape == "levels" and argument.name not in directions else "curve"
    return Variable(argument, kind, direction=directions.get(argument.name, 0))  # type: ignore[arg-type]


def _choice(effect: Effect, variables: Mapping[Expression, Variable], training: Training) -> Choice:
    """The grade of detail that comes nearest to the effect's size."""
    group = tuple(variables[argument] for argument in effect.term.arguments)
    if effect.is_fine:
        return Choice(group, FINE)
    if len(group) == 1 and group[0].kind == "levels":
        return opening_choices(list(group), training, 0)[0]
    if len(group) == 1 and effect.term.factors[0].basis.shape == "line":
        return Choice(group, 0)
    grades = [grade for grade, size in enumerate(SIZES[len(group)][:FINE]) if size > 1]
    return min(
        (Choice(group, grade) for grade in grades),
        key=lambda own: abs(np.log(own.size(training) / effect.term.size)),
    )


def _put_all(
    search: TermSearch, effects: list[Effect], variables: Mapping[Expression, Variable]
) -> TermSearch:
    for effect in effects:
        search.put(_choice(effect, variables, search.training))
    search.most_pairs = len(search.interactions())
    search.refit(UPDATES)
    search.allow_for_weights()
    return search


def _scale(earlier: Additive, training: Training, target: str) -> TargetTransform:
    own = earlier.transform
    scale = TargetTransform() if own.is_link else TargetTransform(own.function, own.shift, own.unit)
    if not scale.admits(np.array(training.target_range())).all():
        raise DataError(
            f"The model's terms add up on the scale of {scale.describe(target)}, which some of these rows do not "
            "have. Fit a new model."
        )
    return scale


@dataclasses.dataclass
class _KeptTerms(SharedTerms):
    """A forecast's shared terms. Each series' own level and season are always found anew."""

    effects: list[Effect] = dataclasses.field(default_factory=list)

    @classmethod
    def like(
        cls, earlier: Additive, has_states: bool, task: Task, panel: Panel, seed: int, is_chosen: bool
    ) -> "_KeptTerms":
        offered = Columns.of(task, panel)
        own, others = (
            {v.expression for v in variables} for variables in (offered.stand_ins, offered.variables)
        )
        # Only the effects that were fitted as terms have deviations, except in a file from before series had states.
        fitted = [effect for effect in earlier.effects if effect.deviations is not None or not has_states]
        shared = [
            e for e in fitted if set(e.term.arguments) & others and set(e.term.arguments) <= own | others
        ]
        used = {argument for effect in shared for argument in effect.term.arguments}
        columns = offered.without(*(v for v in offered.variables if v.expression not in used))
        return cls(columns.with_stiff_trend() if columns.year else columns, 0, seed, is_chosen, shared)

    def explore(self, first: TermSearch) -> TermSearch:
        search, variables = self.restarted(first), self.columns.variables
        for slot in [slot for slot in search.choices if set(slot[0]) & set(variables)]:
            del search.choices[slot], search.terms[slot]
        return _put_all(
            search, self.effects, {v.expression: v for v in (*self.columns.stand_ins, *variables)}
        )


def learn_again(earlier: Additive, has_states: bool, task: Task, training: Training) -> Learned:
    require_suitable(task, training)
    options, transform = task.options, _scale(earlier, training, task.target)
    if options.time in task.schemas:
        return learn_forecast(task, training, partial(_KeptTerms.like, earlier, has_states), transform)
    every = {factor.arguments[0]: _variable(factor, options.directions) for factor in earlier.factors()}
    variables = {
        x: v for x, v in every.items() if set(x.columns()) <= set(task.schemas) and v.distinct(training) > 1
    }
    effects = [effect for effect in earlier.effects if set(effect.term.arguments) <= set(variables)]
    search = TermSearch(training, list(variables.values()), Scale(transform), options.objective, None)
    search = _put_all(search, effects, variables)
    if transform.function == "log" and options.objective.predicts_mean and is_noisier_when_small(search.fit):
        by_size = dataclasses.replace(
            search, scale=Scale(transform, size_weighted=True), earlier=search.fit.sum_of_terms()
        )
        rivals = search, _put_all(by_size, effects, variables)
        search = min(rivals, key=lambda own: log_loo_error(own.fit, options.objective, search.odd))
    if not options.keep_extremes:
        doubt_odd_rows(search)
    return dataclasses.replace(learn_auto(task, training, earlier=search), resume=None)
