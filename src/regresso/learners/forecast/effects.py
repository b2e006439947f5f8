"""What carries forward, as terms of an `Additive`. It then saves, explains and exports like any other model.

With many series, each part is a term that all share and one for what each adds. A new series gets the shared ones.
"""

from dataclasses import dataclass, field

import numpy as np

from regresso.bases import Levels, Spline
from regresso.learners.forecast.closed import CLOSED, Closures
from regresso.learners.forecast.panel import Panel
from regresso.learners.forecast.paths import Paths
from regresso.learners.forecast.season import trading_days
from regresso.learners.forecast.states import States
from regresso.modelfile.results import Band
from regresso.predictors.additive import Effect
from regresso.records import rounded
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term

# Coefficients are kept to this share of the smallest error that a series has.
STEP = 1e-3
# The keys' own effects are found in this many sweeps.
SWEEPS = 5
# A season that moves predictions by under this share of their error is left out.
LEAST_SEASON = 0.1


@dataclass
class SeriesTerms:
    """It gathers the `effects`, with their `bands` and degrees of `freedom` by name."""

    panel: Panel
    step: float
    effects: list[Effect] = field(default_factory=list)
    bands: dict[str, Band] = field(default_factory=dict)
    freedom: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        keys = {name: self.panel.rows.inputs[name][self.panel.firsts] for name in self.panel.keys}
        self.factors = tuple(Factor((column(name),), Levels.of(x)) for name, x in keys.items())
        self.places = tuple(factor.basis.positions(x) for factor, x in zip(self.factors, keys.values()))
        self.shape = tuple(factor.basis.size for factor in self.factors)

    def add(
        self, name: str, factors: tuple[Factor, ...], coef: np.ndarray, unseen_variance: float = 0.0
    ) -> None:
        """Such a term counts as fine: its coefficients were not factorised with the others."""
        term, rows = Term(name, factors), self.panel.rows
        coef = rounded(coef.ravel(), self.step)
        few = slice(None, None, rows.count // 20_000 + 1)
        mean = float(np.average(term.values(rows.inputs, few).combine(coef), weights=self.panel.weights[few]))
        self.effects.append(
            Effect(term, coef, mean, unseen_variance=unseen_variance, variances={"fine": 1.0})
        )

    def by_keys(self, values: np.ndarray, others: float | np.ndarray = 0.0) -> np.ndarray:
        """From a row of values for each series to one for each combination of the keys."""
        found = np.full((*self.shape, values.shape[1]), others, dtype=np.float64)
        found[self.places] = values if self.places else values[0]
        return found

    def add_shared(
        self, name: str, factors: tuple[Factor, ...], values: np.ndarray, taken: np.ndarray | float = 0.0
    ) -> None:
        """The keys' own effects have `taken` some of each series' values."""
        shared = (values - taken).mean(axis=0)
        self.add(name, factors, shared)
        if self.factors:
            own = " × ".join([*self.panel.keys, name])
            self.add(own, (*self.factors, *factors), self.by_keys(values - taken - shared))

    def add_keys(self, levels: np.ndarray) -> np.ndarray:
        """An effect for each key and wider group, fitted to the series' `levels`. Returns their sum for each series."""
        panel = self.panel
        names = [*(name for name in panel.groupings if name not in panel.keys), *panel.keys]
        values = [panel.rows.inputs[name][panel.firsts] for name in names]
        bases = [Levels.of(x) for x in values]
        left, effects = levels - levels.mean(), [np.zeros(basis.size) for basis in bases]
        for _ in range(SWEEPS):
            for effect, basis, x in zip(effects, bases, values):
                places = basis.positions(x)
                effect += (move := np.bincount(places, left) / np.bincount(places))
                left = left - move[places]
        for name, basis, effect in zip(names, bases, effects):
            self.add(name, (Factor((column(name),), basis),), effect, float(effect.var() + left.var()))
        self.left_variance = float(left.var())
        return (levels - levels.mean() - left)[:, None]

    def line(self, steps: np.ndarray) -> tuple[Factor]:
        """A broken line in time, with knots at these steps from the last."""
        return (Factor((column(self.panel.time.name),), Spline(self.panel.grid.times(steps), 1)),)

    def _variance(self, values: np.ndarray, steps: np.ndarray, if_unseen: float) -> Effect:
        usual = np.median(values, axis=0)
        coef = np.array(
            [float(f"{value:.3g}") for value in self.by_keys(values, usual + if_unseen).ravel().tolist()]
        )
        return Effect(Term("variance", (*self.factors, *self.line(steps))), coef, float(np.median(usual)))

    def variances(self, paths: Paths) -> tuple[Effect, Effect]:
        """That of the level, and that of the noise."""
        noise = np.hstack([paths.past_variance, paths.variance[:, :1]]) - paths.unknown[:, :1]
        of_level = self._variance(paths.unknown, paths.horizons, self.left_variance)
        return of_level, self._variance(noise, np.arange(2), 0.0)

    def unseen_series(self) -> tuple[Effect, ...]:
        """As a hole, which flags their rows."""
        is_unseen = self.by_keys(np.zeros((self.panel.shape[0], 1)), 1.0).ravel()
        if not is_unseen.any():
            return ()
        return (
            Effect(
                Term(" and ".join(self.panel.keys), self.factors), is_unseen * (self.left_variance + 1e-300)
            ),
        )


def series_terms(
    states: States, paths: Paths, intercept: float, closures: Closures | None, ended: np.ndarray
) -> SeriesTerms:
    """`ended` marks the series that have closed for good."""
    panel, time = states.panel, states.panel.time.name
    error = np.sqrt(paths.variance[:, 0])
    terms = SeriesTerms(panel, STEP * float(paths.stderr.min()))
    stderr = float(np.sqrt(np.mean(paths.stderr**2) / panel.shape[0]))
    taken = terms.add_keys(paths.past[:, -1])
    # A single time has no past to draw, but a line needs two knots.
    knots, past = (
        (paths.knots, paths.past) if len(paths.knots) > 1 else (np.array([-1, 0]), paths.past[:, [0, 0]])
    )
    terms.add_shared(time, terms.line(knots), past - intercept, taken)
    # The forecast is a second layer, which is zero until the last time.
    future = np.pad(paths.future - past[:, -1:], ((0, 0), (1, 0)))
    terms.add_shared(time, terms.line(np.append(0, paths.horizons)), future)
    terms.bands[time], terms.freedom[time] = Band(panel.times[-1:], np.array([stderr])), len(knots) - 1.0
    if states.seasons and (season := panel.season):
        last = states.seasons.last
        if (last.std(axis=1) > LEAST_SEASON * error).any():
            terms.add_shared(season.name, (season.factor,), last)
            stderr = float(np.sqrt(states.seasons.variance.mean() / panel.shape[0]))
            terms.bands[season.name], terms.freedom[season.name] = (
                Band(np.zeros(1), np.array([stderr])),
                last.shape[1] - 1.0,
            )
    if states.coef is not None and states.coef.any():
        factors, by_kind = trading_days(time)
        terms.add_shared("trading days", factors, states.coef @ by_kind.T)
    closed = list(closures.terms) if closures else []
    if ended.any():
        term = Term("closed for good", (*terms.factors, *terms.line(np.arange(2))))
        closed.append((term, terms.by_keys(np.outer(ended, [0.0, CLOSED])).ravel()))
    terms.effects += [Effect(term, coef, variances={"fine": 1.0}) for term, coef in closed]
    return terms
