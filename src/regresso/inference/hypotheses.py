"""Reading linear hypotheses, such as `educ = 2 * exper, female = 0`, and testing them."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from regresso.errors import RegressoError, listing, suggest
from regresso.inference.coefficients import MOST_CORRELATED, Coefficients
from regresso.inference.wald import Test, wald

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# The parser is recursive.
MOST_DEPTH = 40
# A restriction repeats the others if they leave under this share of it.
LEAST_NEW = 1e-10


def _spellings(label: str) -> list[str]:
    """The other ways that formulas, R and statsmodels write a coefficient's label."""
    if label == "intercept":
        return ["Intercept", "(Intercept)"]
    powered, treated = label.replace("^", "**"), label.replace("[", "[T.")
    factored = [re.sub(r"(^|:)([^:\[]+)\[", r"\1C(\2)[", own) for own in (label, treated)]
    return [
        f"`{label}`",
        f"I({label})",
        powered,
        f"I({powered})",
        f"np.{label}",
        treated,
        *factored,
        ":".join(label.split(":")[::-1]),
    ]


class _Reader:
    """Each side of an equation becomes its multiple of every coefficient, and last of all its constant."""

    def __init__(self, text: str, labels: Sequence[str]) -> None:
        self.labels, self.text, self.at, self.depth = labels, text, 0, 0
        places = {other: at for at, label in enumerate(labels) for other in _spellings(label)}
        self.places = {self._squeezed(own): at for own, at in places.items()}
        self.places |= {self._squeezed(label): at for at, label in enumerate(labels)}
        self.exact = {label: at for at, label in enumerate(labels)}

    @staticmethod
    def _squeezed(text: str) -> str:
        return "".join(text.split())

    def fail(self, problem: str) -> NoReturn:
        raise RegressoError(f"In the hypothesis `{self.text}`, at character {self.at + 1}: {problem}")

    def take(self, *symbols: str) -> str | None:
        self.at = len(self.text) - len(self.text[self.at :].lstrip())
        found = next((symbol for symbol in symbols if self.text.startswith(symbol, self.at)), None)
        self.at += len(found or "")
        return found

    def restrictions(self) -> np.ndarray:
        rows: list[np.ndarray] = []
        while not rows or self.take(",", ";"):
            sides = [self.sum()]
            while self.take("==", "="):
                sides.append(self.sum())
            rows += [left - right for left, right in pairwise(sides)] or sides
        if self.at < len(self.text):
            self.fail("expected `=`, `+`, `-`, `*` or a comma here.")
        return np.array(rows)

    def sum(self) -> np.ndarray:
        total = self.product()
        while sign := self.take("+", "-"):
            total = total + (1 if sign == "+" else -1) * self.product()
        return total

    def product(self) -> np.ndarray:
        found = self.factor()
        while symbol := self.take("*", "/"):
            other = self.factor()
            if other[:-1].any() and (symbol == "/" or found[:-1].any()):
                self.fail(
                    "a hypothesis must be linear, so coefficients cannot multiply or divide each other."
                )
            if symbol == "/" and not other[-1]:
                self.fail("this divides by zero.")
            found = (
                found / other[-1]
                if symbol == "/"
                else other * found[-1]
                if other[:-1].any()
                else found * other[-1]
            )
        return found

    def _label(self) -> tuple[int, int] | None:
        """The place of the longest label that stands here as a whole word, and where it ends."""
        reach = self.at + 2 * max(map(len, self.places), default=0) + 2
        for end in range(min(len(self.text), reach), self.at, -1):
            written = self.text[self.at : end]
            place = self.exact.get(written, self.places.get(self._squeezed(written)))
            if place is not None and not re.match(r"\w\w", self.text[end - 1 : end + 1]):
                return place, end
        return None

    def factor(self) -> np.ndarray:
        found = np.zeros(len(self.labels) + 1)
        self.take()
        self.depth += 1
        if self.depth > MOST_DEPTH:
            self.fail(f"this is nested more than {MOST_DEPTH} deep.")
        label, number = self._label(), _NUMBER.match(self.text, self.at)
        if label and not (number and number.end() >= len(self.text[: label[1]].rstrip())):
            found[label[0]], self.at = 1.0, label[1]
        elif number and np.isfinite(float(number[0])):
            found[-1], self.at = float(number[0]), number.end()
        elif sign := self.take("-", "+"):
            found = (1 if sign == "+" else -1) * self.factor()
        elif self.take("("):
            found = self.sum()
            if not self.take(")"):
                self.fail("expected `)` here.")
        else:
            word = re.split(r"[=,;+*/-]", self.text[self.at :])[0].strip()
            if not word:
                self.fail("expected a coefficient or a number here.")
            parts = [own for own in self.labels if own.startswith(f"{word}[")]
            advice = (
                f"It has {listing(parts)}, and `anova` tests them together."
                if parts
                else suggest(word, self.labels)
            )
            self.fail(f"there is no coefficient `{word}`. {advice}")
        self.depth -= 1
        return found


def root_of(coefficients: Coefficients, places: np.ndarray) -> np.ndarray:
    """A root of the covariance of these coefficients."""
    rows = {place: at for at, place in enumerate(coefficients.correlated)}
    if fixed := [coefficients.terms[at] for at in places if coefficients.terms[at] in coefficients.fixed]:
        raise RegressoError(
            f"`bounds` fixed {listing(fixed)}, so there is nothing to test. Fit the curve without that, "
            "and compare the two with `regresso.anova`."
        )
    if undefined := [coefficients.terms[at] for at in places if coefficients.stderrs[at] is None]:
        raise RegressoError(
            f"The standard error of {listing(undefined)} is undefined; the model's notes say why."
        )
    if lacking := [coefficients.terms[at] for at in places if at not in rows]:
        raise RegressoError(
            f"The model keeps the covariance of at most {MOST_CORRELATED} coefficients, and not of {listing(lacking)}."
        )
    assert coefficients.root is not None
    return coefficients.root[[rows[at] for at in places]]


def tested(coefficients: Coefficients, hypothesis: str | Sequence[str]) -> dict[str, Any]:
    """For one restriction, `estimate` is that of its left side less its right, without their constants."""
    text = (hypothesis if isinstance(hypothesis, str) else ", ".join(map(str, hypothesis))).strip()
    rows = _Reader(text, coefficients.terms).restrictions()
    if not rows[:, :-1].any(axis=1).all():
        raise RegressoError(f"In the hypothesis `{text}`, an equation says nothing of any coefficient.")
    places = np.flatnonzero(rows[:, :-1].any(axis=0))
    kept: list[np.ndarray] = []
    for row in rows[:, [*places, -1]]:
        both = np.array([own / np.abs(own[:-1]).max() for own in (*kept, row)])
        if np.linalg.matrix_rank(both[:, :-1], LEAST_NEW) > len(kept):
            kept.append(row)
        elif np.linalg.matrix_rank(both, LEAST_NEW * np.abs(both).max()) > len(kept):
            raise RegressoError(f"The equations of the hypothesis `{text}` contradict each other.")
    matrix, constants = np.array(kept)[:, :-1], np.array(kept)[:, -1]
    estimates, root = (
        matrix @ np.array(coefficients.estimates)[places],
        matrix @ root_of(coefficients, places),
    )
    found = figures_of(
        Test.of(text, wald(estimates + constants, root), len(kept), coefficients.each_dof[places].min())
    )
    if len(kept) == 1:
        found |= {"estimate": float(estimates[0]), "stderr": float(np.hypot.reduce(root[0], initial=0.0))}
    return found


def figures_of(test: Test) -> dict[str, Any]:
    is_f = test.distribution == "F"
    return {
        "statistic": test.statistic,
        "df": int(test.df) if test.df % 1 == 0 else test.df,
        "p_value": test.p_value,
        "distribution": test.distribution,
        "denominator_df": test.dof if is_f else None,
    }
