"""All the rows of a long table, behind the sample that stands for them in memory."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regresso.runtime.parts import Parts
from regresso.tables.table import require_few_levels
from regresso.terms.expression import Expression

if TYPE_CHECKING:
    from regresso.data.rows import Rows

# An expression, and whether its every value is wanted or only its ends.
Question = tuple[Expression, bool]


def witnesses(x: np.ndarray, every_value: bool) -> np.ndarray:
    """Values that show what `x` holds: every one, or the least and greatest; and NaN if it has gaps.

    Those of two parts merge by taking the witnesses of both.
    """
    if every_value or not len(x):
        return np.unique(x)
    x = np.ascontiguousarray(x)
    ends = [x.min(), x.max()]
    return np.unique([*ends, np.fmin.reduce(x), np.fmax.reduce(x)] if ends[0] != ends[0] else ends)


@dataclass(frozen=True)
class Survey:
    """`target` and `times` are witnesses, as are the `answers`."""

    count: int
    weight: float
    target: np.ndarray
    times: np.ndarray
    answers: dict[Question, np.ndarray]

    @classmethod
    def of(cls, questions: Iterable[Question], rows: "Rows") -> "Survey":
        return cls(
            rows.count,
            rows.count if rows.weights is None else float(rows.weights.sum()),
            witnesses(rows.target, False),
            witnesses(np.empty(0) if rows.times is None else rows.times, False),
            {(x, every): witnesses(x.evaluate(rows.inputs), every) for x, every in questions},
        )

    def __add__(self, other: "Survey") -> "Survey":
        answers = {
            key: witnesses(np.append(own, other.answers[key]), key[1]) for key, own in self.answers.items()
        }
        for (expression, _), values in answers.items():
            require_few_levels(str(expression), int((values == values).sum()))
        target, times = (
            witnesses(np.append(*pair), False)
            for pair in [(self.target, other.target), (self.times, other.times)]
        )
        return Survey(self.count + other.count, self.weight + other.weight, target, times, answers)


def _surveyed(parts: Parts["Rows"], questions: list[Question]) -> Survey:
    return parts.reduce(lambda rows: Survey.of(questions, rows) if rows.count else None)


def _scaled(unit: float, rows: "Rows") -> "Rows":
    return rows if rows.weights is None else replace(rows, weights=rows.weights / unit)


class Whole:
    """`unit` is the mean of the weights that `parts` came with; in `self.parts` they average 1. A part may be empty."""

    def __init__(self, parts: Parts["Rows"], survey: Survey) -> None:
        self.survey, self.unit = survey, survey.weight / survey.count
        self.parts = parts.map(partial(_scaled, self.unit))

    def witnesses(self, expression: Expression, every_value: bool) -> np.ndarray:
        """Those that the survey lacks take a pass."""
        question = expression, every_value
        if question not in self.survey.answers:
            self.survey.answers.update(_surveyed(self.parts, [question]).answers)
        return self.survey.answers[question]

    def where(self, keep: Callable[["Rows"], np.ndarray]) -> "Whole":
        """The rows that `keep` marks in each part."""
        parts = self.parts.map(lambda rows: rows.picked(keep(rows)))
        return Whole(parts, _surveyed(parts, list(self.survey.answers)))
