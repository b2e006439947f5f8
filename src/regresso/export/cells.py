"""How an exported Python module reads a row. These functions are copied into that module."""

from datetime import UTC, date, datetime, timedelta
from typing import Any

from regresso.tables.typing.labels import level_key, spelling


def _cell(row: Any, name: str, absent: list[str]) -> Any:
    """The value in a column, or None if it is missing. The name may be in any letter case."""
    names = row.keys()
    found = [name] if name in names else [n for n in names if level_key(str(n)) == level_key(name)]
    if not found:
        raise KeyError(f"The row has no column {name!r}.")
    value = row[found[0]]
    return None if value is None or str(value) == "NaT" or spelling(str(value)).lower() in absent else value


def _number(row: Any, name: str, absent: list[str]) -> float | None:
    if (value := _cell(row, name, absent)) is None:
        return None
    try:
        if abs(found := float(value)) < float("inf"):
            return found
    except (TypeError, ValueError):
        pass
    raise ValueError(f"Column {name!r} holds {value!r}; give a number, or None if it is missing.")


def _days(row: Any, name: str, absent: list[str]) -> float | None:
    """Days since 1970, from a date, a datetime or ISO text."""
    if (value := _cell(row, name, absent)) is None:
        return None
    try:
        text = value.isoformat() if isinstance(value, date) else str(value).strip()
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"Column {name!r} holds {value!r}; give a date, such as '2024-01-31'.") from None
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since / timedelta(days=1)


def _code(row: Any, name: str, absent: list[str], levels: dict[str, int], digits: int) -> int:
    """0 for a level that the model has not met, and one past the last level for a missing one."""
    if (value := _cell(row, name, absent)) is None:
        return len(levels) + 1
    key = level_key(str(value))
    return levels.get(key.zfill(digits) if key.isascii() and key.isdigit() else key, 0)


def _fill(value: float | None, instead: float) -> float:
    return instead if value is None else value
