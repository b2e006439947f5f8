"""The base of everything that a model file holds."""

from msgspec import Struct


class Record(Struct, frozen=True, dict=True, eq=False, omit_defaults=True, forbid_unknown_fields=True):
    """Immutable, typed data. `__post_init__` runs on loading too, so that is where a record checks itself."""


def require(condition: object, what: str) -> None:
    if not condition:
        raise ValueError(what)
