"""A formula's tests, fixed effects, first stages and variance components, as tables."""

from regresso.errors import counted
from regresso.inference.wald import Test
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.results import Analysis, Likelihood
from regresso.report.tables import MOST_ROWS, Listing, p_value, signed

# By Staiger and Stock's rule of thumb, instruments are weak if their F is under this.
WEAK_INSTRUMENTS = 10


def _test(test: Test, name: str) -> list[str]:
    freedom = signed(test.df, 3) + f" and {test.dof:,.6g}" * (test.distribution == "F")
    return [name, signed(test.statistic), freedom, p_value(test.p_value)]


def _tests(analysis: Analysis) -> Listing | None:
    if not (tests := [test for test in analysis.terms if test.statistic is not None]):
        return None
    rows = [_test(test, test.term) for test in tests[:MOST_ROWS]]
    if analysis.overall and analysis.overall.statistic is not None and len(tests) > 1:
        rows.append(_test(analysis.overall, "all terms together"))
    remark = (
        "Each term is tested whole, beside all the terms that do not hold it. A small p says that it matters."
    )
    return Listing(
        ["Term", "F" if tests[0].distribution == "F" else "χ²", "Degrees of freedom", "p"], rows, remark
    )


def _fixed_effects(analysis: Analysis) -> Listing | None:
    rows = [[name, f"{levels:,}"] for name, levels in analysis.absorbed.items()]
    remark = "Each level has its own intercept, so the coefficients rest on differences within levels."
    return Listing(["Fixed effect", "Levels"], rows, remark) if rows else None


def _first_stages(analysis: Analysis) -> Listing | None:
    rows = [_test(test, test.term) for test in analysis.first_stages]
    remark = f"How strongly the instruments move each column. An F under {WEAK_INSTRUMENTS} is usually called weak."
    if (p := analysis.figures.get("sargan_p_value")) is not None:
        remark += f" Sargan's test that the instruments agree with each other has p {p_value(p)}."
    return Listing(["Column", "F", "Degrees of freedom", "p"], rows, remark) if rows else None


def _components(analysis: Analysis, noise: float | None) -> Listing | None:
    if not analysis.components:
        return None
    rows = [
        [
            f"{own.group} ({counted(own.levels, 'level')})",
            own.term,
            signed(own.deviation),
            ", ".join(signed(value, 2) for value in own.correlations) or "–",
        ]
        for own in analysis.components
    ]
    remark = "How much each coefficient differs from one level to the next, and the noise that is left."
    header = ["Group", "Term", "Standard deviation", "Correlation"]
    return Listing(header, [*rows, ["residual", "–", signed(noise), "–"]], remark)


def _fit(record: ModelRecord, analysis: Analysis) -> Listing | None:
    own, likelihood, is_family = (
        record.statistics,
        record.likelihood or Likelihood(),
        record.objective.is_family,
    )
    figures = [
        ("R²", own.r2, "on the rows that were fitted"),
        ("Adjusted R²", own.adjusted_r2, "less what so many coefficients gain by chance"),
        ("Within R²", analysis.figures.get("within_r2"), "of what the fixed effects leave"),
        ("Residual standard error", None if is_family else own.residual_sd, "the noise that is left"),
        ("Deviance", likelihood.deviance if is_family else None, "the family's measure of misfit"),
        ("Dispersion", likelihood.dispersion if is_family else None, "the factor on the family's variance"),
        ("Log likelihood", likelihood.log_likelihood, "higher is better, on the same rows"),
        ("AIC", likelihood.aic, "lower is better; it charges for each coefficient"),
        ("BIC", likelihood.bic, "the same, with a higher charge"),
    ]
    rows = [[name, signed(value, 5), meaning] for name, value, meaning in figures if value is not None]
    return Listing(["Figure", "Value", "Meaning"], rows, "", is_worded=True) if rows else None


def listings(record: ModelRecord) -> list[tuple[str, Listing]]:
    """Each with its heading."""
    if not (analysis := record.analysis):
        return []
    found = {
        "Tests of the terms": None if record.predictor.curve else _tests(analysis),
        "Fixed effects": _fixed_effects(analysis),
        "First stages": _first_stages(analysis),
        "Variance components": _components(analysis, record.statistics.residual_sd),
        "The fit to the training rows": _fit(record, analysis),
    }
    return [(heading, own) for heading, own in found.items() if own]
