"""The pieces of SQL that the rest is written in. SQLite, DuckDB and PostgreSQL all read them."""

from collections import defaultdict
from collections.abc import Callable, Sequence

# A search splits this many ways in each CASE. More means less nesting, but more comparisons in each.
BRANCHES = 8
# Up to this many labels are matched by one CASE, which tries them in turn. More are first split by a character.
FLAT_CHOICES = 64
# Labels are split at most this many times, which bounds the nesting.
MOST_SPLITS = 5
# Only this many leading characters are tried for a split, which bounds the time taken to write the query.
SPLIT_CHARACTERS = 200


def name(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def real(value: float) -> str:
    """With an exponent, or DuckDB would compute in decimals and SQLite would divide as integers."""
    text = repr(value).removesuffix(".0")
    return text if "e" in text else f"{text}e0"


def double(text: str) -> str:
    return f"CAST({text} AS DOUBLE PRECISION)"


def case(*branches: tuple[str, str], otherwise: str) -> str:
    return f"CASE {' '.join(f'WHEN {test} THEN {value}' for test, value in branches)} ELSE {otherwise} END"


def replaced(text: str, *pairs: tuple[str, str]) -> str:
    for old, new in pairs:
        text = f"REPLACE({text}, {literal(old)}, {literal(new)})"
    return text


def bisect(x: str, edges: Sequence[str], leaf: Callable[[int], str], first: int = 0) -> str:
    """`leaf` of the number of edges that are at most `x`."""
    if not edges:
        return leaf(first)
    stride = len(edges) // BRANCHES + 1
    starts = range(0, len(edges) + 1, stride)
    parts = [bisect(x, edges[at : at + stride - 1], leaf, first + at) for at in starts]
    return case(
        *((f"{x} < {edges[at - 1]}", part) for at, part in zip(starts[1:], parts)), otherwise=parts[-1]
    )


def match(key: str, choices: dict[str, int], depth: int = 0) -> str:
    """The code of the label `key`, or 0.

    Many labels are first split by their most telling characters. Sorting them would depend on the collation.
    """
    if len(choices) > FLAT_CHOICES and depth < MOST_SPLITS:
        longest = min(max(map(len, choices)), SPLIT_CHARACTERS)
        at = max(range(longest), key=lambda at: len({label[at : at + 1] for label in choices}))
        groups: dict[str, dict[str, int]] = defaultdict(dict)
        for label, code in choices.items():
            groups[label[at : at + 1]][label] = code
        branches = {letter: match(key, group, depth + 1) for letter, group in groups.items()}
        key = f"SUBSTR({key}, {at + 1}, 1)"
        if {"", " "} <= branches.keys():  # SQL Server takes the two for equal.
            key, branches = f"{key} || '.'", {f"{letter}.": branch for letter, branch in branches.items()}
    else:
        branches = {label: str(code) for label, code in choices.items()}
    return f"CASE {key} {' '.join(f'WHEN {literal(k)} THEN {v}' for k, v in branches.items())} ELSE 0 END"
