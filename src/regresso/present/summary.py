"""A model in a screenful of plain text."""

import math

from regresso.errors import RegressoError, counted, printable
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Additive
from regresso.trees.tree import Tree

MOST_LINES = 15
TITLES = {
    "auto": "Automatic model",
    "formula": "Model",
    "knn": "Nearest-neighbour model",
    "gaussian": "Gaussian mixture model",
}


class Summary(str):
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
    scores, is_quantile = found.scores, record.loss.startswith("quantile") and found.share_below is not None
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
    bars = ["#" * round(20 * min(1.0, term.importance / terms[0].importance)) for term in terms]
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
        [term, number(value, 6), number(error), "<1e-16" if p < 1e-16 else number(p, 2)]
        for term, value, error, p in columns
    ]
    return aligned(["coefficient", "estimate", f"stderr ({found.method})", "p"], rows, "<>>>", "other")


def tree_rules(record: ModelRecord) -> str:
    members = () if isinstance(record.predictor, Additive) else record.predictor.members
    if len(members) != 1 or not isinstance(tree := members[0].engine, Tree):
        raise RegressoError(f"Only the tree model has rules, and this is the {record.learner} model.")
    names, levels = (
        [feature.term.name for feature in members[0].features],
        {c.name: c.levels for c in record.columns},
    )
    return tree.rules(
        names, {at: levels[name] for at, name in enumerate(names) if levels.get(name)}, record.target.name
    )


def _rules(record: ModelRecord) -> list[str]:
    if record.learner != "tree" or isinstance(record.predictor, Additive):
        return []
    lines = tree_rules(record).splitlines()
    rest = [f"  ... and {counted(len(lines) - 2 * MOST_LINES, 'more line')}, which `model.rules()` gives"]
    return [f"  {line}" for line in lines[: 2 * MOST_LINES]] + rest * (len(lines) > 2 * MOST_LINES)


def summarise(record: ModelRecord) -> Summary:
    target, transform = record.target.name, record.predictor.transform
    kind = TITLES.get(record.learner, f"{record.learner.capitalize()} model")
    title = f"{kind} of {target}, from {counted(record.statistics.rows, 'row')}"
    heading = [title + (f", under {record.loss} loss" if record.loss != "squared" else "")]
    heading += [f"  {record.formula}"] if record.formula else []
    if transform.function != "identity" and isinstance(record.predictor, Additive):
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
    return Summary(printable("\n\n".join("\n".join(lines) for lines in sections if lines)))
