"""Each training row's residual and influence. The design is rebuilt from the rows, so a model need not keep them."""

from functools import partial

import numpy as np

from regresso.data.census import usable
from regresso.data.prepare import joined
from regresso.data.rows import Rows
from regresso.errors import RegressoError
from regresso.inference.covariance import Influence
from regresso.learners.terms.penalised import Part, PenalisedFit
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import factorise
from regresso.model.scoring import targeted_rows
from regresso.modelfile.record import ModelRecord
from regresso.tables import Source


def _leverage(record: ModelRecord, rows: Rows, target: np.ndarray) -> np.ndarray:
    effects, centred = record.additive("Diagnostics").effects, record.coefficients.has_intercept
    if record.coefficients.method == "none":
        raise RegressoError(
            "Diagnostics are for the automatic, linear and formula models, not ridge or the lasso."
        )
    if record.coefficients.method != "bayesian":
        data = Dataset(rows.design([effect.term for effect in effects]), target, rows.weights)
        return Influence.of(factorise(data, centred)).leverage(data.design) * rows.shares() * rows.count
    parts = []
    for effect in effects:
        if "fine" in effect.variances:
            parts.append(Part(effect.term, None, effect.variances["fine"]))
        else:
            parts.append(
                Part.smooth(effect.term, rows, record.learner == "auto")
                if effect.variances
                else Part.free(effect.term)
            )
        if prior := parts[-1].prior:
            prior.variances = dict(effect.variances)
    fit = PenalisedFit(rows, parts, centred, record.predictor.transform.response)
    fit.smoother.solve()
    return fit.leverage(rows.count)


def _diagnose(record: ModelRecord, rows: Rows) -> dict[str, np.ndarray]:
    """On the transform's scale. A row of leverage 1 has no studentized residual or Cook's distance."""
    target, statistics = record.predictor.transform.forward(rows.target), record.statistics
    residuals = target - record.additive("Diagnostics").total(rows.inputs, rows.count)
    leverage = _leverage(record, rows, target)
    slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    studentized = residuals * np.sqrt(rows.shares() * rows.count / slack) / (statistics.residual_sd or np.nan)
    cooks = studentized**2 * leverage / (slack * (statistics.dof or np.nan))
    return {"residual": residuals, "leverage": leverage, "studentized": studentized, "cooks_distance": cooks}


def diagnose_table(record: ModelRecord, source: Source) -> dict[str, np.ndarray]:
    """For each row of the training table, with NaN in those that were skipped."""
    table, options, parts = targeted_rows(record, source)
    rows = joined(parts.gather(lambda part: part), 1.0)
    if rows.count != record.statistics.rows:
        raise RegressoError(
            f"Diagnostics describe the training table, which had {record.statistics.rows:,} usable rows; "
            f"this one has {rows.count:,}. For new rows use `evaluate`."
        )
    kept = np.concatenate(table.parts.gather(partial(usable, record.target.name, options.weights)))
    columns = {}
    for name, values in _diagnose(record, rows.take(np.arange(rows.count))).items():
        columns[name] = np.full(len(kept), np.nan)
        columns[name][kept] = values
    return columns
