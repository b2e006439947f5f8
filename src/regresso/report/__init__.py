"""A model as one HTML page, or as a card in a notebook. Neither has a script, or loads anything."""

import os
import re
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from regresso import __version__
from regresso.errors import counted, listing, printable
from regresso.files import replacing
from regresso.modelfile.record import ModelRecord
from regresso.present.curves import fit_view
from regresso.present.groups import group_count, group_fits
from regresso.present.summary import loss_in_words, number, outliers_in_words, shows_coefficients, title_of
from regresso.present.views import MapView, View, effect_scale, has_bands, leading_views
from regresso.report import charts, findings, tables

# A model keeps the counts behind this many charts of terms.
MOST_CHARTS = 12
# A plate's curves are drawn up to this many, which is a whole one of 96 wells.
MOST_CURVES = 96
# The overview lists only this many terms, so that it can be read at a glance.
MOST_DRIVERS = 7
# This many outlying rows are named, which fills about a line.
MOST_OUTLIERS = 20


def write_report(record: ModelRecord, path: str | os.PathLike[str]) -> None:
    views = leading_views(record, MOST_CHARTS)
    page = _templates().get_template("page.html").render(_overview(record, views) | _details(record, views))
    with replacing(path) as stream:
        stream.write(page.encode())


def notebook_html(record: ModelRecord) -> str:
    facts = _overview(record, leading_views(record, MOST_DRIVERS))
    return _templates().get_template("notebook.html").render(facts)


def _prose(text: str) -> Markup:
    """Escaped, with what stands between backticks set as a name."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["prose"] = _prose
    return environment


def _smaller(record: ModelRecord, shown: int) -> str:
    rest = sum(term.importance > 0 for term in record.terms) - shown
    return counted(rest, "smaller term") if rest > 0 else ""


def _overview(record: ModelRecord, views: list[View]) -> dict[str, Any]:
    """How good the model is, what drives it and what to distrust."""
    terms = [term for term in record.terms if term.importance > 0]
    found = record.validation
    words = {view.name: findings.shape_in_words(view) for view in views}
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
            (t.name, words.get(t.name, ""), number(t.importance, 3), 100 * t.importance / terms[0].importance)
            for t in terms[:MOST_DRIVERS]
        ],
        "smaller": _smaller(record, MOST_DRIVERS),
        "caveats": findings.caveats(record),
        "equation": tables.equation(record),
        "has_coefficients": shows_coefficients(record),
    }


def _details(record: ModelRecord, views: list[View]) -> dict[str, Any]:
    transform = record.predictor.transform
    errors = record.plot_data.errors
    is_additive = record.predictor.additive is not None
    log_unit = transform.unit if is_additive and transform.function == "log" else None
    shifted = record.target.name + f" + {transform.shift:g}" * bool(transform.shift)
    tuning = [
        charts.error_curve(curve, f"Choosing the {curve.over}", "The upright line marks the choice.")
        for curve in record.curves
    ]
    if (curve := record.learning) and len(curve.values) > 1:
        caption = "If the held-out error still falls at the right, more rows would help."
        tuning.insert(0, charts.error_curve(curve, "Learning curve", caption))
    steps = [note.text for note in record.notes if not note.is_warning]
    if record.outlier_count:
        steps.append(outliers_in_words(record, MOST_OUTLIERS))
    if record.exposure:
        steps.append(
            f"Fitted the rate per unit of `{record.exposure}`. Each prediction is its rate times that column."
        )
    if (is_additive or record.predictor.curve) and transform.function != "identity" and not transform.is_link:
        steps.append(
            f"Fitted `{transform.describe(record.target.name)}`, and turned predictions back into the target's units."
        )
    if gappy := [column.name for column in record.columns if column.gaps]:
        steps.append(f"Kept the rows with missing values in {listing(gappy)}, and modelled those too.")
    fit, plate = fit_view(record), group_fits(record, MOST_CURVES)
    return {
        "is_curve": record.predictor.curve is not None,
        "fit": charts.fit_charts(fit) if fit else [],
        "plate": charts.plate_charts(plate),
        "other_curves": group_count(record) - len(plate),
        "horizons": tables.horizon_listing(record),
        "groups": tables.group_listing(record),
        "is_additive": is_additive,
        "multiplies": bool(log_unit),
        "scale": shifted if log_unit else effect_scale(record),
        "has_dates": any(column.type.kind == "date" for column in record.columns),
        "is_transformed": transform.function != "identity" and not transform.is_link,
        "undrawn": _smaller(record, len(views)),
        "has_bands": has_bands(views),
        "effects": [
            charts.effect_chart(v, log_unit) for v in views if not (fit or plate or isinstance(v, MapView))
        ],
        "maps": [charts.effect_chart(v, log_unit) for v in views if isinstance(v, MapView)],
        "errors": charts.error_charts(errors, record.target.name) if errors else [],
        "tuning": tuning,
        "lacks_learning": record.validation is not None and record.learning is None,
        "rules": tables.rules(record),
        "terms": tables.term_listing(record),
        "coefficients": tables.coefficient_listing(record) if record.coefficients.terms else None,
        "steps": steps,
        "version": __version__,
    }
