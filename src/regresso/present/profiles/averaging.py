"""The average prediction over the stand-in rows, with some columns set to given values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from regresso.errors import RegressoError, suggest
from regresso.linalg.designs.design import DenseDesign
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Effect
from regresso.present.profiles.columns import variables_of
from regresso.present.profiles.crowds import is_of_crowd
from regresso.present.profiles.cycles import Cycles
from regresso.present.profiles.population import MOST_DESCRIBED, MOST_TERMS, is_linear
from regresso.present.profiles.stand_ins import StandIns, calibrated_weights
from regresso.present.profiles.variable import Variable
from regresso.runtime.threads import pieces

# Predictions are averaged over this many rows; over fewer if there are no terms, as each row then costs more.
ROWS, ROWS_WITHOUT_TERMS = 1000, 250
# So many predictions are made at a time, at no more than so many points.
PIECE_CELLS, PIECE_POINTS = 2**17, 512

# No column has this name, as theirs are stripped of outer spaces.
NOTHING = " "

# Columns' values at some points: with one row for each point, and either one column or one for each stand-in.
Changes = dict[str, np.ndarray]


@dataclass(frozen=True)
class Setting:
    """The `values` of some variables at each of a list of points, by default `with_companions` moving along.

    A date takes its cycles along if it is set `with_cycles`, and otherwise stands for the trend alone.
    """

    values: Mapping[str, np.ndarray]
    with_cycles: bool = True
    with_companions: bool = True

    @property
    def count(self) -> int:
        return len(next(iter(self.values.values())))

    @classmethod
    def crossed(cls, grids: Mapping[str, np.ndarray], with_cycles: bool = True) -> "Setting":
        """Every combination, the first variable running fastest."""
        sides = np.meshgrid(*reversed(list(grids.values())), indexing="ij")[::-1]
        return cls({name: side.ravel() for name, side in zip(grids, sides)}, with_cycles)


def _has_mean(effect: Effect) -> bool:
    """A random effect's `mean` of zero is that of a new level, and not of the training rows."""
    return bool(effect.mean) or not effect.is_fine


class Profiler:
    """A sum of terms is evaluated only in those that a setting touches. Any other predictor is evaluated whole."""

    def __init__(self, record: ModelRecord, rows: int | None = None) -> None:
        """Fewer stand-in `rows` are quicker. A model of one column needs only one."""
        self.record, self.columns = record, variables_of(record)
        self.cycles = Cycles(record.predictor, self.columns)
        self.predictor, self.population = self.cycles.predictor, record.plot_data.population
        self.effects: tuple[Effect, ...] = self.predictor.additive.effects if self.predictor.additive else ()
        cycles = {name: own.variable for name, own in self.cycles.found.items() if own.variable}
        self.variables = self.columns | cycles
        self.count = rows or (ROWS if self.predictor.additive or self.predictor.curve else ROWS_WITHOUT_TERMS)

    @cached_property
    def stand_ins(self) -> StandIns:
        return StandIns(self.columns, self.population, self.count)

    @cached_property
    def inputs(self) -> dict[str, np.ndarray]:
        return self.stand_ins.inputs | self.cycles.of(self.stand_ins.inputs)

    def variable(self, name: str) -> Variable:
        if not isinstance(name, str) or name not in self.variables:
            raise RegressoError(f"The model uses no column `{name}`. {suggest(str(name), self.variables)}")
        return self.variables[name]

    def companions(self, name: str, least: float = 0.0) -> list[str]:
        """Those whose correlation with it is `least` or more in size.

        An exposure or an offset only says how much of a row there is, so it neither moves nor is moved.
        """
        offset = self.predictor.additive and self.predictor.additive.offset
        amounts = {self.record.exposure, *(offset.columns() if offset else ())}
        found = {} if name in amounts else self.stand_ins.companions(name)
        return [own for own, correlation in found.items() if own not in amounts and abs(correlation) >= least]

    @cached_property
    def _term_values(self) -> list[np.ndarray]:
        """A term of a crowd stays at its mean, as `_crowd` moves for them all."""
        return [
            np.full(self.count, effect.mean) if self._is_of_crowd(effect) else effect.values(self.inputs)
            for effect in self.effects
        ]

    def _is_of_crowd(self, effect: Effect) -> bool:
        return bool(self.population and is_of_crowd(effect, self.population.lines, self.population.means))

    def _crowd_leader(self, setting: Setting) -> str | None:
        """The first column of a crowd that is set."""
        return next(
            (name for name in setting.values if self.population and name in self.population.lines), None
        )

    def _crowd(self, leader: str | None, changes: Changes) -> np.ndarray | float:
        """What the terms of a crowd add to their means: a line along the `leader` or else any member, and noise."""
        if not (self.population and self.population.lines):
            return 0.0
        name = leader or next(iter(self.population.lines))
        mean, slope, deviation = self.population.lines[name]
        noise = ndtri((np.random.default_rng(1).permutation(self.count) + 0.5) / self.count)
        # In a plain sum the noise would average out.
        noise *= deviation * (not is_linear(self.predictor))
        return (
            slope * np.nan_to_num((changes[name] if leader else self.inputs.get(name, mean)) - mean) + noise
        )

    @cached_property
    def _exposures(self) -> np.ndarray:
        return self.inputs[self.record.exposure] if self.record.exposure else np.ones(self.count)

    @cached_property
    def _known_prediction(self) -> float | None:
        return self.population.prediction if self.population else None

    @cached_property
    def _term_means(self) -> dict[str, float]:
        """Under a link, a term's own `mean` is by the weights of the fit's last step, and not by those of the rows."""
        if self.population and self.population.terms:
            return self.population.terms
        additive = self.predictor.additive
        named = additive.named if additive and not additive.transform.is_link else {}
        leading = (term.name for term in self.record.terms[:MOST_TERMS] if term.name in named)
        return {
            name: sum(e.mean for e in named[name]) for name in leading if all(map(_has_mean, named[name]))
        }

    def _own_predictions(self) -> np.ndarray:
        if not (additive := self.predictor.additive):
            return self.predictor.predict(self.inputs, self.count)
        offset = additive.offset.evaluate(self.inputs) if additive.offset else 0.0
        total = sum(self._term_values, np.full(self.count, additive.intercept))
        return additive.transform.predict(total + offset + self._crowd(None, {}))

    @cached_property
    def weights(self) -> np.ndarray:
        """They give the stand-ins the training rows' mean of each number, each leading term and the prediction."""
        described = list(self.population.marginals if self.population else ())[:MOST_DESCRIBED]
        numbers = [own for name in described if (own := self.columns.get(name)) and own.levels is None]
        misses = [self.inputs[own.name] - own.atoms[0] @ own.atoms[1] for own in numbers]
        if self._known_prediction is not None:
            with np.errstate(all="ignore"):
                misses.append(self._own_predictions() * self._exposures - self._known_prediction)
        for name, mean in self._term_means.items():
            layers = (values for e, values in zip(self.effects, self._term_values) if e.term.name == name)
            misses.append(sum(layers, np.full(self.count, -mean)))
        return calibrated_weights(misses, self.count)

    def _changes(self, setting: Setting) -> Iterator[tuple[int, Changes]]:
        first, leaders = next(iter(setting.values)), reversed(list(setting.values) * setting.with_companions)
        moving = {own: name for name in leaders for own in self.companions(name) if own not in setting.values}
        for points in pieces(slice(0, setting.count), min(PIECE_CELLS // self.count, PIECE_POINTS)):
            own = {name: values[points, None] for name, values in setting.values.items()}
            own |= {
                name: self.stand_ins.moved(leader, own[leader][:, 0], name) for name, leader in moving.items()
            }
            # A date that is only a companion moves along its trend, and leaves each row's weekday as it was.
            cycles = self.cycles.of(
                {name: own[name] for name in setting.values} if setting.with_cycles else {}
            )
            yield len(own[first]), cycles | own

    def _flat(self, changes: Changes, names: list[str]) -> tuple[dict[str, np.ndarray], tuple[int, ...]]:
        """These columns for every point and, unless they are all set, for every stand-in."""
        columns = np.broadcast_arrays(
            *(changes[name] if name in changes else self.inputs[name][None] for name in names)
        )
        return {name: x.ravel() for name, x in zip(names, columns)}, columns[0].shape

    def _touched(self, changes: Changes) -> list[bool]:
        lesser = changes.keys() - (self.population.lines if self.population else ())
        return [
            not (lesser if self._is_of_crowd(e) else changes.keys()).isdisjoint(e.term.columns())
            for e in self.effects
        ]

    def _rest(self, touched: list[bool]) -> np.ndarray:
        """The sum of the other terms for each stand-in. Where it can, it has the mean of the training rows' own."""
        total = np.zeros(self.count)
        others = [(e, own) for e, own, is_set in zip(self.effects, self._term_values, touched) if not is_set]
        total += sum(values for _, values in others)
        if self._known_prediction is None or is_linear(self.predictor):
            known = [(effect.mean, own) for effect, own in others if _has_mean(effect)]
            misses = sum((mean - own for mean, own in known), np.zeros(self.count))
            weights = self.weights * self._exposures * np.isfinite(misses)
            total += weights @ np.nan_to_num(misses) / (weights.sum() or 1.0)
        return total

    def _totals(self, setting: Setting) -> Iterator[tuple[Changes, np.ndarray]]:
        """By point and stand-in: on the scale where terms add or a curve was fitted, and otherwise the predictions."""
        additive, curve, rest = self.predictor.additive, self.predictor.curve, None
        for count, changes in self._changes(setting):
            if not additive:
                inputs, shape = self._flat(changes, [*self.predictor.columns(), next(iter(changes))])
                total = (curve.total if curve else self.predictor.predict)(inputs, shape[0] * shape[1])
                yield changes, np.broadcast_to(total.reshape(shape), (count, self.count))
                continue
            touched = self._touched(changes)
            rest = additive.intercept + self._rest(touched) if rest is None else rest
            total = np.tile(rest, (count, 1)) + self._crowd(self._crowd_leader(setting), changes)
            for effect in (effect for effect, is_set in zip(self.effects, touched) if is_set):
                inputs, shape = self._flat(changes, effect.term.columns())
                total += effect.values(inputs).reshape(shape)
            if additive.offset:
                inputs, shape = self._flat(changes, additive.offset.columns())
                total += additive.offset.evaluate(inputs).reshape(shape)
            yield changes, total

    def _predicted(self, changes: Changes, total: np.ndarray) -> np.ndarray:
        if self.predictor.additive or self.predictor.curve:
            total = self.predictor.transform.predict(total.ravel()).reshape(total.shape)
        return (
            total * changes.get(self.record.exposure or "", self._exposures)
            if self.record.exposure
            else total
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        """Over the stand-ins that have a prediction."""
        if (is_known := np.isfinite(values)).all():
            return values @ self.weights
        shares = is_known @ self.weights
        return np.where(is_known, values, 0.0) @ self.weights / np.where(shares > 0, shares, np.nan)

    def overall(self) -> float:
        """The average prediction, with no column set."""
        if self._known_prediction is not None:
            return self._known_prediction
        return float(self.average(Setting({NOTHING: np.zeros(1)}))[0])

    def each(self, setting: Setting) -> np.ndarray:
        """The prediction at each point for each stand-in."""
        return np.vstack([self._predicted(*own) for own in self._totals(setting)])

    def average(self, setting: Setting) -> np.ndarray:
        return np.concatenate([self._mean(self._predicted(*own)) for own in self._totals(setting)])

    def banded(self, setting: Setting, level: float = 0.95) -> np.ndarray:
        """Rows for the average and for the ends of its confidence band, which are NaN if the model has none."""
        dof = self.record.coefficients.each_dof.min(initial=self.record.coefficients.dof)
        parts = []
        for changes, total in self._totals(setting):
            stderrs = (
                np.full(len(total), np.nan) if self._crowd_leader(setting) else self._stderrs(changes, total)
            )
            reach = stdtrit(dof, (1 + level) / 2) * stderrs
            bounds = [
                self._mean(self._predicted(changes, total + side * reach[:, None]))
                if np.isfinite(reach).any()
                else np.full(len(total), np.nan)
                for side in (-1, 1)
            ]
            parts.append([self._mean(self._predicted(changes, total)), *bounds])
        return np.hstack(parts)

    def _stderrs(self, changes: Changes, total: np.ndarray) -> np.ndarray:
        """Of the average, on the scale of the `total`, by the delta method: each row counts by its slope."""
        additive, curve, covariance = self.predictor.additive, self.predictor.curve, self.record.covariance
        transform, variance = self.predictor.transform, np.zeros(len(total))
        if not (additive or (curve and covariance)):
            return variance + np.nan
        touched = self._touched(changes)
        for effect in (e for e, is_set in zip(self.effects, touched) if is_set):
            if effect.is_fine or not covariance:
                variance += self._own_variance(effect, changes)
        if not covariance:
            return np.sqrt(variance) if variance.any() else variance + np.nan
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(
                transform.slope(total) * self._exposures * self.weights * np.isfinite(total)
            )
            shares = np.nan_to_num(shares / shares.sum(axis=1, keepdims=True))
        if curve:
            inputs, shape = self._flat(changes, [*curve.columns(), next(iter(changes))])
            slopes = np.nan_to_num(curve.jacobian(inputs, shape[0] * shape[1])).reshape(*shape, -1)
            design = (slopes * shares[:, :, None]).sum(axis=1)
        else:
            own = zip(self.effects, touched)
            parts = [(self._mean_columns(e, changes, shares), is_set) for e, is_set in own if not e.is_fine]
            design = np.hstack([np.zeros((len(total), 0)), *(part for part, _ in parts)])
            if is_linear(
                self.predictor
            ):  # The other terms' means are known, and better than the stand-ins' own.
                is_set = np.repeat([is_set for _, is_set in parts], [part.shape[1] for part, _ in parts]) > 0
                design = np.where(
                    is_set, design, covariance.centre if covariance.means is None else covariance.means
                )
        if transform.function == "log" and not transform.is_link and transform.correction is not None:
            variance += transform.variance_of_smearing(transform.noise, self.record.statistics.rows)
        return np.hypot(covariance.stderrs(DenseDesign(design)), np.sqrt(variance))

    def _mean_columns(self, effect: Effect, changes: Changes, shares: np.ndarray) -> np.ndarray:
        """A term's columns, averaged over the stand-ins at each point."""
        (inputs, shape), size = self._flat(changes, effect.term.columns()), effect.term.size
        values = effect.term.values(inputs)
        if shape[1] == 1:
            return values.dense(size).T
        if shape[0] == 1:
            return shares @ np.nan_to_num(values.dense(size)).T
        rows = (slice(at * self.count, (at + 1) * self.count) for at in range(len(shares)))
        return np.array([values.take(own).column_sums(weights, size) for own, weights in zip(rows, shares)])

    def _own_variance(self, effect: Effect, changes: Changes) -> np.ndarray | float:
        """Of a term that the covariance does not hold. It is NaN where nothing else tells it either."""
        inputs, shape = self._flat(changes, effect.term.columns())
        if effect.is_fine and effect.deviations is not None and self.record.covariance and shape[1] == 1:
            return effect.term.values(inputs).squared().combine(np.square(effect.deviations))
        band = next((term.band for term in self.record.terms if term.name == effect.term.name), None)
        if band and len(effect.term.arguments) == 1:
            layers = sum(own.term_id == effect.term_id for own in self.effects)
            stderrs = band.of(effect.term.arguments[0].evaluate(inputs)).reshape(shape)
            return np.square(stderrs.mean(axis=1)) / layers
        # An interaction with a column that is not set all but averages out.
        is_averaged = len(effect.term.arguments) > 1 and shape[1] > 1
        return 0.0 if self.record.covariance or is_averaged else np.nan
