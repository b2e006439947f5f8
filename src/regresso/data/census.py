"""One pass over a table: which rows can be used, what their columns hold, and what is wrong with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from regresso.data.whole import witnesses
from regresso.errors import DataError, counted
from regresso.runtime.threads import map_columns
from regresso.tables import Scan

Values = dict[str, np.ndarray]


@dataclass(frozen=True)
class Check:
    """`wrong` marks rows that cannot be accepted. `message` words their number and the first one's place."""

    wrong: Callable[[Values], np.ndarray]
    message: Callable[[str, str], str]

    @classmethod
    def of_column(
        cls, source: str, name: str, wrong: Callable[[np.ndarray], np.ndarray], problem: str
    ) -> "Check":
        return cls(
            lambda values: wrong(values[name]),
            lambda rows, first: f"In {source}, column `{name}`, {rows} (first at {first}): {problem}",
        )


def usable(target: str, weights: str | None, values: Values) -> np.ndarray:
    """The rows that have a target, and a weight that is not zero."""
    present = ~np.isnan(values[target])
    return present & (values[weights] != 0) if weights else present


def only(values: Values, kept: np.ndarray) -> Values:
    return values if kept.all() else {name: x[kept] for name, x in values.items()}


@dataclass(frozen=True)
class Census:
    """Of the usable rows, of which the parts have `sizes`.

    `met` holds each column's witnesses, and `present` counts the cells of text columns that are not missing.
    `faults` has a count and a first row for each check that failed.
    """

    sizes: list[int]
    untargeted: int
    weight: float
    met: Values
    present: dict[str, int]
    faults: dict[int, tuple[int, int]]

    def __add__(self, other: "Census") -> "Census":
        faults = other.faults | {
            at: (count + other.faults.get(at, (0, 0))[0], first) for at, (count, first) in self.faults.items()
        }
        return Census(
            self.sizes + other.sizes,
            self.untargeted + other.untargeted,
            self.weight + other.weight,
            {
                name: witnesses(np.append(own, other.met[name]), name in self.present)
                for name, own in self.met.items()
            },
            {name: count + other.present[name] for name, count in self.present.items()},
            faults,
        )

    @property
    def count(self) -> int:
        return sum(self.sizes)

    def notes(self, n_rows: int, target: str) -> list[str]:
        weightless = n_rows - self.untargeted - self.count
        return [f"Skipped {counted(self.untargeted, 'row')} without `{target}`."] * bool(self.untargeted) + [
            f"Skipped {counted(weightless, 'row')} of weight zero."
        ] * bool(weightless)


def _of_part(
    target: str,
    weights: str | None,
    texts: set[str],
    checks: Sequence[Check],
    starts: np.ndarray,
    values: Values,
    at: int,
) -> Census:
    kept, untargeted = usable(target, weights, values), int(np.isnan(values[target]).sum())
    values, faults = only(values, kept), {}
    for number, check in enumerate(checks):
        if (wrong := check.wrong(values)).any():
            faults[number] = int(wrong.sum()), int(starts[at] + kept.nonzero()[0][wrong.argmax()])
    count = len(values[target])
    met = map_columns(lambda name: witnesses(values[name], name in texts), values, count)
    return Census(
        [count],
        untargeted,
        float(values[weights].sum(dtype=np.float64)) if weights else count,
        dict(zip(values, met)),
        {name: int(np.count_nonzero(values[name] >= 0)) for name in texts},
        faults,
    )


def take_census(scan: Scan, target: str, weights: str | None, checks: Sequence[Check] = ()) -> Census:
    """Raise the first of the `checks` that fails."""
    table = scan.heading
    if weights:
        refuse = partial(Check.of_column, table.source, weights)
        checks = [
            refuse(np.isnan, "the weight is missing. Fill it in, or use 0 to skip the row."),
            refuse(lambda x: x < 0, "the weight is negative. Weights must be 0 or more."),
            *checks,
        ]
    texts = {name for name, column in table.columns.items() if column.kind == "text"}
    of_part = partial(_of_part, target, weights, texts, checks, np.cumsum([0, *scan.sizes]))
    census = scan.parts.map_numbered(of_part).reduce(lambda own: own)
    if census.untargeted == table.n_rows:
        raise DataError(f"There are no rows with a value of `{target}` in {table.source}.")
    if not census.count:
        raise DataError(f"Every weight in `{weights}` is zero; at least one must be positive.")
    if census.faults:
        count, first = census.faults[number := min(census.faults)]
        raise DataError(checks[number].message(counted(count, "row"), table.locate(first)))
    return census
