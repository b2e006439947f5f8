"""Wild values: a slip such as 999999, or a code such as -999, far outside all of a column's other values.

A heavy tail has far values too, but they come at the end of a run of growing ones. So the gap to a value is
judged by the spacing of the largest values before it, which is Hill's (1975) estimate of the tail's weight.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regresso.data.roles import Columns, Roles
from regresso.tables import Scan

# Each end of a column may have this many different wild values.
MOST_VALUES = 3
# The tail is judged by up to so many rows, and by no more than this share of them.
TAIL_ROWS, TAIL_SHARE = 20, 0.25
# The chance that a power-law tail has a value that is called wild.
FALSE_ALARM = 1e-4
# However light the tail, a wild value lies this many times as far from the median as any other on its side.
LEAST_RATIO = 10
# With fewer other rows, or other values, there is no pattern to break.
LEAST_ROWS, LEAST_VALUES = 12, 3
# So many rows show which columns need a closer look, and give their medians.
GLANCE_ROWS = 512


@dataclass(frozen=True)
class Wild:
    """The wild `values` of a column and their `counts` of rows. All its other values lie in the range `others`."""

    values: np.ndarray
    counts: np.ndarray
    others: tuple[float, float]

    def only(self, chosen: np.ndarray) -> "Wild":
        return replace(self, values=self.values[chosen], counts=self.counts[chosen])

    @property
    def spellings(self) -> list[str]:
        return [np.format_float_positional(value, trim="-") for value in self.values]


@dataclass(frozen=True)
class _Ends:
    """The least and greatest distinct `values` of some rows, with their `counts`, and the number of all `rows`."""

    values: np.ndarray
    counts: np.ndarray
    rows: int

    @classmethod
    def of(cls, values: np.ndarray, counts: np.ndarray, rows: int) -> "_Ends":
        places, each = np.arange(len(values)), MOST_VALUES + TAIL_ROWS + 1
        kept = (places < each) | (places >= len(values) - each)
        return cls(values[kept].astype(np.float64), counts[kept], rows)

    def __add__(self, other: "_Ends") -> "_Ends":
        values, members = np.unique(np.append(self.values, other.values), return_inverse=True)
        counts = np.bincount(members, np.append(self.counts, other.counts)).astype(np.int64)
        return _Ends.of(values, counts, self.rows + other.rows)

    def mirrored(self) -> "_Ends":
        return _Ends(-self.values[::-1], self.counts[::-1], self.rows)

    def without_top(self, count: int) -> "_Ends":
        stop = len(self.values) - count
        return _Ends(self.values[:stop], self.counts[:stop], self.rows - int(self.counts[stop:].sum()))


def _breaks_away(value: float, rest: _Ends, glance: np.ndarray) -> bool:
    """Is a value above all of the `rest` too far from them to be one of their tail?"""
    if len(rest.values) < LEAST_VALUES or rest.rows < LEAST_ROWS:
        return False
    low, high = rest.values[[0, -1]]
    inside = glance[(low <= glance) & (glance <= high)]
    if value - high <= high - low or not len(inside):
        return False
    (quartile, median), k = np.quantile(inside, [0.25, 0.5]), min(TAIL_ROWS, int(TAIL_SHARE * rest.rows))
    # Measured from the median, a short table's tail would begin near zero, and so look heavy.
    distances = np.repeat(rest.values, np.minimum(rest.counts, k + 1))[-k - 1 :] - quartile
    if distances[0] <= 0 or high == median or value - median <= LEAST_RATIO * (high - median):
        return False
    # In a power-law tail the log of the next ratio is exponential, with a mean that these rows estimate.
    hill = np.log(distances[1:] / distances[0]).mean()
    # Few rows cannot rule out any weight. But the mean is under 1 in every tail that has an average to predict.
    needed = min(hill * k * (FALSE_ALARM ** (-1 / k) - 1), max(hill, 1.0) * -np.log(FALSE_ALARM))
    return bool(np.log((value - quartile) / distances[-1]) > needed)


def _without_wild_top(ends: _Ends, glance: np.ndarray) -> _Ends:
    for count in range(min(MOST_VALUES, len(ends.values)), 0, -1):
        if _breaks_away(ends.values[-count], rest := ends.without_top(count), glance):
            return rest
    return ends


def _wild_among(ends: _Ends, glance: np.ndarray) -> Wild | None:
    # A wild value at one end stretches the range by which the other end is judged, so the top is looked at twice.
    rest = _without_wild_top(ends, glance)
    was_tame = rest is ends
    rest = _without_wild_top(rest.mirrored(), -glance).mirrored()
    rest = _without_wild_top(rest, glance) if was_tame else rest
    is_wild = ~np.isin(ends.values, rest.values)
    others = float(rest.values[0]), float(rest.values[-1])
    return Wild(ends.values[is_wild], ends.counts[is_wild], others) if is_wild.any() else None


def _is_suspect(extent: np.ndarray, glance: np.ndarray) -> bool:
    """Does an end of the column lie further from the bulk of its values than that bulk is wide?"""
    values = np.unique(np.append(glance, extent[~np.isnan(extent)]))
    if len(values) <= LEAST_VALUES:
        return False
    trimmed = min(MOST_VALUES, (len(values) - 2) // 2)
    low, high = values[trimmed], values[-1 - trimmed]
    return bool(max(low - values[0], values[-1] - high) > high - low)


def _ends_of(roles: Roles, names: list[str], columns: Columns) -> list[_Ends]:
    usable, found = roles.usable(columns), []
    for name in names:
        x = columns[name][usable & ~np.isnan(columns[name])]
        found.append(_Ends.of(*np.unique(x, return_counts=True), len(x)))
    return found


def find_wild(scan: Scan, roles: Roles, sample: Columns, extents: Columns) -> dict[str, Wild]:
    """Among all usable rows, in the columns of the `sample`. It takes a pass only if one of them is suspect."""
    glances = {}
    for name, x in sample.items():
        glance = x[:: len(x) // GLANCE_ROWS + 1].astype(np.float64)
        if _is_suspect(extents[name], glance := glance[~np.isnan(glance)]):
            glances[name] = glance
    if not glances:
        return {}
    ends = scan.parts.reduce(
        partial(_ends_of, roles, list(glances)), lambda a, b: [x + y for x, y in zip(a, b)]
    )
    found = {name: _wild_among(own, glance) for (name, glance), own in zip(glances.items(), ends)}
    # In the column's own precision, a value is spelled as it was typed.
    return {
        name: replace(wild, values=wild.values.astype(np.result_type(sample[name].dtype, np.float32)))
        for name, wild in found.items()
        if wild
    }


def within_series(wild: Wild, x: np.ndarray, series: np.ndarray) -> Wild:
    """Without the values that are ordinary in their own `series`, as those of a new and far larger shop are."""
    is_wild = np.ones(len(wild.values), dtype=bool)
    for at, value in enumerate(wild.values):
        # A negative value among amounts is a code, even if its series has no other.
        if (own := np.unique(series[x == value])).size and (value > 0 or wild.others[0] < 0):
            sizes = (np.nanquantile(np.abs(x[series == one]), 0.5, method="lower") for one in own)
            is_wild[at] = any(abs(value) > LEAST_RATIO * size for size in sizes)
    return wild.only(is_wild)


def as_missing(scan: Scan, found: dict[str, Wild]) -> Scan:
    """The table with these values missing. Its columns' types say so, for the rows that a model will predict."""

    def blanked(columns: Columns) -> Columns:
        return columns | {
            name: np.where(np.isin(columns[name], wild.values), np.nan, columns[name])
            for name, wild in found.items()
        }

    types = dict(scan.heading.types)
    for name, wild in found.items():
        types[name] = replace(types[name], missing=(*types[name].missing, *wild.spellings))
    if (table := scan.in_memory) is None:
        return replace(scan, heading=replace(scan.heading, types=types), parts=scan.parts.map(blanked))
    values = blanked({name: column.values for name, column in table.columns.items()})
    columns = {name: replace(column, values=values[name]) for name, column in table.columns.items()}
    return replace(Scan.of(replace(table, columns=columns, types=types)), cut_short=scan.cut_short)
