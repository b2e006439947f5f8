"""The spellings under which a database or a spreadsheet, with only REPLACE, LOWER and TRIM, can recognise a cell."""

import re
import unicodedata

from regresso.data.schema import ColumnSchema
from regresso.tables.table import ColumnType
from regresso.tables.typing.labels import MISSING, NOT_A_VALUE, case_key, level_key

# These count as spaces, and a run of spaces as one.
SPACES = "\u00a0\t\n\r"
_TRUTHS = {"false": "0", "true": "1"}
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_CURRENCY_NAMES = {"$": ["us$", "usd"], "€": ["eur"], "£": ["gbp"], "₹": ["inr"]}


def absent(column: ColumnSchema) -> list[str]:
    """The cells that count as missing, in lower case."""
    usual = MISSING if column.type.kind == "text" else NOT_A_VALUE
    return sorted((usual - {"na"} if column.type.keeps_na else usual) | set(column.type.missing))


def marks_of(kind: ColumnType) -> list[tuple[str, str]]:
    """The replacements, in order, that leave a plain number of a lower-cased cell such as `($1,200.50)`."""
    if not (kind.unit or kind.thousands or kind.decimal == ","):
        return []
    units = [*_CURRENCY_NAMES.get(kind.unit, ()), kind.unit.lower()] if kind.unit else []
    grouping = ["." if kind.decimal == "," else ",", "'", "’", "\u202f"] if kind.thousands else []
    decimal = [(",", ".")] if kind.decimal == "," else []
    return [*((mark, "") for mark in (*units, *grouping, " ", "\u00a0", ")")), ("(", "-"), *decimal]


def has_number_levels(column: ColumnSchema) -> bool:
    """If so, a cell such as `2.50` or `7.0` loses the zeros of its fraction before it is looked up in lower case."""
    return any(map(_NUMBER.fullmatch, column.levels))


def codes(column: ColumnSchema) -> tuple[dict[str, int], dict[str, int]]:
    """The `code` of each spelling that must match exactly, and then that of each in lower case.

    Every cell of the training table is in one or the other, whatever an engine makes of letters outside ASCII.
    """
    lowered = dict.fromkeys(absent(column), len(column.levels) + 1)
    for variants in (_cases, _stand_ins):  # A level's own spellings come before another's stand-ins.
        found: dict[str, int] = {}
        for code, level in enumerate(column.levels, 1):
            for variant in variants(level, column):
                found[variant] = code if found.get(variant, code) == code else 0
        lowered = found | lowered
    exact = {}
    for written in (*column.levels, *column.spellings):
        text, code = re.sub(f"[ {SPACES}]+", " ", written).strip(" "), column.find(written) + 1
        key = _trimmed(text) if _NUMBER.fullmatch(text) else text.lower()
        if "\0" not in text and not (
            text.isascii() and lowered.get(key) == lowered.get(text.lower()) == code
        ):
            exact[text] = code
    return exact, {text: code for text, code in lowered.items() if code}


def _trimmed(number: str) -> str:
    return number.rstrip("0").rstrip(".") if "." in number else number


def _cases(level: str, column: ColumnSchema) -> list[str]:
    """Some engines lower only the letters A to Z, so other letters are listed in their usual cases."""
    if column.cased and case_key(level) != level_key(level):
        return []
    if level.isascii() and "'" not in level:
        return [_trimmed(level) if _NUMBER.fullmatch(level) else level.lower()]
    forms = [level, level.lower(), level.upper(), level.title(), level.capitalize(), level_key(level)]
    forms += [unicodedata.normalize("NFD", form) for form in forms] + [level.replace("'", "’")]
    same = [form for form in dict.fromkeys(forms) if level_key(form) == level_key(level)]
    return [lowered for form in same for lowered in (form.lower(), form.encode().lower().decode())]


def _stand_ins(level: str, column: ColumnSchema) -> list[str]:
    """What a typed column turns the label into: 007 becomes 7, a day gains a time, and SQLite's true is 1."""
    if level in _TRUTHS and all(other in _TRUTHS for other in column.levels):
        return [_TRUTHS[level], f"{_TRUTHS[level]}.0"]
    if re.fullmatch("[0-9]{4}-[0-9]{2}-[0-9]{2}", level):
        return [f"{level} 00:00:00"]
    if not (number := _NUMBER.fullmatch(level)):
        return []
    if number[1]:
        return [_trimmed(repr(float(level))), f"{float(level):.15g}"]
    return [level.lstrip("0") or "0"] * level.startswith("0")
