"""A model in a screenful of plain text."""

import math

from regresso.errors import RegressoError, counted, printable
from regresso.model.additive import Additive
from regresso.model.contents import Contents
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


def _errors(contents: Contents) -> list[str]:
    if not (found := contents.validation):
        return []
    scores, is_quantile = found.scores, contents.loss.startswith("quantile") and found.share_below is not None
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


def _terms(contents: Contents) -> list[str]:
    terms = [term for term in contents.terms if term.importance > 0]
    bars = ["#" * round(20 * min(1.0, term.importance / terms[0].importance)) for term in terms]
    rows = [[term.name, term.shape, number(term.importance, 3), bar] for term, bar in zip(terms, bars)]
    return aligned(["term", "shape", "importance", ""], rows, "<<><", "smaller term") if rows else []


def _coefficients(contents: Contents) -> list[str]:
    found = contents.coefficients
    if contents.family == "auto" or not found.terms:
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


def tree_rules(contents: Contents) -> str:
    members = () if isinstance(contents.predictor, Additive) else contents.predictor.members
    if len(members) != 1 or not isinstance(tree := members[0].engine, Tree):
        raise RegressoError(f"Only the tree model has rules, and this is the {contents.family} model.")
    names, levels = (
        [feature.term.name for feature in members[0].features],
        {c.name: c.levels for c in contents.columns},
    )
    return tree.rules(
        names, {at: levels[name] for at, name in enumerate(names) if levels.get(name)}, contents.target.name
    )


def _rules(contents: Contents) -> list[str]:
    if contents.family != "tree" or isinstance(contents.predictor, Additive):
        return []
    lines = tree_rules(contents).splitlines()
    rest = [f"  ... and {counted(len(lines) - 2 * MOST_LINES, 'more line')}, which `model.rules()` gives"]
    return [f"  {line}" for line in lines[: 2 * MOST_LINES]] + rest * (len(lines) > 2 * MOST_LINES)


def summarise(contents: Contents) -> Summary:
    target, link = contents.target.name, contents.predictor.link
    kind = TITLES.get(contents.family, f"{contents.family.capitalize()} model")
    title = f"{kind} of {target}, from {counted(contents.statistics.rows, 'row')}"
    heading = [title + (f", under {contents.loss} loss" if contents.loss != "squared" else "")]
    heading += [f"  {contents.formula}"] if contents.formula else []
    if link.transform != "identity" and isinstance(contents.predictor, Additive):
        heading.append(
            f"  Terms add up on the scale of {link.describe(target)}; predictions are in the units of {target}."
        )
    notes = [f"- {note}" for note in contents.notes]
    if contents.loss != "squared":
        places = ", ".join(contents.outliers[:MOST_LINES]) + ", ..." * (len(contents.outliers) > MOST_LINES)
        notes.insert(
            0, f"- Treated {counted(len(contents.outliers), 'row')} as outliers{': ' * bool(places)}{places}."
        )
    sections = [
        heading,
        _errors(contents),
        _terms(contents),
        _coefficients(contents),
        _rules(contents),
        ["Notes", *notes] if notes else [],
    ]
    return Summary(printable("\n\n".join("\n".join(lines) for lines in sections if lines)))
