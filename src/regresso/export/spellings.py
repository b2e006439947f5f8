"""The spellings under which a database or a spreadsheet, with only LOWER and TRIM, can recognise a cell."""

import re
import unicodedata

from regresso.data.schema import ColumnSchema
from regresso.tables.typing.labels import MISSING, NOT_A_VALUE, level_key

_TRUTHS = {"false": "0", "true": "1"}


def absent(column: ColumnSchema) -> list[str]:
    """The cells that count as missing, in lower case."""
    usual = MISSING if column.type.kind == "text" else NOT_A_VALUE
    return sorted((usual - {"na"} if column.type.keeps_na else usual) | set(column.type.missing))


def codes(column: ColumnSchema) -> dict[str, int]:
    """The `code` of each lower-cased spelling. A level's own spellings come before another's stand-ins."""
    found = dict.fromkeys(absent(column), len(column.levels) + 1)
    for variants in (_cases, _stand_ins):
        for code, level in enumerate(column.levels, 1):
            for variant in variants(level, column):
                found.setdefault(variant, code)
    return found


def _cases(level: str, column: ColumnSchema) -> list[str]:
    """Some engines lower only the letters A to Z, so other letters are listed in their usual cases."""
    if level.isascii() and "'" not in level:
        return [level.lower()]
    forms = [level, level.lower(), level.upper(), level.title(), level.capitalize(), level_key(level)]
    forms += [unicodedata.normalize("NFD", form) for form in forms] + [level.replace("'", "’")]
    same = [form for form in dict.fromkeys(forms) if level_key(form) == level_key(level)]
    return [lowered for form in same for lowered in (form.lower(), form.encode().lower().decode())]


def _stand_ins(level: str, column: ColumnSchema) -> list[str]:
    """What a typed column turns the label into: 007 becomes 7 or 7.0, and SQLite's true is 1."""
    if all(other in _TRUTHS for other in column.levels):
        return [_TRUTHS[level]]
    if not re.fullmatch("-?[0-9]+", level):
        return []
    bare = (level.lstrip("0") or "0") if len(level) == column.type.digits else level
    return [bare, f"{bare}.0", f"{level}.0"]
