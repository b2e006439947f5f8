"""What to do with the wild values that were found: set them aside, keep and name them, or refuse the table."""

from collections.abc import Collection

import numpy as np

from regresso import notes
from regresso.data.census import Census
from regresso.data.roles import Roles
from regresso.data.wild import Wild
from regresso.errors import DataError
from regresso.notes import Note

# A wild value in up to so many rows, or this share of them, is a slip. In more it is a code, or else real.
SLIP_ROWS, SLIP_SHARE = 3, 0.001


def _words(name: str, wild: Wild) -> str:
    return notes.far_values(name, wild.spellings, int(wild.counts.sum()), wild.others)


def _to_set_aside(name: str, wild: Wild, roles: Roles, census: Census) -> np.ndarray:
    """A mask of the values to read as missing."""
    is_slip = wild.counts <= max(SLIP_ROWS, SLIP_SHARE * census.count)
    if name == roles.time:
        raise DataError(f"{_words(name, wild)} Correct it or, if it is real, use `--keep-extremes`.")
    if name == roles.target and (wild.others[0] == 0 or roles.exposure):
        # Among amounts that are often nothing, one large claim is to be expected, unless it is spelled as a code.
        is_code = np.array([not set(text) - set("9.") or text[0] == "-" for text in wild.spellings])
        if not is_code.any():
            return is_code
    if name == roles.target and not is_slip.all():
        raise DataError(
            f"{_words(name, wild)} If that stands for a missing value, use `--missing={','.join(wild.spellings)}`. "
            "If it is real, use `--keep-extremes`."
        )
    # Missing values get a coefficient of their own. So one code loses nothing, even if it was real, but two would be
    # merged with each other, as one would be with empty cells.
    kinds = np.count_nonzero(~is_slip) + np.isnan(census.extents[name]).any()
    return is_slip | (kinds == 1)


def judge(
    found: dict[str, Wild], cleaned: Collection[str], roles: Roles, census: Census
) -> tuple[dict[str, Wild], list[Note]]:
    """The values to read as missing, which are only in columns that are to be `cleaned`, and notes on them all."""
    set_aside, said = {}, []
    for name, wild in found.items():
        if name == roles.target:
            # Nothing sold or nothing paid is a real outcome, however far from the others.
            wild = wild.only(wild.values != 0)
        chosen = np.zeros(len(wild.values), dtype=bool)
        if name in cleaned and len(wild.values):
            chosen = _to_set_aside(name, wild, roles, census)
        if chosen.any():
            set_aside[name] = wild.only(chosen)
            said.append(notes.wild_set_aside(_words(name, set_aside[name])))
        if not chosen.all():
            said.append(notes.wild_kept(_words(name, wild.only(~chosen))))
    return set_aside, said
