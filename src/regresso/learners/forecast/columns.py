"""The terms that all series share: those of the other columns and of the calendar, from the automatic search.

The search must not take a series' level for their effects. So it has stand-ins for the level and the season, which
give way to the real ones once the terms are chosen.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from regresso.data.designs import KEPT_ROWS
from regresso.data.training import Training
from regresso.learners.auto.family import overdispersed
from regresso.learners.auto.plan import Group
from regresso.learners.auto.scale import Scale
from regresso.learners.auto.search import TermSearch
from regresso.learners.auto.variables import Variable, variables_of
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.scale import misfit
from regresso.learners.forecast.states import States
from regresso.learners.task import Task
from regresso.learners.terms.smooth import SmoothFit
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import YEAR, Expression, column

# Columns of our own. A table's cannot have these names, as theirs are stripped of outer spaces.
SERIES, LEVEL = " series ", " level "
# The days of a month are counted from both ends. Either count stays if it takes this many degrees of freedom.
DAYS_OF_MONTH, LEAST_FREEDOM = ("day_of_month", "days_to_month_end"), 0.85
# A column that follows the time this closely, or to within its own steps, is only another clock.
CLOCK_CORRELATION = 0.9999
# Scales are compared on this many rows.
COMPARED_ROWS = 20_000
# Rows whose errors are alike are worth fewer than their number: by this power of what theory says of their mean.
# Terms that vary from row to row suffer less than a mean does.
DEPENDENCE_POWER = 0.5
# The rows of one series count for at most this many times those of another, or this many times less.
MOST_PRECISION = 30.0
# A shock counts only as far as this many deviations.
SHOCK_DEVIATIONS = 3.0
# A variable may have a trend of its own if each of its levels is met in this share of the steps.
STEADY_SHARE = 0.3


@dataclass
class SharedSearch(TermSearch):
    """Its design effect is that of errors which last, and not that of uneven weights."""

    def allow_for_weights(self) -> None:
        pass


def _is_clock(x: np.ndarray, times: np.ndarray) -> bool:
    values = np.unique(x)
    if len(values) < 3 or np.isnan(values[-1]) or not np.ptp(times):
        return False
    t = (times - times.mean()) / times.std()
    left = x - x.mean() - np.mean(t * x) * t
    return bool(
        left.var() < (1 - CLOCK_CORRELATION**2) * x.var() or np.abs(left).max() < np.diff(values).min()
    )


@dataclass
class Columns:
    """`variables` may stay in the model, and `stand_ins` are for the search alone."""

    panel: Panel
    variables: list[Variable]
    stand_ins: list[Variable]
    most_pairs: int | None

    @classmethod
    def of(cls, task: Task, panel: Panel) -> "Columns":
        options, time, rows = task.options, panel.time.name, panel.rows
        assert rows.times is not None
        training = Training(replace(rows, inputs=rows.inputs | {SERIES: panel.series * 1.0}))
        schemas = {
            name: schema
            for name, schema in task.schemas.items()
            if name in (time, *options.directions)
            or schema.levels
            or not _is_clock(rows.inputs[name], rows.times)
        }
        found = variables_of(schemas, training, time, options.group, options.directions)
        found = [replace(v, kind="levels") if v.expression.name in panel.keys else v for v in found]
        for variable in list(found):
            if variable.expression.operation == "day_of_month" and not panel.grid.months:
                found.append(
                    replace(
                        variable, expression=Expression("days_to_month_end", variable.expression.arguments)
                    )
                )
        # A short season is each series' own. A long one has a smooth curve beneath it, which all share.
        season = panel.season.factor if panel.season else None
        cycle = (
            season and season.basis.shape == "levels" and ("day_of_year" if panel.grid.months else "weekday")
        )
        own = [
            column(time),
            *map(column, panel.keys),
            *([Expression(cycle, (column(time),))] if cycle else []),
        ]
        if any(v.expression.operation == "day_of_year" for v in found):
            # A trend that could turn within a year would compete with that cycle, and either could take any share.
            knots = round(panel.shape[1] * panel.grid.step / YEAR) + 1
            found = [replace(v, most_knots=knots) if v.kind == "trend" else v for v in found]
        stand_ins = [v for v in found if v.expression in own]
        stand_ins += [Variable(column(SERIES), "levels")] * (len(panel.keys) > 1)
        most_pairs = None if options.interactions == "auto" else int(options.interactions)
        return cls(panel, [v for v in found if v not in stand_ins], stand_ins, most_pairs)

    def _training(self, level: np.ndarray, weights: np.ndarray | None = None) -> Training:
        rows = self.panel.rows
        inputs = rows.inputs | {SERIES: self.panel.series * 1.0, LEVEL: level}
        return Training.in_memory(
            replace(rows, inputs=inputs, weights=rows.weights if weights is None else weights)
        )

    def _is_steady(self, variable: Variable) -> bool:
        """A holiday is not: a trend through its few days would be chance."""
        panel = self.panel
        codes, count = variable.cells(Training(panel.rows), 4)
        met = np.bincount(np.unique(codes * panel.shape[1] + panel.step) // panel.shape[1], minlength=count)
        return bool(met[met > 0].min() >= STEADY_SHARE * len(np.unique(panel.step)))

    def _may_join(self) -> Callable[[Group], bool]:
        panel = self.panel
        steady = {v for v in self.variables if panel.is_cross_section and self._is_steady(v)}
        apart = [v for v in self.stand_ins if v.expression.name == SERIES]

        def may_join(group: Group) -> bool:
            if len(group) == 1:
                return True
            if any(v.kind == "trend" for v in group):
                return any(v in steady for v in group)
            if any(v.expression.operation in DAYS_OF_MONTH for v in group):
                return any(
                    v.expression.name in panel.keys for v in group
                )  # Each such day is too seldom seen.
            # What stand-ins do together, each series' own level and season do already.
            return not any(v in apart for v in group) and any(v not in self.stand_ins for v in group)

        return may_join

    def _own_trends(self, transform: TargetTransform) -> np.ndarray:
        """For each row, how far its series' straight trend has taken it from the others'."""
        panel, weights = self.panel, self.panel.weights
        if not panel.keys or not transform.admits(panel.rows.target).all():
            return np.zeros(panel.rows.count)
        z = transform.forward(panel.rows.target)
        z = z - panel.by_series(z, weights)[panel.series]
        z -= (np.bincount(panel.step, z * weights) / (np.bincount(panel.step, weights) + 1e-300))[panel.step]
        t = panel.step - panel.by_series(panel.step, weights)[panel.series]
        return (panel.by_series(t * z, weights) / (panel.by_series(t * t, weights) + 1))[panel.series] * t

    def start(
        self,
        transform: TargetTransform,
        objective: Objective,
        seed: int,
        most: int,
        weights: np.ndarray | None = None,
    ) -> TermSearch:
        """The additive model on one scale."""
        scale = TargetTransform.of_link(objective) if isinstance(objective, Family) else transform
        training = Training(self._training(self._own_trends(scale), weights).sample, seed).subsample(most)
        blank = SharedSearch(
            training, [*self.stand_ins, *self.variables], Scale(transform), objective, self.most_pairs,
            offset=column(LEVEL), may_join=self._may_join(),
        )  # fmt: skip
        search = blank.start()
        wider = isinstance(objective, Family) and overdispersed(search.fit)
        return replace(blank, objective=wider).start(search) if wider and objective is self.chosen else search

    chosen: Objective | None = None

    def residuals(self, search: TermSearch) -> tuple[np.ndarray, np.ndarray]:
        """Of all the panel's rows, on the scale where terms add, with their weights there."""
        transform = (
            TargetTransform.of_link(search.objective)
            if isinstance(search.objective, Family)
            else search.scale.transform
        )
        rows = self._training(self._own_trends(transform)).sample
        return search.fit.residuals_on(search.scale.transform.response)(rows)

    def misfit(self, search: TermSearch) -> float:
        residuals, weights = self.residuals(search)
        return misfit(self.panel, search.scale.transform, self.panel.by_series(np.abs(residuals), weights))

    def _precisions(self, residuals: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each row, that of its series."""
        panel = self.panel
        variances = panel.by_series(weights * residuals**2, np.ones(len(weights)))
        usual = float(np.median(variances)) or 1.0
        return usual / np.clip(variances, usual / MOST_PRECISION, usual * MOST_PRECISION)[panel.series]

    def _dependence(self, residuals: np.ndarray, weights: np.ndarray) -> float:
        """How many times more the mean of the errors varies than it would if they were independent."""
        scores = weights * residuals
        scores = np.clip(scores, *np.quantile(scores, [0.01, 0.99]))
        sums = np.bincount(self.panel.step, scores - scores.mean())
        power = np.abs(np.fft.rfft(sums, 2 * len(sums))) ** 2
        products = np.fft.irfft(power)[: len(sums) // 10 + 1]
        lasting = products[: np.append(products <= 0, True).argmax()]
        return max(1.0, float((2 * lasting.sum() - products[0]) / (scores.var() * len(scores) + 1e-300)))

    def explore(self, first: TermSearch, seed: int) -> TermSearch:
        """From the additive model on the chosen scale, the search for all terms."""
        residuals, weights = self.residuals(first)
        precisions = self._precisions(residuals, weights) if first.objective.is_quadratic else 1.0
        search = first
        if self.panel.keys or first.training.count < min(self.panel.rows.count, KEPT_ROWS):
            search = self.start(
                first.scale.transform, first.objective, seed, KEPT_ROWS, self.panel.weights * precisions
            )
        sampled = search.training.count / self.panel.rows.count
        search.design_effect = (
            1 + sampled * (self._dependence(residuals, weights * precisions) - 1)
        ) ** DEPENDENCE_POWER
        search.refit(3)
        search.explore()
        self._prune_days(search)
        return search

    def _stays(self, group: Group) -> bool:
        return all(v in self.variables or (len(group) > 1 and v in self.stand_ins) for v in group)

    def base(self, fit: SmoothFit) -> np.ndarray:
        """For each of the panel's rows, the sum of the terms that stay."""
        staying = [term for term in fit.problem.terms if self._stays(cast(Group, term.identity))]
        rows = self.panel.rows
        return sum(
            (term.term.values(rows.inputs).combine(fit.coef_of(term)) for term in staying),
            np.zeros(rows.count),
        )

    def _without_cycle(self, states: States) -> np.ndarray:
        """Each row's level and season, less any movement within a year that a shared cycle should have."""
        if not any(v.expression.operation == "day_of_year" for v in self.variables):
            return states.own
        return states.own - self.panel.at_rows(states.faster_than(YEAR))

    def _prune_days(self, search: TermSearch) -> None:
        """Most series have no cycle within the month, and a faint line for one would only be clutter."""
        for variable in [v for v in self.variables if v.expression.operation in DAYS_OF_MONTH]:
            own = [
                used for term, used in search.fit.freedom_of.items() if variable in cast(Group, term.identity)
            ]
            if sum(own) < LEAST_FREEDOM:
                self.variables.remove(variable)

    def settle(self, search: TermSearch | None, states: States, objective: Objective) -> TermSearch:
        """The terms that stay, fitted to what the `states` leave of all rows."""
        weights = self.panel.weights
        if objective.is_quadratic:
            residuals = states.transform.forward(self.panel.rows.target) - states.base - states.own
            size = np.sqrt(self.panel.by_series(residuals**2, weights * states.is_usual))[self.panel.series]
            excess = np.abs(residuals) / (SHOCK_DEVIATIONS * size + 1e-300)
            weights = weights / np.where(states.is_usual, 1.0, np.clip(excess, 1, 1e3))
            weights = weights * self._precisions(residuals, weights)
        training = self._training(self._without_cycle(states), weights)
        if search is None:
            return SharedSearch(
                training, [], Scale(states.transform), objective, 0, offset=column(LEVEL)
            ).start()
        search = search.without_fit()
        search.choices = {
            slot: choice for slot, choice in search.choices.items() if self._stays(choice.group)
        }
        search.variables, search._latest = self.variables, None
        search = search.moved_to(training, self.variables)
        search.settle()
        return search
