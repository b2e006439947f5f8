"""How labels are spelled, compared and shown, and which of them mean that a cell is missing."""

import re
import unicodedata
from collections.abc import Sequence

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
    """Labels with the same key are one level: case, spaces and Unicode form do not count."""
    return spelling(unicodedata.normalize("NFKC", label).casefold()).replace("’", "'")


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
