"""Typing a column of plain words without Polars, which is slow to load and cannot run in a forked process."""

import re
from dataclasses import dataclass

import numpy as np

from regresso.tables.table import Column, ColumnType
from regresso.tables.typing.labels import CALENDAR_WORDS, CURRENCY_CODES, NOT_A_VALUE
from regresso.tables.typing.request import Request

# Each distinct word is examined in Python here, so a column with more goes to Polars.
MOST_WORDS = 5_000
# Printable ASCII that starts with a letter and has only single spaces, inside it.
_PLAIN = re.compile("[A-Za-z][!-~]*(?: [!-~]+)*")
# All that a number or date can start with, if it starts with a letter.
_LETTERED_QUANTITY = re.compile(rf"(?i)(?:{CURRENCY_CODES}|[a-z]{{1,2}}\$|{CALENDAR_WORDS}).*[0-9]")


@dataclass(frozen=True)
class CodedText:
    """Text as its distinct `texts`, and each row's position in them or -1."""

    texts: list[str]
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)


def plain_words(cells: CodedText, request: Request) -> tuple[Column, ColumnType] | None:
    """The column as levels, or None unless every text is tidy ASCII that cannot be missing, a number or a date."""
    texts = cells.texts
    if (
        request.kind not in (None, "text")
        or not 0 < len(texts) <= MOST_WORDS
        or not all(map(_PLAIN.fullmatch, texts))
    ):
        return None
    if {text.lower() for text in texts} & {*NOT_A_VALUE, *request.missing, "true", "false"}:
        return None
    if not request.kind and any(map(_LETTERED_QUANTITY.match, texts)):
        return None
    places = {text: at for at, text in enumerate(sorted(set(texts), key=lambda text: (text.lower(), text)))}
    known = request.known or ColumnType("text")
    codes = np.array([*(places[text] for text in texts), -1], np.int32)[cells.codes]
    column_type = ColumnType("text", digits=known.digits, keeps_na=known.keeps_na, missing=request.missing)
    return Column(request.name, "text", codes, tuple(places)), column_type
