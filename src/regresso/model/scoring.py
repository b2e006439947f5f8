"""Reading new rows as a model knows its columns, and all that it can say of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.data.census import take_census
from regresso.data.derived import with_column
from regresso.data.prepare import row_parts
from regresso.data.roles import Roles
from regresso.data.rows import Rows
from regresso.data.schema import inputs_of
from regresso.data.training import Training
from regresso.errors import DataError, RegressoError
from regresso.inference.coefficients import check_level
from regresso.model.flags import flag_masks, flag_texts
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import rows_by_place
from regresso.predictors.intervals import FamilyIntervals
from regresso.runtime.parts import Parts
from regresso.tables import CellSource, ColumnType, Scan, Source, scan
from regresso.tables.sources.source import each_part

if TYPE_CHECKING:
    from regresso.model.results.by_group import ByGroup


@dataclass
class Scoring:
    """Some new rows, read once."""

    record: ModelRecord
    inputs: dict[str, np.ndarray]
    n_rows: int
    notes: tuple[str, ...] = ()
    weights: np.ndarray | None = None

    @cached_property
    def rates(self) -> np.ndarray:
        """The predictions for one unit of any exposure."""
        return self.record.predictor.predict(self.inputs, self.n_rows)

    def _as_totals(self, rates: np.ndarray) -> np.ndarray:
        return rates * self.inputs[self.record.exposure] if self.record.exposure else rates

    @cached_property
    def predictions(self) -> np.ndarray:
        return self._as_totals(self.rates)

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """NaN if the model has no held-out errors to tell by."""
        check_level(level)
        record = self.record
        if record.intervals is None:
            return np.full(self.n_rows, np.nan), np.full(self.n_rows, np.nan)
        weights = self.weights if record.weights else np.ones(self.n_rows) if record.exposure else None
        weights = None if weights is None else self._as_totals(weights)
        bounds = record.intervals.bounds(
            record.predictor, record.covariance, self.inputs, self.rates, level, weights
        )
        lower, upper = (self._as_totals(record.predictor.transform.limited(bound)) for bound in bounds)
        if isinstance(record.intervals, FamilyIntervals) and record.intervals.exposure:
            # Dividing a count by its exposure and multiplying again must not cost it its place on a bound.
            return lower.round(9), upper.round(9)
        return lower, upper

    def band(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        from regresso.model.bands import band_of

        lower, upper = band_of(self.record, self.inputs, self.n_rows, check_level(level))
        return self._as_totals(lower), self._as_totals(upper)

    @cached_property
    def flagged(self) -> dict[str, np.ndarray]:
        return flag_masks(self.record, self.inputs, self.rates)

    def flags(self) -> list[str]:
        return flag_texts(self.flagged, self.n_rows)

    def explanation(self) -> dict[str, np.ndarray]:
        base, shares = self.record.additive("Explanations").explain(self.inputs, self.n_rows)
        return {"baseline": self._as_totals(np.full(self.n_rows, base))} | {
            f"effect of {t.name}": self._as_totals(shares[t.name]) for t in self.record.terms
        }


class _GroupScoring(Scoring):
    """Each row is scored by the fit of its group. Plain least squares serves all groups at once."""

    @cached_property
    def _groups(self) -> "ByGroup":
        from regresso.model.results.by_group import ByGroup

        return ByGroup(self.record)

    def _by_group(
        self, columns_of: Callable[[Scoring], dict[Any, np.ndarray]], fill: Any = np.nan
    ) -> dict[Any, np.ndarray]:
        found: dict[Any, np.ndarray] = defaultdict(lambda: np.full(self.n_rows, fill))
        for place, rows in rows_by_place(self._groups.predictor.places(self.inputs)):
            inputs, weights = {name: x[rows] for name, x in self.inputs.items()}, self.weights
            own = Scoring(
                self._groups.record(place),
                inputs,
                len(rows),
                weights=None if weights is None else weights[rows],
            )
            for name, values in columns_of(own).items():
                found[name][rows] = values
        return found

    def _bounds(self, level: float, of_mean: bool) -> tuple[np.ndarray, np.ndarray]:
        if fits := self._groups.stacked:
            return fits.bounds(self.inputs, self.n_rows, check_level(level), self.weights, of_mean)
        found = self._by_group(
            lambda own: dict(enumerate(own.band(level) if of_mean else own.interval(level)))
        )
        return found[0], found[1]

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self._bounds(level, of_mean=False)

    def band(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return self._bounds(level, of_mean=True)

    @cached_property
    def flagged(self) -> dict[str, np.ndarray]:
        groups, name = self._groups, self._groups.schema.name
        masks = {f"no fit for this {name}": groups.predictor.places(self.inputs) < 0}
        if fits := groups.stacked:
            masks |= flag_masks(self.record, self.inputs, self.rates)
            masks[f"never seen in this {name}"] = fits.strays(self.inputs, self.n_rows)
        else:
            masks |= self._by_group(lambda own: own.flagged, False)
        same = f"unseen level in {name}", f"missing {name}"
        return {flag: mask for flag, mask in masks.items() if mask.any() and flag not in same}

    def explanation(self) -> dict[str, np.ndarray]:
        """Every part of a table has the same columns. A term that a group's model lacks adds nothing."""
        found, nothing = self._by_group(Scoring.explanation, 0.0), 0 * self.predictions
        records = self._groups.groups.records or [self._groups.record(0)]
        names = ["baseline", *(f"effect of {term.name}" for record in records for term in record.terms)]
        return {name: found[name] + nothing for name in names}


def scoring_of(record: ModelRecord, *rows: Any, **more: Any) -> Scoring:
    return (_GroupScoring if record.groups else Scoring)(record, *rows, **more)


def has_intervals(record: ModelRecord) -> bool:
    return bool(record.all_intervals or (record.groups and record.groups.stack))


def _require_alike(earlier: dict[tuple[str, str], str], types: dict[str, ColumnType], source: str) -> None:
    """A part that could be read either way follows the model, so a later one may show that to have been wrong."""
    for name, found in types.items():
        for option, value in [("--date-order", found.date_order), ("--decimal", found.decimal)]:
            if value and earlier.setdefault((name, option), value) != value:
                raise DataError(
                    f"In {source}, column `{name}` reads as `{value}`, but earlier rows were read as "
                    f"`{earlier[name, option]}`. Say which is right with {option}."
                )


def scorings(
    record: ModelRecord, source: Source, every_column: bool = False, weighted: bool = False
) -> Iterator[tuple[CellSource, Scoring]]:
    """Each part of the table that has rows. Its cells include `every_column`, or only those that the model uses.

    With `weighted`, the model's column of weights is read too, if the table has it and the intervals follow it.
    """
    known, is_empty = {column.name: column.type for column in record.columns}, True
    earlier: dict[tuple[str, str], str] = {}
    source.resolve(known, known)
    weighted = weighted and (any(own.by_weight for own in record.all_intervals) or bool(record.groups))
    extra = [name for name in source.names if weighted and name == record.weights]
    names = dict.fromkeys([*known, *extra])
    for part in each_part(source, None if every_column else names):
        table = part.read(names, numeric=extra, known=known)
        _require_alike(earlier, table.types, table.source)
        if table.n_rows:
            is_empty = False
            if record.exposure and (is_negative := table.columns[record.exposure].values < 0).any():
                place = table.locate(int(is_negative.argmax()))
                raise DataError(
                    f"In {table.source}, the exposure `{record.exposure}` is negative at {place}."
                )
            weights = record.weights_from(table.columns[extra[0]].values) if extra else None
            yield (
                part,
                scoring_of(record, inputs_of(record.columns, table), table.n_rows, table.notes, weights),
            )
    if is_empty:
        raise source.no_rows()


def targeted_rows(
    record: ModelRecord, source: Source, complete: tuple[str, ...] = (), beside: str | None = None
) -> tuple[Scan, Roles, Parts[Rows]]:
    """The rows that have a target and the `complete` columns, with any weights that the table has, as given.

    A column `beside` those that the model reads comes as the rows' `groups`.
    """
    roles = Roles(
        record.target.name,
        record.weights if record.weights in source.names else None,
        group=beside,
        exposure=record.exposure,
        known_errors=record.known_errors,
    )
    targets = record.response.columns if record.response else (record.target,)
    known = {column.name: column.type for column in (*targets, *record.columns)}
    found = scan(
        source, dict.fromkeys([*known, *roles.others, *complete]), numeric=roles.amounts, known=known
    )
    found.require_levels([*known, *roles.others])
    if record.response:
        found = with_column(found, roles.target, record.response.expression)
    roles = roles.needing(complete, found.heading)
    take_census(found, roles)  # It refuses a table without targets, or with wrong weights.
    return found, roles, row_parts(found, roles, record.columns)


def diagnose_table(record: ModelRecord, source: Source) -> dict[str, np.ndarray]:
    """For each row of the training table, with NaN in those that were skipped."""
    from regresso.assess.diagnostics import diagnose

    table, roles, parts = targeted_rows(record, source, record.complete)
    rows, kept = (
        Rows.joined(parts.gather(lambda part: part)),
        np.concatenate(table.parts.gather(roles.usable)).nonzero()[0],
    )
    fits: Iterable[tuple[ModelRecord, np.ndarray]] = [(record, np.arange(rows.count))]
    if record.groups:
        from regresso.model.results.by_group import ByGroup

        groups = ByGroup(record)
        fits = (
            (groups.record(place), own) for place, own in rows_by_place(groups.predictor.places(rows.inputs))
        )
    columns: dict[str, np.ndarray] = defaultdict(lambda: np.full(table.heading.n_rows, np.nan))
    for fit, own in fits:
        has_singletons = fit.analysis and fit.analysis.absorbed
        if len(own) != fit.statistics.rows and not has_singletons:
            raise RegressoError(
                f"Diagnostics describe the training table, which had {fit.statistics.rows:,} usable rows; "
                f"this one has {len(own):,}. For new rows use `evaluate`."
            )
        for name, values in diagnose(
            fit, Training.in_memory(rows.take(own) if record.groups else rows)
        ).items():
            columns[name][kept[own]] = values
    return columns
