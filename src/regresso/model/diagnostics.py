"""Each training row's residual and influence. The design is rebuilt from the rows, so a model need not keep them."""

from functools import partial

import numpy as np

from regresso.errors import RegressoError
from regresso.inference.covariance import Influence
from regresso.linalg.dataset import Dataset
from regresso.linalg.factor import factorise
from regresso.model.census import usable
from regresso.model.contents import Contents
from regresso.model.penalised import Part, PenalisedFit
from regresso.model.prepare import joined
from regresso.model.rows import Rows
from regresso.model.scoring import targeted_rows
from regresso.tables import Source


def _leverage(contents: Contents, rows: Rows, target: np.ndarray) -> np.ndarray:
    effects, centred = contents.additive("Diagnostics").effects, contents.coefficients.has_intercept
    if contents.coefficients.method == "none":
        raise RegressoError(
            "Diagnostics are for the automatic, linear and formula models, not ridge or the lasso."
        )
    if contents.coefficients.method != "bayesian":
        data = Dataset(rows.design([effect.term for effect in effects]), target, rows.weights)
        return Influence.of(factorise(data, centred)).leverage(data.design) * rows.shares() * rows.count
    parts = []
    for effect in effects:
        if "fine" in effect.variances:
            parts.append(Part(effect.term, None, effect.variances["fine"]))
        else:
            parts.append(
                Part.smooth(effect.term, rows, contents.family == "auto")
                if effect.variances
                else Part.free(effect.term)
            )
        if prior := parts[-1].prior:
            prior.variances = dict(effect.variances)
    fit = PenalisedFit(rows, parts, centred, contents.predictor.link.response)
    fit.smoother.solve()
    return fit.leverage(rows.count)


def _diagnose(contents: Contents, rows: Rows) -> dict[str, np.ndarray]:
    """On the link's scale. A row of leverage 1 has no studentized residual or Cook's distance."""
    target, statistics = contents.predictor.link.forward(rows.target), contents.statistics
    residuals = target - contents.additive("Diagnostics").total(rows.inputs, rows.count)
    leverage = _leverage(contents, rows, target)
    slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    studentized = residuals * np.sqrt(rows.shares() * rows.count / slack) / (statistics.residual_sd or np.nan)
    cooks = studentized**2 * leverage / (slack * (statistics.dof or np.nan))
    return {"residual": residuals, "leverage": leverage, "studentized": studentized, "cooks_distance": cooks}


def diagnose_table(contents: Contents, source: Source) -> dict[str, np.ndarray]:
    """For each row of the training table, with NaN in those that were skipped."""
    table, options, parts = targeted_rows(contents, source)
    rows = joined(parts.gather(lambda part: part), 1.0)
    if rows.count != contents.statistics.rows:
        raise RegressoError(
            f"Diagnostics describe the training table, which had {contents.statistics.rows:,} usable rows; "
            f"this one has {rows.count:,}. For new rows use `evaluate`."
        )
    kept = np.concatenate(table.parts.gather(partial(usable, contents.target.name, options.weights)))
    columns = {}
    for name, values in _diagnose(contents, rows.take(np.arange(rows.count))).items():
        columns[name] = np.full(len(kept), np.nan)
        columns[name][kept] = values
    return columns
