"""`regresso.table`: models side by side, as a paper prints them."""

import html
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from regresso.errors import RegressoError, printable, suggest
from regresso.modelfile.record import ModelRecord
from regresso.present.wording import PlainText, errors_in_words, number, shows_coefficients

# A coefficient gets a star for each of these that its p-value is under.
STARS = (0.05, 0.01, 0.001)
# An underscore within a word, and brackets that no link follows, mean nothing to Markdown.
_MARKDOWN = re.compile(r"[\\`*|~$^@]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|:(?=//)")
_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": "$^2$",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


class Cell:
    """Plain `text`, which every form escapes, and any `stars` after it."""

    def __init__(self, text: str = "", stars: int = 0, is_number: bool = False) -> None:
        self.text, self.stars, self.is_number = (
            " ".join(printable(text.replace("\t", " ")).split()),
            stars,
            is_number,
        )


Section = list[list[Cell]]


def _figure(value: float | None, digits: int, shape: str = "{}", stars: int = 0) -> Cell:
    if value is None or math.isnan(value):
        return Cell()
    text = number(value, digits)
    # Zeros at the end are digits too.
    return Cell(
        shape.format(f"{value:#.{digits}g}" if 0 < abs(value) < 10 ** (digits - 1) else text), stars, True
    )


def _coefficients(records: list[ModelRecord], digits: int, stars: Iterable[float]) -> Section:
    places = [{term: at for at, term in enumerate(record.coefficients.terms)} for record in records]
    columns, rows = [record.coefficients.columns() for record in records], []
    first = ["intercept"] * any(record.coefficients.has_intercept for record in records)
    for term in dict.fromkeys([*first, *(term for own in places for term in own)]):
        estimates, stderrs = [Cell(term)], [Cell()]
        for own, found in zip(places, columns):
            value, stderr, p = (
                found[name][own[term]] if term in own else math.nan
                for name in ("estimate", "stderr", "p_value")
            )
            estimates.append(_figure(value, digits, stars=sum(p < level for level in stars)))
            stderrs.append(_figure(stderr, digits, "({})"))
        rows += [estimates, stderrs]
    return rows


def _facts(record: ModelRecord, digits: int) -> dict[str, Cell]:
    own, analysis, is_plain = record.statistics, record.analysis, record.objective.name == "squared"
    figures = analysis.figures if analysis else {}
    facts = {f"{name} fixed effects": Cell("yes") for name in (analysis.absorbed if analysis else ())}
    for component in analysis.components if analysis else ():
        facts[f"sd of {component.term} by {component.group}"] = _figure(component.deviation, digits)
    if analysis and analysis.components:
        facts["sd of the residual"], is_plain = _figure(own.residual_sd, digits), False
    shares = {"R²": own.r2, "Adjusted R²": own.adjusted_r2, "Within R²": figures.get("within_r2")}
    aic = None if is_plain or not record.likelihood else record.likelihood.aic
    return facts | {
        "Family or loss": Cell(record.objective.name * (record.objective.name != "squared")),
        "Standard errors": Cell(errors_in_words(record)),
        "Observations": Cell(f"{own.rows:,}", is_number=True),
        **{
            name: Cell(f"{value:.3f}" if is_plain and value is not None else "", is_number=True)
            for name, value in shares.items()
        },
        "First-stage F": _figure(figures.get("first_stage_f"), digits),
        "AIC": Cell("" if aic is None else f"{aic:,.1f}", is_number=True),
    }


def _sections(named: dict[str, ModelRecord], digits: int, stars: Iterable[float]) -> list[Section]:
    records = list(named.values())
    transforms = [record.predictor.transform for record in records]
    targets = [
        own.target.name if t.is_link else t.describe(own.target.name) for own, t in zip(records, transforms)
    ]
    facts = [_facts(record, digits) for record in records]
    # What only some models have, such as their fixed effects, comes before the figures that all share.
    shared = list(facts[0])[list(facts[0]).index("Family or loss") :]
    names = dict.fromkeys([*(name for own in facts for name in own if name not in shared), *shared])
    rows = [[Cell(name), *(own.get(name, Cell()) for own in facts)] for name in names]
    return [
        [[Cell(), *map(Cell, named)], [Cell(), *map(Cell, targets)]],
        _coefficients(records, digits, stars),
        [row for row in rows if any(cell.text for cell in row[1:])],
    ]


def _markdown(sections: list[Section], legend: list[Cell]) -> str:
    def written(cell: Cell) -> str:
        text = cell.text if cell.is_number else _MARKDOWN.sub(r"\\\g<0>", html.escape(cell.text, False))
        return text + "\\*" * cell.stars

    rows = [list(map(written, row)) for section in sections for row in section]
    widths = [max(3, *map(len, column)) for column in zip(*rows)]
    rows.insert(1, [":" + "-" * (widths[0] - 1), *("-" * (width - 1) + ":" for width in widths[1:])])
    lines = [
        "| " + " | ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) + " |"
        for row in rows
    ]
    return "\n".join([*lines, "", _legend(legend, written)])


def _latex(sections: list[Section], legend: list[Cell]) -> str:
    """Plain LaTeX, which needs no package."""

    def written(cell: Cell) -> str:
        text = "".join(_LATEX.get(mark, mark) for mark in cell.text)
        if cell.is_number:
            text = re.sub(
                r"e([-+]?)0*(\d+)", lambda found: rf"$\times 10^{{{found[1].strip('+')}{found[2]}}}$", text
            )
            text = re.sub(r"^-", "$-$", text)
        return text + f"$^{{{'*' * cell.stars}}}$" * bool(cell.stars)

    width, lines = len(sections[0][0]), []
    for section in sections:
        lines += [r"\hline", *(" & ".join(map(written, row)) + r" \\" for row in section)]
    note = rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_legend(legend, written)}}}"
    return "\n".join(
        [rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}", *lines, r"\hline", note, r"\end{tabular}"]
    )


def _html(sections: list[Section], legend: list[Cell]) -> str:
    def written(cell: Cell) -> str:
        return html.escape(cell.text) + f"<sup>{'*' * cell.stars}</sup>" * bool(cell.stars)

    lines = ["<table>"]
    for section, (part, tag) in zip(sections, [("thead", "th"), ("tbody", "td"), ("tbody", "td")]):
        rows = ("".join(f"<{tag}>{written(cell)}</{tag}>" for cell in row) for row in section)
        lines += [f"<{part}>", *(f"<tr>{row}</tr>" for row in rows), f"</{part}>"]
    note = f'<tfoot><tr><td colspan="{len(sections[0][0])}">{_legend(legend, written)}</td></tr></tfoot>'
    return "\n".join([*lines, note, "</table>"])


def _legend(levels: list[Cell], written: Callable[[Cell], str]) -> str:
    marks = [f"{written(Cell(stars=count))} {written(cell)}" for count, cell in enumerate(levels, 1)]
    return " ".join(["Standard errors in parentheses.", ", ".join(marks)]).strip()


FORMS = {"markdown": _markdown, "latex": _latex, "html": _html}


def table(
    models: Iterable[Any] | Mapping[str, Any],
    to: str = "markdown",
    *,
    digits: int = 3,
    stars: Iterable[float] = STARS,
) -> PlainText:
    """Coefficients, standard errors and fit figures, as `"markdown"`, `"latex"` or `"html"`.

    A dictionary names the columns. A model by groups has a column for each. `digits` are significant ones, and
    `stars` the p-values that earn one each.
    """
    if to not in FORMS:
        raise RegressoError(f"There is no table as `{to}`. {suggest(str(to), FORMS)}")
    levels = sorted(stars or (), reverse=True)
    if not (isinstance(digits, int) and 1 <= digits <= 15 and all(0 < level < 1 for level in levels)):
        raise RegressoError(
            "`digits` is from 1 to 15, and `stars` are p-values, such as `(0.1, 0.05, 0.01)`."
        )
    given = [models] if hasattr(models, "record") else models
    items = (
        given.items() if isinstance(given, Mapping) else ((f"({at})", own) for at, own in enumerate(given, 1))
    )
    named: dict[str, ModelRecord] = {}
    for name, model in items:
        if not isinstance(record := getattr(model, "record", None), ModelRecord):
            raise RegressoError(f"`table` takes fitted models, and {name} is a {type(model).__name__}.")
        if record.groups:
            from regresso.model.results.by_group import ByGroup

            groups = ByGroup(record)
            named |= {
                f"{name} {groups.schema.label(value)}": groups.record(at)
                for at, value in enumerate(groups.values)
            }
        else:
            named[str(name)] = record
    for name, record in named.items():
        if not (shows_coefficients(record) or record.analysis):
            raise RegressoError(
                f"{name} is the {record.learner} model, which has no coefficients to set in a table."
            )
    if not named:
        raise RegressoError("`table` needs at least one model.")
    return PlainText(
        FORMS[to](_sections(named, digits, levels), [Cell(f"p < {level:g}") for level in levels]) + "\n"
    )
