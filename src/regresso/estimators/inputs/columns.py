"""Arguments that name columns of a frame."""

from collections.abc import Mapping
from typing import Any

from regresso.errors import RegressoError, suggest


def positions_of(argument: str, chosen: list[Any], names: list[str]) -> list[int]:
    for name in set(chosen) - set(names):
        raise RegressoError(f"`{argument}` names no column `{name}`. {suggest(str(name), names)}")
    return [names.index(name) for name in chosen]


def signs_by_position(monotonic_cst: Any, names: list[str]) -> Any:
    if not isinstance(monotonic_cst, Mapping):
        return monotonic_cst
    signs = dict(zip(positions_of("monotonic_cst", list(monotonic_cst), names), monotonic_cst.values()))
    return [signs.get(at, 0) for at in range(len(names))]
