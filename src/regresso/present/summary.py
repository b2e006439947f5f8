"""A model in a screenful of plain text."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from regresso.errors import counted, printable
from regresso.inference.wald import NORMAL_DOF, Test
from regresso.learners.catalogue import saved_entry
from regresso.modelfile.record import ModelRecord
from regresso.objectives.objective import ObjectiveRecord
from regresso.present.groups import first_fit
from regresso.present.horizons import baseline_in_words, duration, has_fair_baseline, horizon_table
from regresso.present.wording import (
    MOST_COEFFICIENTS,
    MOST_LINES,
    PlainText,
    aligned,
    loss_in_words,
    modelled,
    number,
    outliers_in_words,
    rules_of,
    shows_coefficients,
    title_of,
)
from regresso.terms.curve_formula import calls_named_curve

# The length of the bar beside the most important term, in characters.
BAR_LENGTH = 20
# Smaller p-values are shown as a bound, as they rest on the far tail of an approximate distribution.
LEAST_P_VALUE = 1e-16


def _errors(record: ModelRecord) -> list[str]:
    if not (found := record.validation):
        return []
    scores = found.scores
    objective, own = record.objective, []
    if found.loss:
        constant = (
            "mean"
            if objective.predicts_mean
            else "median"
            if objective.quantile in (None, 0.5)
            else "quantile"
        )
        own.append(
            f"  {objective.measure[0].upper()}{objective.measure[1:]} {number(found.loss.mean)} "
            f"± {number(found.loss.stderr, 2)}, against {number(found.loss.baseline)} for predicting the {constant}"
        )
    if objective.quantile and found.share_below is not None:
        own.append(f"  {found.share_below:.1%} of the targets were at or below the predicted quantile")
    ending = f"R² {'undefined' if scores.r2 is None else f'{scores.r2:.4f}'}"
    if found.forecast:  # R² compares with the mean, which any forecast of a wandering series beats.
        ending = f"for forecasts up to {duration(record, found.forecast.scored_horizon)} ahead"
    return [
        f"Validated by {found.method} ({counted(scores.rows, 'row')})",
        *own,
        f"  RMSE {number(scores.rmse)} ± {number(scores.rmse_stderr, 2)}"
        + f", against {number(found.baseline_rmse)} for {baseline_in_words(record)}"
        * has_fair_baseline(record),
        f"  MAE {number(scores.mae)}, {ending}",
    ]


def _horizons(record: ModelRecord) -> list[str]:
    rows = [[label, number(own), number(naive)] for label, own, naive in horizon_table(record)]
    return aligned(["ahead", "RMSE", baseline_in_words(record)], rows, "<>>", "other") if rows else []


def _terms(record: ModelRecord) -> list[str]:
    terms = [term for term in record.terms if term.importance > 0]
    bars = ["#" * round(BAR_LENGTH * min(1.0, term.importance / terms[0].importance)) for term in terms]
    rows = [[term.name, term.shape, number(term.importance, 3), bar] for term, bar in zip(terms, bars)]
    return aligned(["term", "shape", "importance", ""], rows, "<<><", "smaller term") if rows else []


def p_in_words(p: float | None) -> str:
    return f"<{LEAST_P_VALUE:g}" if p is not None and p < LEAST_P_VALUE else number(p, 2)


def _interval(lower: float, upper: float) -> str:
    return "" if math.isnan(lower) else f"{number(lower)} to {number(upper)}"


def _parameters(record: ModelRecord) -> list[str]:
    """Of a curve. That one of them is zero is seldom the question, so intervals stand in the place of tests."""
    found, columns = record.coefficients, record.coefficients.columns()
    rows = [
        [term, number(value, 6), "fixed" if term in found.fixed else number(error), _interval(lower, upper)]
        for term, value, error, lower, upper in zip(
            found.terms, found.estimates, found.stderrs, columns["lower"], columns["upper"]
        )
    ]
    header = ["parameter", "estimate", f"stderr ({found.method})", "95% interval"]
    return aligned(header, rows, "<>>>", "other", MOST_COEFFICIENTS)


def _coefficients(record: ModelRecord) -> list[str]:
    found = record.coefficients
    if not shows_coefficients(record):
        return []
    if found.method is None:
        rows = [[term, number(value, 6)] for term, value in zip(found.terms, found.estimates) if value]
        return aligned(["coefficient", "estimate"], rows, "<>", "other")
    if record.predictor.curve:
        return _parameters(record)
    columns = enumerate(zip(found.terms, found.estimates, found.stderrs, found.columns()["p_value"]))
    rows = [
        [
            term,
            number(value, 6),
            number(error),
            number(value / error, 3) if error and at not in found.p_values else "",
            p_in_words(p),
        ]
        for at, (term, value, error, p) in columns
    ]
    header = [
        "coefficient",
        "estimate",
        f"stderr ({found.method})",
        "z" if found.dof >= NORMAL_DOF else "t",
        "p",
    ]
    whole = ["  Beside a curve, p is that of the whole curve."] * any(
        p is not None for p in found.p_values.values()
    )
    return aligned(header, rows, "<>>>>", "other", MOST_COEFFICIENTS) + whole


def _test_in_words(test: Test) -> str:
    on = f"{test.df:g}" + f" and {test.dof:,.6g}" * (test.distribution == "F")
    name = "F" if test.distribution == "F" else "chi-squared"
    return f"{name} {number(test.statistic)} on {on} degrees of freedom, p {p_in_words(test.p_value)}"


def _components(record: ModelRecord) -> list[str]:
    if not (found := record.analysis and record.analysis.components):
        return []
    rows = [
        [
            own.group,
            f"{own.levels:,}",
            own.term,
            number(own.deviation),
            " ".join("" if r is None else f"{r:.2f}" for r in own.correlations),
        ]
        for own in found
    ]
    rows.append(["residual", "", "", number(record.statistics.residual_sd), ""])
    return aligned(
        ["random effect", "levels", "term", "sd", "correlation"], rows, "<><><", "other", MOST_COEFFICIENTS
    )


def _fit(record: ModelRecord) -> list[str]:
    """The figures that R gives under its coefficients."""
    analysis, own, likelihood, lines = record.analysis, record.statistics, record.likelihood, []
    figures = analysis.figures if analysis else {}
    if analysis and analysis.absorbed:
        lines.append(
            "Fixed effects: "
            + ", ".join(f"{name} ({counted(n, 'level')})" for name, n in analysis.absorbed.items())
        )
    if analysis and analysis.residuals:
        least, *quartiles, most = map(number, analysis.residuals)
        lines.append(f"Residuals from {least} to {most}, with quartiles {', '.join(quartiles)}")
    if (
        analysis
        and not analysis.components
        and record.objective == ObjectiveRecord()
        and own.residual_sd is not None
    ):
        left = own.rows - (own.dof or 0)
        lines.append(
            f"Residual standard error {number(own.residual_sd)} on {left:,.{int(left % 1 > 0)}f} degrees of freedom"
        )
        within = f", within {number(figures['within_r2'])}" if "within_r2" in figures else ""
        lines.append(f"R² {number(own.r2)}, adjusted {number(own.adjusted_r2)}{within}")
    if analysis and analysis.overall and analysis.overall.statistic is not None:
        lines.append(f"All terms: {_test_in_words(analysis.overall)}")
    lines += [
        f"First stage of {test.term}: {_test_in_words(test)}"
        for test in (analysis.first_stages if analysis else ())
    ]
    if "sargan" in figures:
        lines.append(f"Sargan's test that the instruments agree: p {p_in_words(figures['sargan_p_value'])}")
    if "chi_squared" in figures:
        lines.append(
            f"Chi-squared {number(figures['chi_squared'])}, or {number(figures['reduced_chi_squared'], 3)} "
            f"for each degree of freedom, p {p_in_words(figures['chi_squared_p_value'])}"
        )
    if likelihood and record.objective.is_family and shows_coefficients(record):
        lines.append(
            f"Deviance {number(likelihood.deviance, 6)}, dispersion {number(likelihood.dispersion)}, AIC "
            f"{number(likelihood.aic, 6)}"
        )
    elif likelihood and analysis and likelihood.aic is not None:
        restricted = (
            f"; REML criterion {number(figures['reml_criterion'], 6)}" if "reml_criterion" in figures else ""
        )
        lines.append(
            f"Log likelihood {number(likelihood.log_likelihood, 6)}, AIC {number(likelihood.aic, 6)}, "
            f"BIC {number(likelihood.bic, 6)}{restricted}"
        )
    return [f"  {line}" for line in lines]


def _groups(overview: Mapping[str, Any] | None) -> list[str]:
    if not overview:
        return []
    name, keys = next(iter(overview.items()))
    shown = range(min(len(keys), MOST_LINES))
    rows = [
        [
            str(keys[at]),
            f"{overview['rows'][at]:,}",
            "not fitted" if overview["problem"][at] else number(overview["r2"][at]),
        ]
        for at in shown
    ]
    rest = [f"  ... and {counted(len(keys) - len(rows), 'other')}, which `model.groups` gives"]
    return aligned([name, "rows", "R²"], rows, "<>>", "other") + rest * (len(keys) > len(rows))


def _spread_of_coefficients(record: ModelRecord, columns: Mapping[str, Any] | None) -> list[str]:
    """Every group's if they fit on a screen, and otherwise how each coefficient varies between them."""
    if not (columns and saved_entry(record.learner).fits_formula and columns["term"]):
        return []
    name, keys = next(iter(columns.items()))
    if len(keys) <= MOST_COEFFICIENTS:
        last, texts = "p", list(map(p_in_words, columns["p_value"]))
        fixed: tuple[str, ...] = ()
        if (first := first_fit(record)).predictor.curve:
            fixed = first.coefficients.fixed
            last, texts = "95% interval", list(map(_interval, columns["lower"], columns["upper"]))
        cells = zip(keys, columns["term"], columns["estimate"], columns["stderr"], texts)
        rows = [
            [str(key), term, number(value, 6), "fixed" if term in fixed else number(error), text]
            for key, term, value, error, text in cells
        ]
        return aligned(
            [name, "coefficient", "estimate", "stderr", last], rows, "<<>>>", "other", MOST_COEFFICIENTS
        )
    places = {term: at for at, term in enumerate(dict.fromkeys(columns["term"]))}
    codes, rows = np.array([places[term] for term in columns["term"]]), []
    for term, at in list(places.items())[:MOST_COEFFICIENTS]:
        values = columns["estimate"][(codes == at) & ~np.isnan(columns["estimate"])]
        rows.append([term, *map(number, np.quantile(values, [0.1, 0.5, 0.9]) if len(values) else [None] * 3)])
    return aligned(
        ["coefficient, over the groups", "10%", "median", "90%"], rows, "<>>>", "other", MOST_COEFFICIENTS
    )


def _rules(record: ModelRecord) -> list[str]:
    lines = (rules_of(record) or "").splitlines()
    rest = [f"  ... and {counted(len(lines) - 2 * MOST_LINES, 'more line')}, which `model.rules()` gives"]
    return [f"  {line}" for line in lines[: 2 * MOST_LINES]] + rest * (len(lines) > 2 * MOST_LINES)


def summarise(
    record: ModelRecord,
    groups: Mapping[str, Any] | None = None,
    coefficients: Mapping[str, Any] | None = None,
) -> PlainText:
    """A model by groups comes with the columns of its `groups` and its `coefficients`."""
    target = record.target.name
    transform = record.predictor.transform
    facts = [title_of(record), f"from {counted(record.statistics.rows, 'row')}", loss_in_words(record)]
    heading = [", ".join(filter(None, facts))]
    heading += [f"  {record.formula}"] if record.formula else []
    if (curve := record.predictor.curve) and calls_named_curve(record.formula or ""):
        heading.append(f"  {transform.describe(target)} = {curve.expression}")
    if transform.function != "identity" and record.predictor.additive:
        heading.append(
            f"  Terms add up on the scale of {transform.describe(modelled(record))}; "
            f"predictions are in the units of {target}."
        )
    if record.exposure:
        heading.append(f"  Terms give a rate; each prediction is that rate times {record.exposure}.")
    notes = [f"- {note.text}" for note in record.notes]
    if not record.objective.predicts_mean:
        notes.insert(0, f"- {outliers_in_words(record, MOST_LINES)}")
    sections = [
        heading,
        _errors(record),
        _horizons(record),
        [] if record.groups or curve else _terms(record),
        _coefficients(record),
        _components(record),
        _fit(record),
        _groups(groups),
        _spread_of_coefficients(record, coefficients),
        _rules(record),
        ["Notes", *notes] if notes else [],
    ]
    return PlainText(printable("\n\n".join("\n".join(lines) for lines in sections if lines)))
