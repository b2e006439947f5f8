"""The errors that regresso raises on purpose. Each message names the cause and the remedy."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


class RegressoError(ValueError):
    """A usage or data error. The command line prints it and exits with status 2."""


class DataError(RegressoError):
    """A table or array cannot be used as it is."""


class FormulaError(RegressoError):
    """A formula cannot be understood."""


class ModelFileError(RegressoError):
    """A model file is missing, damaged or from a newer release."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or lists them."""
    names = list(known)
    folded = {other.casefold(): other for other in names}
    if near := get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean `{folded[near[0]]}`?"
    return f"Choose from {listing(names)}."


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names in backticks, cut short after `most`."""
    quoted = [f"`{name}`" for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot drive the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    """`1 row`, `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
