"""A model's tables together, and their distance from its predictions."""

from dataclasses import dataclass

import numpy as np

from regresso.errors import RegressoError
from regresso.export.tables.scale import PRODUCTS, Scale, scale_of
from regresso.export.tables.term_table import TermTable
from regresso.modelfile.record import ModelRecord
from regresso.predictors.transform import LARGEST_EXPONENT
from regresso.present.exposure import moving_terms

# A table should miss its term by at most this share of the prediction or, for amounts, of the target's deviation.
TOLERANCE = 0.002
# The distance is measured at about this many points of all terms together, and within these bounds for each.
MEASURED_CELLS, MEASURED_POINTS = 2_000_000, (1000, 20_000)


@dataclass(frozen=True)
class Distance:
    """The median, 99th percentile and largest gap, in the target's units and, for factors, as `shares`."""

    points: int
    gaps: tuple[float, ...]
    shares: tuple[float, ...] | None


@dataclass(frozen=True)
class Rating:
    """`centre` is the sum with every term at its average."""

    centre: float
    tables: list[TermTable]
    scale: Scale
    distance: Distance


def _deviation(record: ModelRecord, moves: np.ndarray) -> float:
    """Of the sum of the terms. They are drawn independently, which overstates it where they offset each other."""
    r2, noise, drawn = record.statistics.r2, record.statistics.residual_sd, float(moves.std())
    return (
        min(drawn, noise / (1 - r2) ** 0.5)
        if noise and r2 and r2 < 1 and not record.objective.is_family
        else drawn
    )


def _sizes(gaps: np.ndarray) -> tuple[float, ...]:
    return tuple(np.quantile(np.abs(gaps), [0.5, 0.99, 1]).tolist())


def rate(record: ModelRecord) -> Rating:
    additive, schemas = record.additive("Rating tables"), {column.name: column for column in record.columns}
    transform, rng = additive.transform, np.random.default_rng(0)
    tables = [TermTable(record, additive, schemas, name) for name in moving_terms(additive)]
    count = int(np.clip(MEASURED_CELLS // max(len(tables), 1), *MEASURED_POINTS))
    drawn = [table.draw(count, rng) for table in tables]
    exact = [table.exact(arguments) for table, arguments in zip(tables, drawn)]
    moves = sum(exact, np.zeros(count))
    deviation, multiplies = _deviation(record, moves), transform.function in PRODUCTS
    errors = np.zeros(count)
    for table, arguments, values in zip(tables, drawn, exact):
        table.choose_points(arguments, TOLERANCE * (1 / transform.unit if multiplies else deviation or 1.0))
        if multiplies and np.nanmax(np.abs(table.values)) * transform.unit > LARGEST_EXPONENT:
            raise RegressoError(
                f"The factors of `{table.name}` are too large to write down. Export to Python."
            )
        errors += table.read(arguments) - values
    centre = additive.intercept + sum(effect.mean for effect in additive.effects)
    z = centre + moves * (deviation / (moves.std() or 1.0))
    scale = scale_of(transform, z)
    predicted = transform.predict(z)
    gaps = scale.predict(z + errors) - predicted
    has_shares = multiplies and not transform.shift and predicted.min() > 0
    return Rating(
        centre, tables, scale, Distance(count, _sizes(gaps), _sizes(gaps / predicted) if has_shares else None)
    )
