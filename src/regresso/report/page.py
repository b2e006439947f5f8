"""What goes into each part of the page, and into a notebook's card."""

from typing import Any

import numpy as np

from regresso import __version__
from regresso.errors import counted, listing
from regresso.modelfile.record import ModelRecord
from regresso.present.groups import group_count
from regresso.present.profiles.leading import ColumnView, Leading
from regresso.present.training_rows import TrainingRows, residuals_of
from regresso.present.wording import loss_in_words, number, outliers_in_words, shows_coefficients, title_of
from regresso.report import findings, inference, tables, what_if
from regresso.report.caveats import caveats
from regresso.report.charts import errors, profiles, tuning
from regresso.report.charts.selection import Selection, has_bands
from regresso.report.rendering import script_of, source, templates
from regresso.report.scales import figures

# The overview lists only this many columns, so that it can be read at a glance.
MOST_DRIVERS = 7
# This many outlying rows are named, which fills about a line.
MOST_OUTLIERS = 20
# The what-if panel folds away any inputs past this many.
MOST_INPUTS = 12


def page_html(record: ModelRecord, kept: TrainingRows | None) -> str:
    # A model may have no prediction, or an enormous one, for some values. Charts leave such points out.
    with np.errstate(all="ignore"):
        selection = Selection(record, kept.rows if kept and kept.is_whole else None)
        parts = _overview(selection.leading) | _predictions(selection) | _what_if(selection.leading)
        parts |= _errors(selection.leading, kept) | _workings(record)
    return templates().get_template("page.html").render(parts)


def card_html(record: ModelRecord) -> str:
    with np.errstate(all="ignore"):
        return templates().get_template("notebook.html").render(_overview(Leading(record)))


def _in_words(view: ColumnView) -> str:
    words = ", ".join(filter(None, [view.words, profiles.with_companions(view.companions)]))
    return words + f"; depends on {', '.join(view.depends_on)}" * bool(view.depends_on)


def _overview(leading: Leading) -> dict[str, Any]:
    """How good the model is, what drives it and what to distrust."""
    record, drivers = leading.record, leading.drivers[:MOST_DRIVERS]
    found, rest = record.validation, len(leading.drivers) - len(drivers) + leading.undrawn
    facts = [f"Fitted to {counted(record.statistics.rows, 'row')}"]
    facts += filter(None, [loss_in_words(record)])
    facts += [
        f"{'with the known errors' if record.known_errors else 'weighted by'} `{record.weights}`"
    ] * bool(record.weights)
    return {
        "title": title_of(record),
        "target": record.target.name,
        "formula": record.formula,
        "basis": ", ".join(facts)
        + (f". Tested by {found.method}, on {counted(found.scores.rows, 'row')}." if found else "."),
        "verdict": findings.verdict(record),
        "figures": findings.figures(record),
        "drivers": [
            (view.variable.name, _in_words(view), number(view.swing, 3), 100 * view.swing / drivers[0].swing)
            for view in drivers
        ],
        "smaller": counted(rest, "other column") if rest > 0 else "",
        "caveats": caveats(record, leading.alike()),
        "equation": tables.equation(record),
        "has_coefficients": shows_coefficients(record),
    }


def _predictions(selection: Selection) -> dict[str, Any]:
    record, (series, count) = selection.record, selection.series
    return {
        "horizons": tables.horizon_listing(record),
        "forecasts": selection.forecasts,
        "forecast_remarks": findings.about_forecasts(series, count, bool(record.groups)),
        "fit": selection.fit,
        "plate": selection.plate,
        "other_curves": group_count(record) - len(selection.plate),
        "groups": tables.group_listing(record),
        "profiles": selection.columns,
        "pairs": selection.pairs,
        "is_grouped": bool(record.groups),
        "profile_remarks": findings.about_profiles(selection.leading, has_bands(selection.columns)),
    }


def _what_if(leading: Leading) -> dict[str, Any]:
    record = leading.record
    panel = what_if.panel_of(record, [view.variable.name for view in leading.columns])
    found: dict[str, Any] = {"panel": panel if panel and panel.fields else None, "most_inputs": MOST_INPUTS}
    if not (panel and panel.fields):
        return (
            found | {"no_panel": "" if panel else what_if.why_absent(record)} | script_of(source("hover.js"))
        )
    rate = record.predictor.predict({name: np.array([value]) for name, value in panel.row.items()}, 1)
    helpers = ["hover.js", "arithmetic.js", *["quantiles.js"] * panel.needs_quantiles]
    script = script_of(*map(source, helpers), panel.code, source("what_if.js"))
    return found | {"no_panel": "", "usual_prediction": figures(rate)[0] or "none"} | script


def _errors(leading: Leading, kept: TrainingRows | None) -> dict[str, Any]:
    record, learning = leading.record, leading.record.learning
    found, held = residuals_of(record, kept) if kept else None, record.plot_data.errors
    names = [view.variable.name for view in leading.drivers if not view.variable.cycle]
    return {
        "errors": errors.error_charts(held, record.target.name, record.objective.quantile) if held else [],
        "residuals": errors.residual_charts(found, record.objective) if found else [],
        "worst": tables.worst_listing(record, kept, found, names) if kept and found else None,
        "sampled_rows": kept.rows.count if kept and not kept.is_whole else 0,
        "tuning": [
            tuning.error_chart(curve)
            for curve in ([learning] if learning and len(learning.values) > 1 else []) + list(record.curves)
        ],
        "lacks_rows": kept is None,
    }


def _workings(record: ModelRecord) -> dict[str, Any]:
    """The model itself, and what was done to the data."""
    transform, predictor = record.predictor.transform, record.predictor
    is_transformed = transform.function != "identity" and not transform.is_link
    steps = [note.text for note in record.notes if not note.is_warning]
    if record.outlier_count:
        steps.append(outliers_in_words(record, MOST_OUTLIERS))
    if record.exposure:
        steps.append(
            f"Fitted the rate per unit of `{record.exposure}`. Each prediction is its rate times that column."
        )
    if (predictor.additive or predictor.curve) and is_transformed:
        steps.append(
            f"Fitted `{transform.describe(record.target.name)}`, and turned predictions back into the target's units."
        )
    if gappy := [column.name for column in record.columns if column.gaps]:
        steps.append(f"Kept the rows with missing values in {listing(gappy)}, and modelled those too.")
    return {
        "is_curve": predictor.curve is not None,
        "has_dates": any(column.type.kind == "date" for column in record.columns),
        "is_transformed": is_transformed,
        "rules": tables.rules(record),
        "terms": tables.term_listing(record),
        "coefficients": tables.coefficient_listing(record) if record.coefficients.terms else None,
        "inference": inference.listings(record),
        "steps": steps,
        "version": __version__,
    }
