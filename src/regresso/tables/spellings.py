"""Which levels of a training column are one word spelled in several ways, such as `Lyon`, `lyon` and `Lyon.`.

Letter case can also be the meaning, as in the genotypes `AA`, `Aa` and `aa`, so the target has a say.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from regresso.errors import counted
from regresso.tables.table import Column
from regresso.tables.typed_parts import Scan
from regresso.tables.typing.labels import shown, word_key

# Two spellings have different targets if a gap as large as theirs would come by chance less often than this.
_CHANCE = 1e-3
# Where spelling may be all that the levels say, the other spellings are slips only if they are under this share.
_SLIP_SHARE = 0.1


def _words(levels: Sequence[str]) -> list[list[int]]:
    """The positions of the levels that could be one word, for each word that has several."""
    # Identifiers have a level for each row, and this much quicker key nearly always clears them.
    if len({x.lower().rstrip(".,;") if x.isascii() else word_key(x) for x in levels}) == len(levels):
        return []
    by_key = defaultdict(list)
    for at, level in enumerate(levels):
        by_key[word_key(level)].append(at)

    def is_mixed(level: str) -> bool:
        return any(
            word not in (word.lower(), word.upper(), word.title()) for word in re.findall(r"[^\W\d]+", level)
        )

    # A word has at most one mixed form, such as McDonald. With two, as in mPa and MPa, the capitals say something.
    return [
        group
        for key, group in by_key.items()
        if len(group) > 1
        and not re.fullmatch(r"-?[0-9]+\.[0-9]+", key)  # Sections 1.1 and 1.10 are two.
        and len({levels[at].rstrip(".,;") for at in group if is_mixed(levels[at])}) < 2
    ]


def _moments(scan: Scan, name: str, target: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The count, mean and variance of the target at each level."""
    size = len(scan.heading.columns[name].levels)

    def sums(centres: np.ndarray, powers: tuple[int, ...]) -> np.ndarray:
        def of_part(part: dict[str, np.ndarray]) -> np.ndarray:
            usable = (part[name] >= 0) & ~np.isnan(part[target])
            codes = part[name][usable]
            centred = part[target][usable] - centres[codes]
            with np.errstate(over="ignore"):
                return np.array([np.bincount(codes, centred**power, size) for power in powers])

        return scan.parts.reduce(of_part)

    counts, totals = sums(np.zeros(size), (0, 1))
    means = totals / np.maximum(counts, 1)
    return counts, means, sums(means, (2,))[0] / np.maximum(counts - 1, 1)


def _targets_differ(counts: np.ndarray, means: np.ndarray, variances: np.ndarray) -> bool:
    """A t test of each spelling against the first. It takes the larger variance, so that no outlier decides it."""
    from scipy.special import stdtr

    with np.errstate(all="ignore"):
        t = np.abs(means - means[0]) / np.sqrt(
            np.maximum(variances, variances[0]) * (1 / counts + 1 / counts[0])
        )
        return bool(((counts > 1) & (2 * stdtr(counts + counts[0] - 2, -t) < _CHANCE)).any())


def _merged(scan: Scan, column: Column, target: str) -> tuple[np.ndarray, list[str]]:
    """For each level, the position of the one that it is to count as; and what to tell the user."""
    levels, into = column.levels, np.arange(len(column.levels))
    if not (words := _words(levels)):
        return into, []
    counts, means, variances = _moments(scan, column.name, target)
    joined, apart = [], []
    for group in words:
        group.sort(key=lambda at: -counts[at])
        # A letter that is only repeated, as in `Aa` or `BBB`, is a code and no word.
        may_be_meant = len(group) == len(levels) or re.fullmatch(r"(?i)([a-z])\1+", levels[group[0]])
        is_meant = may_be_meant and counts[group[1:]].sum() > _SLIP_SHARE * counts[group].sum()
        differ = column.name != target and _targets_differ(counts[group], means[group], variances[group])
        if is_meant or differ:
            apart.append(group)
        else:
            into[group] = group[0]
            # A row without a target is no training row, and the model must not tell of it.
            joined += [(levels[at], levels[group[0]]) for at in group[1:] if counts[at]]
    notes = []
    if joined:
        more = f", and merged {counted(len(joined) - 1, 'other spelling')}" * (len(joined) > 1)
        notes.append(
            f"Read {shown(joined[0][0])} as {shown(joined[0][1])} in `{column.name}`{more}; "
            "--categorical keeps spellings apart."
        )
    if apart:
        examples = " and ".join(shown(levels[at]) for at in apart[0][:2])
        notes.append(f"Kept {examples} apart in `{column.name}`: their spelling seems to be their meaning.")
    return into, notes


def merge_spellings(scan: Scan, target: str) -> Scan:
    """The table with each word as one level, in its commonest spelling. Declared categories stay as they are."""
    columns, notes = dict(scan.heading.columns), list(scan.heading.notes)
    recodings = {}
    for name, column in scan.heading.columns.items():
        if not column.levels or column.categories is not None or name in scan.cut_short:
            continue
        into, own_notes = _merged(scan, column, target)
        notes += own_notes
        if not (is_kept := into == np.arange(len(into))).all():
            recodings[name] = np.append((np.cumsum(is_kept) - 1)[into], -1).astype(np.int32)
            levels = tuple(level for level, kept in zip(column.levels, is_kept) if kept)
            others = column.spellings | (set(column.levels) - set(levels))
            columns[name] = replace(column, levels=levels, spellings=others)
    heading = replace(scan.heading, columns=columns, notes=tuple(notes))

    def recoded(part: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return part | {name: codes[part[name]] for name, codes in recodings.items()}

    if not recodings:
        return replace(
            scan, heading=heading, in_memory=scan.in_memory and replace(scan.in_memory, notes=heading.notes)
        )
    if not scan.in_memory:
        return replace(scan, heading=heading, parts=scan.parts.map(recoded))
    values = recoded({name: column.values for name, column in scan.in_memory.columns.items()})
    whole = {name: replace(column, values=values[name]) for name, column in columns.items()}
    return Scan.of(replace(heading, columns=whole))
