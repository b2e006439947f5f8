"""The spellings under which a database or a spreadsheet, with only REPLACE, LOWER and TRIM, can recognise a cell."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import product

import numpy as np

from regresso.data.schema import ColumnSchema
from regresso.tables.table import EXCEL_1970, ColumnType
from regresso.tables.typing.labels import MISSING, NOT_A_VALUE, case_key, level_key, seconds_in

# These count as spaces, and a run of spaces as one.
SPACES = "\u00a0\t\n\r"
_TRUTHS = dict.fromkeys(["false", "f", "no", "n"], False) | dict.fromkeys(["true", "t", "yes", "y"], True)
_DAY = re.compile(r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}(?:[ T][0-9:]{5,8})?")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DATES_TRIED = 31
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


def _moments(level: str, column: ColumnSchema) -> list[datetime]:
    """The label as a date, in each order that also reads the column's first levels."""
    with suppress(ValueError):
        return [datetime.fromisoformat(level)]
    found, mark = [], level.lstrip("0123456789")[0]
    for year, order in product("Yy", ("%d-%m-%{}", "%m-%d-%{}", "%{}-%m-%d")):
        form = order.format(year).replace("-", mark)
        with suppress(ValueError):
            read = [datetime.strptime(own, form) for own in (level, *column.levels[:_DATES_TRIED])]
            found.append(read[0])
    return found


def _stand_ins(level: str, column: ColumnSchema) -> list[str]:
    """What a typed column turns the label into: 007 becomes 7, Yes true, and a date Excel's serial."""
    if level.lower() in _TRUTHS and all(other.lower() in _TRUTHS for other in column.levels):
        truth = _TRUTHS[level.lower()]
        return [str(truth).lower(), str(int(truth)), str(float(truth))]
    if (seconds := seconds_in(level)) is not None:
        days, hours, rest = seconds // 86_400, seconds // 3600, f"{seconds // 60 % 60:02}:{seconds % 60:02}"
        clock, in_days = f"{hours:02}:{rest}", f"{days} day{'s' * (days > 1)} {hours % 24:02}:{rest}"
        counts = [f"{seconds / 86_400:.15g}", *(str(seconds * 10**digits) for digits in (6, 9))]
        return [clock, f"{clock}.000000", in_days.removesuffix(" 00:00:00"), *counts]
    if _DAY.fullmatch(level):
        moments = _moments(level, column)
        serials = [f"{(own - datetime(1970, 1, 1)) / timedelta(days=1) + EXCEL_1970:.15g}" for own in moments]
        return [*serials, *map(str, moments), *(str(own).removesuffix(" 00:00:00") for own in moments)]
    if not re.fullmatch(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?", level):
        return []
    if level.lstrip("+-").isdigit():
        return [str(int(level))] if len(level) < 100 else []
    number = float(level)
    forms = [repr(number), f"{number:.15g}", np.format_float_positional(number)]
    if abs(number) < 1e6:  # The column may be of float32, which a database may widen.
        narrow = np.float32(number)
        forms += [str(narrow), repr(float(narrow)), f"{float(narrow):.15g}"]
    forms += [re.sub(r"^(-?[0-9])e", r"\1.0e", form) for form in forms]
    forms += [form.replace("e-0", "e-") for form in forms]
    return [form if "e" in form else _trimmed(form) for form in forms]
