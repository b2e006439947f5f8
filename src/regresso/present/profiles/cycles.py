"""A date's cycles as columns of their own, so that a profile can vary the weekday alone, or the trend alone."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from regresso.data.schema import ColumnSchema
from regresso.modelfile.population import Marginal
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.ensemble import Ensemble, Predictor
from regresso.present.exposure import period_of
from regresso.present.profiles.variable import Variable
from regresso.tables import ColumnType
from regresso.terms.expression import CALENDAR, YEAR, Expression, column, number
from regresso.terms.term import Factor

# The values of each calendar cycle run between these.
RANGES = {
    "day_of_year": (0.0, YEAR - 0.5),
    "day_of_month": (1.0, 31.0),
    "days_to_month_end": (0.0, 30.0),
    "month": (1.0, 12.0),
    "weekday": (0.0, 6.0),
    "hour": (0.0, 24.0),
}
# A periodic term of a plain column counts as a cycle if the rows span more than this many periods.
LEAST_PERIODS = 2


@dataclass
class Cycle:
    """How it follows from its column. One that is a mere part of some term's arithmetic has no `variable`."""

    expression: Expression
    variable: Variable | None


def _variable(name: str, kind: str, ends: tuple[float, float], factor: Factor, source: Variable) -> Variable:
    levels = factor.basis.levels[np.isfinite(factor.basis.levels)] if factor.basis.shape == "levels" else None
    if levels is None and kind in ("weekday", "month"):
        levels = np.arange(ends[0], ends[1] + 1)
    step = (
        1.0 if kind.startswith("day") else (1.0 if source.marginal.step else 0.25) if kind == "hour" else 0.0
    )
    ends = (ends[0], np.ceil(ends[1]) - step) if kind in ("hour", "day_of_year") else ends
    values = np.linspace(*ends, 17)[1::2] if levels is None else levels
    shares = np.full(len(values), 1 / len(values))
    marginal = Marginal(values, shares, levels is not None, step=step)
    return Variable(ColumnSchema(name, ColumnType("number"), range=ends), marginal, 16, levels, kind)


class Cycles:
    """`predictor` reads each of the cycles that were `found` from a column with that cycle's name."""

    def __init__(self, predictor: Predictor, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self.found: dict[str, Cycle] = {}
        self.predictor = predictor
        if isinstance(predictor, Additive):
            self.predictor = self._additive(predictor)
        elif isinstance(predictor, Ensemble):
            members = tuple(
                replace(m, features=tuple(map(self._effect, m.features))) for m in predictor.members
            )
            readable = predictor.readable and self._additive(predictor.readable)
            self.predictor = replace(predictor, members=members, readable=readable)

    def _additive(self, additive: Additive) -> Additive:
        effects = tuple(map(self._effect, additive.effects))
        return replace(additive, effects=effects, holes=(), forecast_variance=())

    def _effect(self, effect: Effect) -> Effect:
        factors = tuple(
            replace(factor, arguments=tuple(self._argument(factor, own) for own in factor.arguments))
            for factor in effect.term.factors
        )
        return replace(effect, term=replace(effect.term, factors=factors))

    def _argument(self, factor: Factor, argument: Expression) -> Expression:
        source = self._variables.get(argument.columns()[0])
        if source is None or len(argument.columns()) > 1:
            return argument
        name, kind, ends = str(argument), argument.operation, RANGES.get(argument.operation)
        if kind == "column" and (period := period_of(factor)):
            if np.ptp(source.ends) <= LEAST_PERIODS * period:
                return argument
            name, kind, ends = f"{argument} % {period:g}", "phase", (0.0, period)
            argument = Expression("%", (argument, number(period)))
        elif not any(map(argument.uses, CALENDAR)):
            return argument
        while name in self._variables:
            name += "′"
        if name not in self.found:
            is_plain = argument.arguments[0].operation == "column"
            variable = _variable(name, kind, ends, factor, source) if ends and is_plain else None
            self.found[name] = Cycle(argument, variable)
        return column(name)

    def any_of(self, name: str) -> bool:
        return any(cycle.expression.columns() == [name] for cycle in self.found.values())

    def of(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The cycles of those columns that are among the `inputs`."""
        return {
            name: cycle.expression.evaluate(inputs)
            for name, cycle in self.found.items()
            if cycle.expression.columns()[0] in inputs
        }
