"""A model in a screenful of plain text."""

import math

from regresso.errors import RegressoError, counted, printable
from regresso.modelfile.record import ModelRecord

# Each table is cut at this many rows, so that a summary fits on about one screen.
MOST_LINES = 15
# The length of the bar beside the most important term, in characters.
BAR_LENGTH = 20
# Smaller p-values are shown as a bound, as they rest on the far tail of an approximate distribution.
LEAST_P_VALUE = 1e-16
TITLES = {
    "auto": "Automatic model",
    "formula": "Model",
    "knn": "Nearest-neighbour model",
    "gaussian": "Gaussian mixture model",
}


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
    is_quantile = record.loss.startswith("quantile") and found.share_below is not None
    below = (
        [f"  {found.share_below:.1%} of the targets were at or below the predicted quantile"]
        if is_quantile
        else []
    )
    return [
        f"Validated by {found.method} ({counted(scores.rows, 'row')})",
        *below,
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
    if record.learner == "auto" or not found.terms:
        return []
    if found.method == "none":
        rows = [[term, number(value, 6)] for term, value in zip(found.terms, found.estimates) if value]
        return aligned(["coefficient", "estimate"], rows, "<>", "other")
    columns = zip(found.terms, found.estimates, found.stderrs, found.columns()["p_value"])
    rows = [
        [term, number(value, 6), number(error), f"<{LEAST_P_VALUE:g}" if p < LEAST_P_VALUE else number(p, 2)]
        for term, value, error, p in columns
    ]
    return aligned(["coefficient", "estimate", f"stderr ({found.method})", "p"], rows, "<>>>", "other")


def tree_rules(record: ModelRecord) -> str:
    rules = record.predictor.rules(
        {column.name: column.levels for column in record.columns}, record.target.name
    )
    if rules is None:
        raise RegressoError(f"Only the tree model has rules, and this is the {record.learner} model.")
    return rules


def _rules(record: ModelRecord) -> list[str]:
    if record.learner != "tree" or record.predictor.additive:
        return []
    lines = tree_rules(record).splitlines()
    rest = [f"  ... and {counted(len(lines) - 2 * MOST_LINES, 'more line')}, which `model.rules()` gives"]
    return [f"  {line}" for line in lines[: 2 * MOST_LINES]] + rest * (len(lines) > 2 * MOST_LINES)


def summarise(record: ModelRecord) -> PlainText:
    target = record.target.name
    transform = record.predictor.transform
    kind = TITLES.get(record.learner, f"{record.learner.capitalize()} model")
    title = f"{kind} of {target}, from {counted(record.statistics.rows, 'row')}"
    heading = [title + (f", under {record.loss} loss" if record.loss != "squared" else "")]
    heading += [f"  {record.formula}"] if record.formula else []
    if transform.function != "identity" and record.predictor.additive:
        heading.append(
            f"  Terms add up on the scale of {transform.describe(target)}; predictions are in the units of {target}."
        )
    notes = [f"- {note}" for note in record.notes]
    if record.loss != "squared":
        places = ", ".join(record.outliers[:MOST_LINES]) + ", ..." * (len(record.outliers) > MOST_LINES)
        notes.insert(
            0, f"- Treated {counted(len(record.outliers), 'row')} as outliers{': ' * bool(places)}{places}."
        )
    sections = [
        heading,
        _errors(record),
        _terms(record),
        _coefficients(record),
        _rules(record),
        ["Notes", *notes] if notes else [],
    ]
    return PlainText(printable("\n\n".join("\n".join(lines) for lines in sections if lines)))
