"""The model written out: its equation, its terms and its coefficients."""

import math
import re
from dataclasses import dataclass

import numpy as np

from regresso.errors import counted
from regresso.modelfile.record import ModelRecord
from regresso.present.effects import axes_of, axis, effect_scale, on_grid
from regresso.present.groups import first_fit, first_groups, group_count
from regresso.present.horizons import baseline_in_words, horizon_table
from regresso.present.importance import is_straight
from regresso.present.training_rows import Residuals, TrainingRows
from regresso.present.wording import number, rules_of, shows_coefficients
from regresso.report.scales import figures

# An equation is cut after this many addends, beyond which the table of coefficients reads better.
MOST_ADDENDS = 12
# Tables and a tree's rules are cut at these lengths, so that the page of a large model stays small.
MOST_ROWS = 200
MOST_RULES = 50
# A table of groups has room for so many coefficients side by side.
MOST_COLUMNS = 8
# So many of the largest misses are listed, each with its values of so many leading columns.
MOST_MISSES, MISS_COLUMNS = 10, 3
# Smaller p-values are shown as a bound, as journals do.
LEAST_P_VALUE = 0.001


@dataclass
class Listing:
    """The last column holds sentences if it `is_worded`."""

    header: list[str]
    rows: list[list[str]]
    remark: str
    is_worded: bool = False


def signed(value: float | None, digits: int = 4) -> str:
    return (
        "–"
        if value is None or math.isnan(value)
        else number(value, digits).replace("-", "−").replace("inf", "∞")
    )


def p_value(p: float | None) -> str:
    return f"<{LEAST_P_VALUE:g}" if p is not None and p < LEAST_P_VALUE else signed(p, 2)


def _rest(count: int, noun: str, attribute: str) -> str:
    if count <= MOST_ROWS:
        return ""
    return f"And {counted(count - MOST_ROWS, noun)}; `model.{attribute}` has them all."


def _addend(coefficient: float, name: str) -> str:
    return f"{'+' if coefficient > 0 else '−'} {signed(abs(coefficient), 6)} · {name}"


def equation(record: ModelRecord) -> str:
    """The model with its coefficients if they describe it fully, and otherwise as a sum of named effects."""
    if curve := first_fit(record).predictor.curve:
        return f"{curve.transform.describe(record.target.name)} = {curve.expression}"
    predictor = record.predictor.additive
    found = record.coefficients
    if predictor is None:
        return ""
    addends: list[str] = []
    if any(effect.variances for effect in predictor.effects) or not shows_coefficients(record):
        level = predictor.intercept + sum(effect.mean for effect in predictor.effects)
        for term in (term for term in record.terms if term.importance > 0):
            effects = predictor.named[term.name]
            if not is_straight(effects) or len(addends) >= MOST_ADDENDS:
                # A formula's term is shown as it was written.
                is_function = record.formula and re.fullmatch(r"(s|te|rbf)\([^:]*\)", term.name)
                addends.append(f"+ {term.name}" if is_function else f"+ f({term.name.replace(' × ', ', ')})")
                continue
            ends = axis(record, *axes_of(effects)[0])[0][[0, -1]]
            low, high = on_grid(effects, [ends])
            slope = (high - low) / ((ends[1] - ends[0]) or 1.0)
            level += low - slope * ends[0]
            addends.append(_addend(slope, str(effects[0].term.arguments[0])))
        start = signed(level, 6)
    else:
        start = signed(found.estimates[0], 6) if found.has_intercept else ""
        pairs = list(zip(found.terms, found.estimates))[found.has_intercept :]
        addends = [_addend(value, term) for term, value in pairs if value]
        addends += [f"+ f({name})" for name in (record.analysis.absorbed if record.analysis else ())]
    more = [f"+ {counted(len(addends) - MOST_ADDENDS, 'other term')}"] * (len(addends) > MOST_ADDENDS)
    # Lines break only between addends.
    parts = [addend.replace(" ", "\u00a0") for addend in addends[:MOST_ADDENDS] + more]
    parts += [f"+\u00a0{predictor.offset}"] if predictor.offset else []
    return f"{effect_scale(record)} = " + (" ".join([start, *parts]).strip().removeprefix("+\u00a0") or "0")


def rules(record: ModelRecord) -> str:
    """The rules of a single tree, cut short if it is large."""
    lines = (rules_of(record) or "").splitlines()
    return "\n".join(
        lines[:MOST_RULES]
        + [f"… and {counted(len(lines) - MOST_RULES, 'more line')}"] * (len(lines) > MOST_RULES)
    )


def horizon_listing(record: ModelRecord) -> Listing | None:
    rows = [[label, signed(own, 3), signed(naive, 3)] for label, own, naive in horizon_table(record)]
    return Listing(["Ahead", "RMSE", f"RMSE of {baseline_in_words(record)}"], rows, "") if rows else None


def term_listing(record: ModelRecord) -> Listing:
    """It has no rows for a model without terms, whose columns the overview ranks."""
    has_freedom = any(term.dof is not None for term in record.terms)
    rows = [
        [term.name, term.shape, signed(term.importance, 3), *[signed(term.dof, 3)] * has_freedom]
        for term in record.terms[: MOST_ROWS * bool(record.predictor.additive)]
    ]
    header = ["Term", "Shape", "Importance", *["Degrees of freedom"] * has_freedom]
    remark = "A term's importance is the standard deviation of what it adds to predictions. "
    remark += "Its degrees of freedom say how much it bends: a straight line has 1. " * has_freedom
    return Listing(header, rows, remark + _rest(len(record.terms), "smaller term", "terms"))


def coefficient_listing(record: ModelRecord) -> Listing:
    found = record.coefficients
    if found.method is None:
        rows = [[term, signed(value, 6)] for term, value in zip(found.terms, found.estimates) if value]
        zeros = len(found.terms) - len(rows)
        remark = f"{counted(zeros, 'coefficient')} of zero left out. " if zeros else ""
        return Listing(
            ["Term", "Estimate"], rows[:MOST_ROWS], remark + _rest(len(rows), "other", "coefficients")
        )
    columns = (values[:MOST_ROWS] for values in found.columns().values())
    rows = [
        [
            term,
            signed(estimate, 6),
            "fixed" if term in found.fixed else signed(error, 3),
            "–" if math.isnan(error) else f"{signed(lower)} to {signed(upper)}",
            p_value(p),
        ]
        for term, estimate, error, p, lower, upper in zip(found.terms, *columns)
    ]
    profiled = "Intervals come from each parameter's profile, so they need not be symmetric. " * (
        any(found.profiles) and found.method == "classical"
    )
    meaning = (
        "A standard error is how far an estimate typically moves from one sample to the next, and p is the chance of "
        "an estimate so far from zero were the true value zero."
    )
    remark = f"{meaning} Standard errors: {found.method}. {profiled}{_rest(len(found.terms), 'other', 'coefficients')}"
    return Listing(
        ["Parameter" if record.predictor.curve else "Term", "Estimate", "Std. error", "95% interval", "p"],
        rows,
        remark,
    )


def group_listing(record: ModelRecord) -> Listing | None:
    """A row of coefficients for each group, with 95% intervals. The first few stand for a model that has many."""
    groups = first_groups(record, MOST_ROWS)
    if not (record.groups and groups and shows_coefficients(groups[0][1])):
        return None
    terms = list(dict.fromkeys(term for _, own in groups for term in own.coefficients.terms))
    rows = []
    for label, own in groups:
        columns = own.coefficients.columns()
        cells = {
            term: signed(value) + f" ({signed(lower, 3)} to {signed(upper, 3)})" * (not math.isnan(lower))
            for term, value, lower, upper in zip(
                own.coefficients.terms, columns["estimate"], columns["lower"], columns["upper"]
            )
        }
        shown = (cells.get(term, "–") for term in terms[:MOST_COLUMNS])
        rows.append([label, f"{own.statistics.rows:,}", signed(own.statistics.r2, 3), *shown])
    is_cut = len(terms) > MOST_COLUMNS or group_count(record) > len(groups)
    remark = (
        "Brackets hold 95% intervals." + " `model.coefficients` has all groups and coefficients." * is_cut
    )
    return Listing([record.groups.column, "Rows", "R²", *terms[:MOST_COLUMNS]], rows, remark)


def worst_listing(
    record: ModelRecord, kept: TrainingRows, found: Residuals, names: list[str]
) -> Listing | None:
    """The rows that the fit misses most, with their values of the first few `names`."""
    misses = found.actual - found.predicted
    chosen = np.argsort(-np.nan_to_num(np.abs(misses)), kind="stable")[:MOST_MISSES]
    if not len(chosen := np.sort(chosen[np.abs(misses[chosen]) > 0])):
        return None
    schemas = {column.name: column for column in record.columns}
    timeline = first_fit(record).timeline
    names = [*([timeline.time.name] if timeline else []), *names]
    columns = [("Row", kept.locate(chosen) or ["–"] * len(chosen))]
    for name in [name for name in dict.fromkeys(names) if name in kept.rows.inputs and name in schemas][
        :MISS_COLUMNS
    ]:
        schema, values = schemas[name], kept.rows.inputs[name][chosen].tolist()
        is_long = schema.type.kind == "number" and any(value % 1 for value in values)
        columns.append((name, [schema.label(float(f"{x:.6g}") if is_long else x) for x in values]))
    columns += zip(
        ["Actual", "Predicted"], figures(np.array([found.actual[chosen], found.predicted[chosen]]))
    )
    columns.append(("Miss", figures(misses[chosen], 3, like=np.append(misses, 0))))
    remark = "A miss is the actual value less the prediction."
    if found.cooks_distance is not None:
        columns.append(
            ("Cook's distance", [signed(value, 2) for value in found.cooks_distance[chosen].tolist()])
        )
        remark += " Cook's distance is how far the fit would move without that row; near 1 is far."
    order = np.argsort(-np.abs(misses[chosen]), kind="stable")
    return Listing(
        [name for name, _ in columns], [[cells[at] for _, cells in columns] for at in order], remark
    )
