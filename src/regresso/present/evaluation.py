"""What `evaluate` found, in words and as text."""

from collections.abc import Mapping
from typing import Any

from regresso.errors import counted, printable
from regresso.modelfile.record import ModelRecord
from regresso.present.wording import MOST_COEFFICIENTS, aligned, number


def _signed(value: float) -> str:
    return "+" * (value > 0) + number(value)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def headline(record: ModelRecord, found: Mapping[str, Any], level: float) -> list[tuple[str, str, str]]:
    """Each figure's name, its value, and what to make of it."""
    validation, bias, coverage = record.validation, found["bias"], found["coverage"]
    side = "too high" if bias > 0 else "too low"
    share = (
        f"predictions are {abs(bias) / found['actual']:.1%} {side} on average"
        if found["actual"] > abs(bias) > 0
        else ""
    )
    unscored = f"{counted(found['unscored_rows'], 'other')} had no prediction" * bool(found["unscored_rows"])

    def then(value: Any) -> str:
        return "" if value is None else f"{number(value)} in validation"

    figures = [
        ("rows", f"{found['rows']:,}", unscored),
        ("RMSE", number(found["rmse"]), then(validation and validation.scores.rmse)),
        ("MAE", number(found["mae"]), then(validation and validation.scores.mae)),
        ("R²", number(found["r2"]), ""),
        ("coverage", "undefined", "")
        if coverage is None
        else ("coverage", f"{coverage:.1%}", f"for {100 * level:g}% intervals"),
        (
            "bias",
            _signed(bias),
            share
            if record.objective.predicts_mean
            else f"this is no model of the mean; {found['below']:.1%} of the targets are at or below it",
        ),
    ]
    if record.objective.is_family:
        figures.append(
            (
                "deviance",
                number(found.get("deviance")),
                then(validation and validation.loss and validation.loss.mean),
            )
        )
    return figures


def slice_cells(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Under a label, `rows`, `expected`, `actual`, and their `bias` with its standard error."""
    return [
        [
            str(next(iter(row.values()))),
            f"{row['rows']:,}",
            number(row["expected"]),
            number(row["actual"]),
            _signed(_rounded(row["expected"] - row["actual"], 3))
            + ("" if row["stderr"] is None else f" ± {number(_rounded(row['stderr'], 2))}"),
        ]
        for row in rows
    ]


def slice_header(record: ModelRecord, name: str) -> list[str]:
    per = f" per {record.exposure}" * bool(record.exposure)
    return [name, "rows", f"expected{per}", f"actual{per}", "bias"]


def evaluation_text(record: ModelRecord, found: Mapping[str, Any], level: float, by: str | None) -> str:
    sections = [
        [
            f"{name:10}{value}{', ' * bool(words)}{words}"
            for name, value, words in headline(record, found, level)
        ]
    ]
    for name, rows in [("tenth of the prediction", found["tenths"]), *([(by, found["by"])] if by else [])]:
        sections.append(
            aligned(slice_header(record, name), slice_cells(rows), "<>>>>", "other", MOST_COEFFICIENTS)
        )
    drifted = [f"- `{own['column']}` {own['change']}." for own in found["drift"]]
    sections.append(
        ["Drifted since training", *drifted] if drifted else ["No column has drifted since training."]
    )
    return printable("\n\n".join("\n".join(lines) for lines in sections))
