"""How labels are spelled, compared and shown, and which of them mean that a cell is missing."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache

_EXCEL_ERRORS = ("#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!")
_DASHES = ("-", "--", "---", "–", "—", ".", "..", "...")
_NO_ANSWER = ("none", "nil", "nat", "-nan", "n.a.", "n.a", "n/d", "missing", "unknown", "not available")

# Missing in a column of any kind. All are in lower case, and compared so.
MISSING = frozenset(("", "na", "n/a", "nan", "null", "<na>", "\\n", "?", *_EXCEL_ERRORS))
# Missing among numbers and dates; among words each is a level.
NOT_A_VALUE = MISSING | {*_DASHES, *_NO_ANSWER}

CURRENCY_CODES = (
    r"kr\.?|Rs\.?|Fr\.|zł|Kč|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR"
)
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
WEEKDAY = "mon|tue|wed|thu|fri|sat|sun"
CALENDAR_WORDS = "|".join([*MONTHS, WEEKDAY, "q[1-4]"])

# A message quotes at most this many characters of a cell, so that it stays on one line.
_SHOWN_CHARACTERS = 40

# Terminal colour codes, and characters of no width.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_DECIMAL = re.compile(r"(-?[0-9]+)(?:\.0+|,00?|,([0-9]{1,2}))")

_CLOCK = re.compile(
    r"(?:([0-9]{1,5}) days?,? ?)?(?:([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9])(?:\.0+)?)?|(?<=[ys]))"
)
_FRACTION = re.compile(r"-?[0-9]{1,6}(?:\.[0-9]+|(?:\.[0-9]+)?e[-+]?[0-9]{1,3})")
_SYMBOL = re.compile(r"\b[a-z][A-Z]\b|\b(?=\w*[0-9])\w*[a-z][A-Z]")
_IDLE_END = re.compile(r"([^\W\d]{3})[.,;]$|^(-?[0-9]+\.[0-9]*[1-9])0+$")


def tidy(text: str) -> str:
    """Text without invisible marks or stray spaces, its accents composed."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


def spelling(label: str) -> str:
    """A level as it is shown: `1.0` is `1`, `2,5` is `2.5` and `TRUE` is `true`, as in other formats."""
    label = tidy(label)
    if number := _DECIMAL.fullmatch(label):
        return f"{number[1]}.{number[2]}" if number[2] else number[1]
    return label.lower() if label.lower() in ("true", "false") else label


def level_key(label: str) -> str:
    """A label or a column's name without its letter case, spacing and Unicode form."""
    return spelling(unicodedata.normalize("NFKC", label).casefold()).replace("’", "'")


def case_key(label: str) -> str:
    """`level_key`, except for symbols and codes such as `mW` or `a7Xq`, whose case is part of them."""
    return spelling(label) if _SYMBOL.search(label) else level_key(label)


def word_key(label: str) -> str:
    """`case_key`, without a stop after a word or zeros after a fraction."""
    return _IDLE_END.sub(r"\1\2", case_key(label))


def seconds_in(label: str) -> int | None:
    """The whole seconds of a time or a duration, as any program writes it."""
    found = _CLOCK.fullmatch(label)
    return found and sum(unit * int(part or 0) for unit, part in zip((86_400, 3600, 60, 1), found.groups()))


def value_key(label: str) -> str:
    """Programs write a time or a fraction in their own ways, and a float32 is right only to seven digits."""
    if (seconds := seconds_in(label)) is not None:
        return f"{seconds} seconds"
    return f"{float(label):.7g}" if _FRACTION.fullmatch(label) else word_key(label)


def level_finder(levels: Sequence[str], cased: bool) -> Callable[[str], int]:
    """A function from a label to its position in `levels`, or -1. It takes the closest match, if there is only one.

    Unless the levels are `cased`, their letter case was never looked at.
    """

    @cache
    def places(key: Callable[[str], str]) -> dict[str, int]:
        found: dict[str, int] = {}
        for at, level in enumerate(map(key, levels)):
            found[level] = -1 if level in found else at
        return found

    keys = (str, spelling, case_key, word_key, value_key) if cased else (level_key,)
    truths = {"0": "false", "1": "true"} if {"false", "true"}.issuperset(levels) else {}

    def find(label: str) -> int:
        label = truths.get(spelling(label), label) if truths else label
        return next((at for key in keys if (at := places(key).get(key(label))) is not None), -1)

    return find


def declared_order(levels: Sequence[str], categories: Sequence[str]) -> list[int]:
    """The positions of `levels` in the order of the `categories`. If those lack some, numbers go by size."""
    ranks: dict[str, float] = {spelling(category): at for at, category in enumerate(categories)}
    if not ranks.keys() >= set(levels):
        try:
            ranks = {level: float(level) for level in levels}
        except ValueError:
            return list(range(len(levels)))
    return sorted(range(len(levels)), key=lambda at: ranks[levels[at]])


def shown(cell: object) -> str:
    """A cell as a message quotes it: short, on one line, and harmless to a terminal."""
    text = str(cell).strip()
    escaped = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_SHOWN_CHARACTERS])
    return f"`{escaped}{'...' if len(text) > _SHOWN_CHARACTERS else ''}`"
