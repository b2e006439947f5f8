"""How an exported Python module reads a row. These functions are copied into that module."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from regresso.tables.typing.labels import level_key, spelling


def _cell(row: Any, name: str, absent: list[str]) -> Any:
    """The value in a column, or None if it is missing. The name may be in any letter case."""
    names = row.keys()
    found = [name] if name in names else [n for n in names if level_key(str(n)) == level_key(name)]
    if not found:
        raise KeyError(f"The row has no column {name!r}.")
    value = row[found[0]]
    return None if value is None or str(value) == "NaT" or spelling(str(value)).lower() in absent else value


def _number(row: Any, name: str, absent: list[str], marks: Any = (), zero: int = 0) -> float | None:
    """`marks` are the replacements that leave a plain number of text such as `$1,200`. It is counted from `zero`."""
    value = given = _cell(row, name, absent)
    if value is None:
        return None
    if isinstance(value, str):
        for old, new in marks:
            # A point or a comma is no thousands mark unless a group of digits follows it.
            if new or old not in ".," or not re.search(rf"[{old}](?!\d{{3}}(?!\d)|\d\d[{old}])", value):
                value = value.lower().replace(old, new)
        value += "e-2" * ("%" in given and "%" not in value)
    try:
        if abs(found := float(int(value) - zero if zero else value)) < float("inf"):
            return found
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"Column {name!r} holds {given!r}; give a number, or None if it is missing.")


def _duration(row: Any, name: str, absent: list[str], unit: str) -> float | None:
    """Days, from a timedelta, a time of day or h:mm:ss. `unit` says what two numbers are, if it is h:mm or m:ss."""
    if (value := _cell(row, name, absent)) is None or isinstance(value, timedelta):
        return None if value is None else value / timedelta(days=1)
    found = re.fullmatch(r"(?:(-?\d+) days?,? \+?)?(\d+):([\d.]+)(?::([\d.]+))?", str(value).strip())
    if not found or (found[4] is None and unit == "h:mm:ss"):
        raise ValueError(f"Column {name!r} holds {value!r}; give a timedelta, or text such as '1:23:45'.")
    days, first, second, third = (float(part or 0) for part in found.groups())
    seconds = 3600 * first + 60 * second + third
    return days + seconds / (60 if found[4] is None and unit == "m:ss" else 1) / 86_400


def _iso(text: str, order: str | None, first_year: int) -> str:
    """A date in ISO form, if it is in another that needs no month's name."""
    text = re.sub(r"^(\d{6}|\d{8})\.0$", r"\1", text)
    text = re.sub(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3", text)
    text = re.sub(r"^(\d{4})[-/M]?(\d\d)$", r"\1-\2-01", text)
    text = re.sub(r"^(\d\d)[-/.](\d{4})$", r"\2-\1-01", text)
    if found := re.fullmatch(r"(\d{4})[- ]?Q([1-4])", re.sub(r"^(Q\d)[- ](\d{4})$", r"\2\1", text)):
        return f"{found[1]}-{3 * int(found[2]) - 2:02}-01"
    if order and (found := re.fullmatch(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?: (\d\d?)(:.*))?", text)):
        year, month, day = (int(found[1 + order.index(letter)]) for letter in "ymd")
        year = year if year > 99 else first_year + (year - first_year) % 100
        return f"{year}-{month:02}-{day:02} {found[4] or 0:0>2}{found[5] or ''}"
    return text


def _days(
    row: Any, name: str, absent: list[str], zone: str, order: str | None, first_year: int
) -> float | None:
    """Days since 1970 on the clocks of the `zone`, from a date, a datetime, an Excel serial or text."""
    if (value := _cell(row, name, absent)) is None:
        return None
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    if re.fullmatch(r"[1-7]\d{4}(\.\d+)?", text):
        return float(text) - 25_569
    try:
        moment = datetime.fromisoformat(_iso(text, order, first_year))
    except ValueError:
        raise ValueError(f"Column {name!r} holds {value!r}; give a date, such as '2024-01-31'.") from None
    if moment.tzinfo and zone:
        moment = moment.astimezone(
            datetime.strptime(zone, "%z").tzinfo if zone[0] in "+-" else ZoneInfo(zone)
        )
    elif moment.tzinfo:
        moment = moment.astimezone(UTC)
    return (moment.replace(tzinfo=None) - datetime(1970, 1, 1)) / timedelta(days=1)


def _code(row: Any, name: str, absent: list[str], find: Callable[[str], int], count: int, digits: int) -> int:
    """0 for a level that the model has not met, and one past the last level for a missing one."""
    if (value := _cell(row, name, absent)) is None:
        return count + 1
    label = spelling(str(value).removesuffix(" 00:00:00") if isinstance(value, date) else str(value))
    return 1 + find(label.zfill(digits) if label.isascii() and label.isdigit() else label)


def _fill(value: float | None, instead: float) -> float:
    return instead if value is None else value
