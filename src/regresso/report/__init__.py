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
from regresso.model.additive import Additive
from regresso.model.contents import Contents
from regresso.model.summary import TITLES, number
from regresso.model.views import MapView, View, effect_scale, has_bands, leading_views
from regresso.report import charts, findings, tables

MOST_CHARTS = 12
MOST_DRIVERS = 7
MOST_OUTLIERS = 20


def write_report(contents: Contents, path: str | os.PathLike[str]) -> None:
    views = leading_views(contents, MOST_CHARTS)
    page = (
        _templates().get_template("page.html").render(_overview(contents, views) | _details(contents, views))
    )
    with replacing(path) as stream:
        stream.write(page.encode())


def notebook_html(contents: Contents) -> str:
    facts = _overview(contents, leading_views(contents, MOST_DRIVERS))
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


def _smaller(contents: Contents, shown: int) -> str:
    rest = sum(term.importance > 0 for term in contents.terms) - shown
    return counted(rest, "smaller term") if rest > 0 else ""


def _overview(contents: Contents, views: list[View]) -> dict[str, Any]:
    """How good the model is, what drives it and what to distrust."""
    terms, found = [term for term in contents.terms if term.importance > 0], contents.validation
    words = {view.name: findings.shape_in_words(view) for view in views}
    facts = [f"Fitted to {counted(contents.statistics.rows, 'row')}"]
    facts += [f"under {contents.loss} loss"] * (contents.loss != "squared")
    facts += [f"weighted by `{contents.weights}`"] * bool(contents.weights)
    return {
        "title": f"{TITLES.get(contents.family, f'{contents.family.capitalize()} model')} of {contents.target.name}",
        "target": contents.target.name,
        "formula": contents.formula,
        "basis": ", ".join(facts)
        + (f". Tested by {found.method}, on {counted(found.scores.rows, 'row')}." if found else "."),
        "verdict": findings.verdict(contents),
        "figures": findings.figures(contents),
        "drivers": [
            (t.name, words.get(t.name, ""), number(t.importance, 3), 100 * t.importance / terms[0].importance)
            for t in terms[:MOST_DRIVERS]
        ],
        "smaller": _smaller(contents, MOST_DRIVERS),
        "doubts": findings.doubts(contents),
        "equation": tables.equation(contents),
        "has_coefficients": contents.family != "auto" and bool(contents.coefficients.terms),
    }


def _details(contents: Contents, views: list[View]) -> dict[str, Any]:
    link, errors = contents.predictor.link, contents.portrait.errors
    is_additive = isinstance(contents.predictor, Additive)
    log_unit = link.unit if is_additive and link.transform == "log" else None
    shifted = contents.target.name + f" + {link.shift:g}" * bool(link.shift)
    tuning = [
        charts.error_curve(curve, f"Choosing the {curve.over}", "The upright line marks the choice.")
        for curve in contents.curves
    ]
    if (curve := contents.learning) and len(curve.values) > 1:
        caption = "If the held-out error still falls at the right, more rows would help."
        tuning.insert(0, charts.error_curve(curve, "Learning curve", caption))
    steps = [note for note in contents.notes if not findings.is_warning(note)]
    if outliers := contents.outliers:
        places = ", ".join(outliers[:MOST_OUTLIERS]) + ", …" * (len(outliers) > MOST_OUTLIERS)
        steps.append(f"Treated {counted(len(outliers), 'row')} as outliers: {places}.")
    if is_additive and link.transform != "identity":
        steps.append(
            f"Fitted `{link.describe(contents.target.name)}`, and turned predictions back into the target's units."
        )
    if gappy := [column.name for column in contents.columns if column.gaps]:
        steps.append(f"Kept the rows with missing values in {listing(gappy)}, and modelled those too.")
    return {
        "is_additive": is_additive,
        "multiplies": bool(log_unit),
        "scale": shifted if log_unit else effect_scale(contents),
        "has_dates": any(column.type.kind == "date" for column in contents.columns),
        "is_transformed": link.transform != "identity",
        "undrawn": _smaller(contents, len(views)),
        "has_bands": has_bands(views),
        "effects": [charts.effect_chart(v, log_unit) for v in views if not isinstance(v, MapView)],
        "maps": [charts.effect_chart(v, log_unit) for v in views if isinstance(v, MapView)],
        "errors": charts.error_charts(errors, contents.target.name) if errors else [],
        "tuning": tuning,
        "lacks_learning": contents.validation is not None and contents.learning is None,
        "rules": tables.rules(contents),
        "terms": tables.term_listing(contents),
        "coefficients": tables.coefficient_listing(contents) if contents.coefficients.terms else None,
        "steps": steps,
        "version": __version__,
    }
