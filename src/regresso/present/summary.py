"""A model in a screenful of plain text."""

import math

from regresso.errors import counted, printable
from regresso.learners.catalogue import saved_entry
from regresso.modelfile.record import ModelRecord
from regresso.objectives.objective import ObjectiveRecord

# Each table is cut at this many rows, so that a summary fits on about one screen.
MOST_LINES = 15
# The length of the bar beside the most important term, in characters.
BAR_LENGTH = 20
# Smaller p-values are shown as a bound, as they rest on the far tail of an approximate distribution.
LEAST_P_VALUE = 1e-16


class PlainText(str):
    """Text that shows as itself at a prompt."""

    def __repr__(self) -> str:
        return str(self)


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value + 0.0:.{digits}g}"


def aligned(header: list[str], rows: list[list[str]], align: str, noun: str) -> list[str]:
    cells = [header, *([cell.replace("\n", "\\n") for cell in row] for row in rows[:MOST_LINES])]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = [
        "  " + "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths)).rstrip()
        for row in cells
    ]
    return lines + [f"  ... and {counted(len(rows) - MOST_LINES, noun)}"] * (len(rows) > MOST_LINES)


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
    return [
        f"Validated by {found.method} ({counted(scores.rows, 'row')})",
        *own,
        f"  RMSE {number(scores.rmse)} ± {number(scores.rmse_stderr, 2)}, "
        f"against {number(found.baseline_rmse)} for predicting the mean",
        f"  MAE {number(scores.mae)}, R² {'undefined' if scores.r2 is None else f'{scores.r2:.4f}'}",
    ]


def _terms(record: ModelRecord) -> list[str]:
    terms = [term for term in record.terms if term.importance > 0]
    bars = ["#" * round(BAR_LENGTH * min(1.0, term.importance / terms[0].importance)) for term in terms]
    rows = [[term.name, term.shape, number(term.importance, 3), bar] for term, bar in zip(terms, bars)]
    return aligned(["term", "shape", "importance", ""], rows, "<<><", "smaller term") if rows else []


def _coefficients(record: ModelRecord) -> list[str]:
    found = record.coefficients
    if not shows_coefficients(record):
        return []
    if found.method is None:
        rows = [[term, number(value, 6)] for term, value in zip(found.terms, found.estimates) if value]
        return aligned(["coefficient", "estimate"], rows, "<>", "other")
    columns = zip(found.terms, found.estimates, found.stderrs, found.columns()["p_value"])
    rows = [
        [term, number(value, 6), number(error), f"<{LEAST_P_VALUE:g}" if p < LEAST_P_VALUE else number(p, 2)]
        for term, value, error, p in columns
    ]
    return aligned(["coefficient", "estimate", f"stderr ({found.method})", "p"], rows, "<>>>", "other")


def _likelihood(record: ModelRecord) -> list[str]:
    if not (record.objective.is_family and shows_coefficients(record) and (found := record.likelihood)):
        return []
    return [
        f"  Deviance {number(found.deviance, 6)}, dispersion {number(found.dispersion)}, AIC {number(found.aic, 6)}"
    ]


def rules_of(record: ModelRecord) -> str | None:
    """The model as nested conditions, if it is a single tree."""
    return record.predictor.rules(
        {column.name: column.levels for column in record.columns}, record.target.name
    )


def modelled(record: ModelRecord) -> str:
    """What the predictor gives: the target, or its rate."""
    return f"{record.target.name} / {record.exposure}" if record.exposure else record.target.name


def title_of(record: ModelRecord) -> str:
    return f"{saved_entry(record.learner).title} of {record.target.name}"


def loss_in_words(record: ModelRecord) -> str:
    """Nothing for least squares, which goes without saying."""
    objective = record.objective
    if objective.is_family:
        name, _, parameter = objective.name.partition(":")
        detail = f" ({'power' if name == 'tweedie' else 'theta'} {float(parameter):.3g})" if parameter else ""
        return f"{name} family{detail} with {'an' if objective.link == 'identity' else 'a'} {objective.link} link"
    return "" if objective == ObjectiveRecord() else f"under {objective.name} loss"


def shows_coefficients(record: ModelRecord) -> bool:
    """The automatic model has coefficients too, but its terms say more."""
    return saved_entry(record.learner).fits_formula and bool(record.coefficients.terms)


def outliers_in_words(record: ModelRecord, most: int) -> str:
    places = ", ".join(record.outliers[:most]) + ", ..." * (record.outlier_count > most)
    return f"Treated {counted(record.outlier_count, 'row')} as outliers{': ' * bool(places)}{places}."


def _rules(record: ModelRecord) -> list[str]:
    lines = (rules_of(record) or "").splitlines()
    rest = [f"  ... and {counted(len(lines) - 2 * MOST_LINES, 'more line')}, which `model.rules()` gives"]
    return [f"  {line}" for line in lines[: 2 * MOST_LINES]] + rest * (len(lines) > 2 * MOST_LINES)


def summarise(record: ModelRecord) -> PlainText:
    target = record.target.name
    transform = record.predictor.transform
    facts = [title_of(record), f"from {counted(record.statistics.rows, 'row')}", loss_in_words(record)]
    heading = [", ".join(filter(None, facts))]
    heading += [f"  {record.formula}"] if record.formula else []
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
        _terms(record),
        _coefficients(record),
        _likelihood(record),
        _rules(record),
        ["Notes", *notes] if notes else [],
    ]
    return PlainText(printable("\n\n".join("\n".join(lines) for lines in sections if lines)))
