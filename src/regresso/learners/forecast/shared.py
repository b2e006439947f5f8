"""Fitting the terms that all series share, in turn with each series' level and season."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from regresso.data.designs import KEPT_ROWS
from regresso.data.training import Training
from regresso.learners.auto.family import overdispersed
from regresso.learners.auto.learn import shapes_of
from regresso.learners.auto.plan import Group
from regresso.learners.auto.scale import Scale
from regresso.learners.auto.search import TermSearch
from regresso.learners.auto.variables import Variable
from regresso.learners.constraints.projection import constrained
from regresso.learners.forecast import dependence
from regresso.learners.forecast.columns import DAYS_OF_MONTH, SERIES, Columns
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.scale import best_scale
from regresso.learners.forecast.states import States, states_of
from regresso.learners.task import Task
from regresso.learners.terms.smooth import SmoothFit
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.objectives.residual import LeastSquares
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import YEAR, column

# The column that holds what is taken as known of each row's level.
LEVEL = " level "
# Scales are compared on this many rows.
COMPARED_ROWS = 20_000
# A count of the days of the month stays if it takes this many degrees of freedom. A yearly cycle stays if its log
# Bayes factor passes the second figure.
LEAST_FREEDOM, YEAR_EVIDENCE = 0.85, 1.5
# Where most series have a step, their states and the shared terms are fitted in turn this many times.
STEP_ROUNDS = 3
# The shared terms are fitted beside a level that is averaged over at least so many steps.
QUICK_STEPS = 9


@dataclass
class _Search(TermSearch):
    def allow_for_weights(self) -> None:
        """Its design effect is that of errors which last, and not that of uneven weights."""


def _scale_of(search: TermSearch) -> TargetTransform | Family:
    return search.objective if isinstance(search.objective, Family) else search.scale.transform


def _group_of(fit: SmoothFit) -> list[Group]:
    return [cast(Group, term.identity) for term in fit.problem.terms]


@dataclass
class SharedTerms:
    """`columns` loses the variables that prove idle. If the family `is_chosen`, it may give way to a wider one."""

    columns: Columns
    most_pairs: int | None
    seed: int
    is_chosen: bool

    @classmethod
    def of(cls, task: Task, panel: Panel, seed: int, is_chosen: bool) -> "SharedTerms":
        most_pairs = None if task.options.interactions == "auto" else int(task.options.interactions)
        return cls(Columns.of(task, panel), most_pairs, seed, is_chosen)

    def __post_init__(self) -> None:
        self.panel = self.columns.panel

    def _training(self, level: np.ndarray, weights: np.ndarray | None = None) -> Training:
        rows = self.panel.rows
        inputs = rows.inputs | {SERIES: self.panel.series * 1.0, LEVEL: level}
        return Training.in_memory(
            replace(rows, inputs=inputs, weights=rows.weights if weights is None else weights), self.seed
        )

    def _own_trends(self, scale: TargetTransform | Family) -> np.ndarray:
        """For each row, how far its series' straight trend has taken it from the others'."""
        panel, weights = self.panel, self.panel.weights
        transform = TargetTransform.of_link(scale) if isinstance(scale, Family) else scale
        if not panel.keys or not transform.admits(panel.rows.target).all():
            return np.zeros(panel.rows.count)
        z = transform.forward(panel.rows.target)
        z = z - panel.by_series(z, weights)[panel.series]
        z -= (np.bincount(panel.step, z * weights) / (np.bincount(panel.step, weights) + 1e-300))[panel.step]
        t = panel.step - panel.by_series(panel.step, weights)[panel.series]
        return (panel.by_series(t * z, weights) / (panel.by_series(t * t, weights) + 1))[panel.series] * t

    def _start(
        self, transform: TargetTransform, objective: Objective, most: int, weights: np.ndarray | None = None
    ) -> TermSearch:
        """The additive model on one scale."""
        columns, level = (
            self.columns,
            self._own_trends(objective if isinstance(objective, Family) else transform),
        )
        blank = _Search(
            self._training(level, weights).subsample(most), [*columns.stand_ins, *columns.variables], Scale(transform),
            objective, self.most_pairs, offset=column(LEVEL), may_join=columns.may_join,
        )  # fmt: skip
        search = blank.start()
        wider = self.is_chosen and overdispersed(search.fit)
        return replace(blank, objective=wider).start(search) if wider else search

    def _residuals(self, search: TermSearch) -> tuple[np.ndarray, np.ndarray]:
        """Of all the panel's rows, on the scale where terms add, with their weights there."""
        rows = self._training(self._own_trends(_scale_of(search))).sample
        return search.fit.residuals_on(search.scale.transform.response)(rows)

    def _base(self, fit: SmoothFit, only: Variable | None = None) -> np.ndarray:
        """For each of the panel's rows, the sum of the terms that stay; perhaps `only` those of one variable."""
        found = np.zeros(self.panel.rows.count)
        for term, group in zip(fit.problem.terms, _group_of(fit)):
            if self.columns.stays(group) and only in (None, *group):
                found += term.term.values(self.panel.rows.inputs).combine(fit.coef_of(term))
        return found

    def _on_best_scale(self, transforms: list[TargetTransform], objective: Objective) -> TermSearch:
        starts = [self._start(transform, objective, COMPARED_ROWS) for transform in transforms]
        if len(starts) == 1:
            return starts[0]
        bases, residuals = (
            [self._base(own.fit) for own in starts],
            [self._residuals(own)[0] for own in starts],
        )
        return starts[best_scale(self.panel, transforms, bases, residuals)]

    def _settle_year(self, fit: SmoothFit) -> None:
        """Beside a trend that is free to turn, a yearly cycle gains only from what the years have in common."""
        if not (year := self.columns.year):
            return
        groups = _group_of(fit)
        is_weak = fit.posterior.weakest(
            [groups.index((year,))], lambda _: np.full(len(groups), YEAR_EVIDENCE)
        )
        self.columns = self.columns.without(year) if is_weak else self.columns.with_stiff_trend()

    def restarted(self, first: TermSearch) -> TermSearch:
        """The additive model on the chosen scale, with the present columns and with weights that suit its errors."""
        panel, weights = self.panel, self.panel.weights
        if panel.keys and first.objective.is_quadratic:
            weights = weights * dependence.precisions(panel, *self._residuals(first))
        is_same = first.variables == [*self.columns.stand_ins, *self.columns.variables] and not panel.keys
        search = first
        if not is_same or first.training.count < min(panel.rows.count, KEPT_ROWS):
            search = self._start(
                first.scale.transform, first.objective, KEPT_ROWS, weights if panel.keys else None
            )
        residuals, information = self._residuals(search)
        scores = residuals * information * weights / panel.weights
        search.design_effect = dependence.design_effect(
            panel, scores, search.training.count / panel.rows.count
        )
        if isinstance(search.objective, Family):
            search.design_effect *= dependence.dormancy(residuals, information)
        search.refit(3)
        return search

    def explore(self, first: TermSearch) -> TermSearch:
        """From the additive model on the chosen scale, the search for all terms."""
        self._settle_year(first.fit)
        search = self.restarted(first)
        search.explore()
        self.columns = self.columns.without(*self._idle(search))
        return search

    def _idle(self, search: TermSearch) -> list[Variable]:
        """Faint cycles within the month, which would only be clutter, and columns that only drift with the level."""
        panel, fit, found = self.panel, search.fit, []
        left = self._residuals(search)[0]
        for variable in self.columns.variables:
            if variable.expression.operation in DAYS_OF_MONTH:
                used = sum(own for own, group in zip(fit.term_freedom(), _group_of(fit)) if variable in group)
                found += [variable] * bool(used < LEAST_FREEDOM)
            elif (
                variable.expression.name
                and variable.kind == "curve"
                and not (variable.direction or panel.is_cross_section)
            ):
                found += [variable] * dependence.is_spurious(panel, self._base(fit, variable), left)
        return found

    def _settled(self, search: TermSearch, states: States) -> TermSearch:
        """The terms that stay, fitted to what the `states` leave of all rows."""
        # Movement within a year is left for a shared cycle to claim. Without one the quickest is still left, as the
        # level of a random walk would pass through every row, and make the terms look exact.
        width = round(YEAR / self.panel.grid.step) if self.columns.year else QUICK_STEPS
        level = states.own - self.panel.at_rows(states.faster_than(width))
        weights = dependence.robust_weights(states) if search.objective.is_quadratic else None
        search = search.only(self.columns.stays).moved_to(
            self._training(level - level.mean(), weights), self.columns.variables
        )
        search.settle()
        return search

    def fit(self, transforms: list[TargetTransform], objective: Objective) -> tuple[SmoothFit, States]:
        """On the best of the `transforms`. The states include the intercept."""
        panel = self.panel
        if not (self.columns.variables or isinstance(objective, Family)):
            states = states_of(panel, transforms[best_scale(panel, transforms)])
            blank = _Search(
                self._training(states.own - states.own.mean()),
                [],
                Scale(states.transform),
                LeastSquares(),
                0,
                offset=column(LEVEL),
            )
            return blank.start().fit, states
        search = self.explore(self._on_best_scale(transforms, objective))
        states = states_of(panel, _scale_of(search), self._base(search.fit))
        # A step bends the terms that were fitted before it was known, and they in turn hide part of the step.
        for _ in range(STEP_ROUNDS if np.mean(states.steps.any(axis=1)) > 0.5 else 1):
            search = self._settled(search, states)
            fit = cast(SmoothFit, constrained(search.fit, shapes_of(search.fit)))
            if states.base.any() or fit.problem.terms:
                states = states_of(panel, _scale_of(search), self._base(fit))
        return fit, states
