"""The training rows that a fresh fit keeps in memory for its report, and what they show. No file holds them."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from regresso.data.prepare import Prepared
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.errors import RegressoError
from regresso.modelfile.record import ModelRecord
from regresso.predictors.ensemble import Switch
from regresso.predictors.stacked import Stacked
from regresso.tables.table import row_number

# A table of up to so many cells is kept whole. Of a larger one, a sample has the second figure, and these rows at most.
WHOLE_CELLS, SAMPLE_CELLS, SAMPLE_ROWS = 1_000_000, 60_000, 10_000


@dataclass
class TrainingRows:
    """`locate` words where the rows at some sorted places stand in the table, or gives None if that is not known."""

    rows: Rows
    is_whole: bool
    locate: Callable[[np.ndarray], list[str] | None]

    @classmethod
    def of(cls, prepared: Prepared) -> "TrainingRows":
        """The rows are copied, as the caller may change its arrays. A large table is not kept alive."""
        training, width = prepared.training, 1 + len(prepared.training.sample.inputs)
        if not training.is_streamed and training.count * width <= WHOLE_CELLS:
            return cls(deepcopy(training.sample), True, prepared.locate)
        chosen = training.positions(min(SAMPLE_ROWS, max(SAMPLE_CELLS // width, 100)))
        rows, has_places = training.sample.take(chosen), not prepared.skipped
        places = chosen if rows.positions is None else rows.positions
        return cls(rows, False, lambda at: list(map(row_number, places[at].tolist())) if has_places else None)


@dataclass
class Residuals:
    """For each row. `actual` and `predicted` are in the target's units, and `scaled` in standard deviations."""

    actual: np.ndarray
    predicted: np.ndarray
    scaled: np.ndarray
    leverage: np.ndarray | None = None
    cooks_distance: np.ndarray | None = None


def residuals_of(record: ModelRecord, kept: TrainingRows) -> Residuals:
    """Leverage needs all the rows, and a model for which it is worked out."""
    from regresso.assess.diagnostics import diagnose

    rows = kept.rows
    actual, predicted = map(rows.as_totals, (rows.target, record.predictor.predict(rows.inputs, rows.count)))
    with np.errstate(all="ignore"):
        if kept.is_whole and rows.count == record.statistics.rows and not record.timeline:
            try:
                found = diagnose(record, Training.in_memory(rows))
            except RegressoError:
                pass
            else:
                return Residuals(
                    actual, predicted, found["studentized"], found["leverage"], found["cooks_distance"]
                )
        errors = np.subtract(*record.predictor.fitted_scale(rows.inputs, rows.target, rows.count))
        errors = errors * np.sqrt(rows.shares())
        errors /= np.abs(errors[is_known := np.isfinite(errors)]).max(initial=0.0)
        # Each group's fit has its own noise.
        predictor = record.predictor
        places = (
            predictor.places(rows.inputs) + 1 if isinstance(predictor, Stacked | Switch) else is_known * 1
        )
        variances = np.bincount(places, np.nan_to_num(errors) ** 2) / np.bincount(places, is_known)
        return Residuals(actual, predicted, errors / np.sqrt(variances[places]))
