"""One pass over a table: which rows can be used, what their columns hold, and what is wrong with them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from regresso.data.extent import extent_of
from regresso.data.roles import Columns, Roles, only
from regresso.errors import DataError, counted, listing
from regresso.runtime.threads import map_columns
from regresso.tables import Scan


@dataclass(frozen=True)
class Check:
    """`wrong` marks rows that cannot be accepted. `message` words their number and the first one's place.

    It sees only the usable rows, unless it comes `before_skipping` the others.
    """

    wrong: Callable[[Columns], np.ndarray]
    message: Callable[[str, str], str]
    before_skipping: bool = False

    @classmethod
    def of_column(
        cls, source: str, name: str, wrong: Callable[[np.ndarray], np.ndarray], problem: str
    ) -> "Check":
        return cls(
            lambda columns: wrong(columns[name]),
            lambda rows, first: f"In {source}, column `{name}`, {rows} (first at {first}): {problem}",
        )


@dataclass(frozen=True)
class Census:
    """What the usable rows hold. `sizes` counts them in each part, and `weight` is their total weight.

    `extents` has each column's `extent_of`, and `present` counts the cells of text columns that are not missing.
    `faults` has a count and a first row for each check that failed. `rates` is the extent of the target, over any
    exposure. `incomplete` rows were dropped for a missing predictor, and `gaps` counts them by column.
    """

    sizes: list[int]
    without_target: int
    weight: float
    extents: Columns
    present: dict[str, int]
    faults: dict[int, tuple[int, int]]
    rates: np.ndarray
    incomplete: int = 0
    gaps: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Census") -> "Census":
        faults = other.faults | {
            at: (count + other.faults.get(at, (0, 0))[0], first) for at, (count, first) in self.faults.items()
        }
        return Census(
            self.sizes + other.sizes,
            self.without_target + other.without_target,
            self.weight + other.weight,
            {
                name: extent_of(np.append(own, other.extents[name]), name in self.present)
                for name, own in self.extents.items()
            },
            {name: count + other.present[name] for name, count in self.present.items()},
            faults,
            extent_of(np.append(self.rates, other.rates)),
            self.incomplete + other.incomplete,
            self.gaps + other.gaps,
        )

    @property
    def count(self) -> int:
        return sum(self.sizes)


def _of_part(
    roles: Roles, texts: set[str], checks: Sequence[Check], starts: np.ndarray, columns: Columns, at: int
) -> Census:
    informative, missing = (
        roles.informative(columns),
        {name: own for name, own in roles.gaps(columns).items() if own.any()},
    )
    kept = informative & ~np.any(list(missing.values()), axis=0) if missing else informative
    without_target = int(np.isnan(columns[roles.target]).sum())
    gaps = Counter({name: int(np.count_nonzero(own & informative)) for name, own in missing.items()})
    whole, columns, faults = columns, only(columns, kept), {}
    for number, check in enumerate(checks):
        if (wrong := check.wrong(whole if check.before_skipping else columns)).any():
            first = wrong.argmax() if check.before_skipping else kept.nonzero()[0][wrong.argmax()]
            faults[number] = int(wrong.sum()), int(starts[at] + first)
    count = len(columns[roles.target])
    extents = map_columns(lambda name: extent_of(columns[name], name in texts), columns, count)
    weights = roles.weights_of(columns)
    return Census(
        [count],
        without_target,
        count if weights is None else float(weights.sum()),
        dict(zip(columns, extents)),
        {name: int(np.count_nonzero(columns[name] >= 0)) for name in texts},
        faults,
        extent_of(roles.target_of(columns)) if roles.exposure else extents[list(columns).index(roles.target)],
        int(np.count_nonzero(informative)) - count,
        +gaps,
    )


def take_census(scan: Scan, roles: Roles, checks: Sequence[Check] = ()) -> Census:
    """The first of the `checks` that fails is raised as an error."""
    table = scan.heading
    if roles.weights and roles.known_errors:
        problem = (
            "the standard deviation is missing, or not between 1e-100 and 1e100. Fill it in, or drop the row."
        )
        checks = [
            Check.of_column(
                table.source, roles.weights, lambda x: ~((x > 1e-100) & (x < np.float64(1e100))), problem
            ),
            *checks,
        ]
    elif roles.weights:
        refuse = partial(Check.of_column, table.source, roles.weights)
        checks = [
            refuse(np.isnan, "the weight is missing. Fill it in, or use 0 to skip the row."),
            refuse(lambda x: x < 0, "the weight is negative. Weights must be 0 or more."),
            *checks,
        ]
    if roles.exposure:
        refuse = partial(Check.of_column, table.source, roles.exposure)
        checks = [
            refuse(np.isnan, "the exposure is missing. Fill it in."),
            refuse(
                lambda x: x <= 0, f"the exposure is not above 0. It may be 0 only where `{roles.target}` is."
            ),
            *checks,
        ]
    texts = {name for name, column in table.columns.items() if column.kind == "text"}
    of_part = partial(_of_part, roles, texts, checks, np.cumsum([0, *scan.sizes]))
    census = scan.parts.map_numbered(of_part).reduce(lambda own: own)
    if census.faults:
        count, first = census.faults[number := min(census.faults)]
        raise DataError(checks[number].message(counted(count, "row"), table.locate(first)))
    if census.without_target == table.n_rows:
        raise DataError(f"There are no rows with a value of `{roles.target}` in {table.source}.")
    require_complete_rows(census, 1, roles)
    if not census.count:
        raise DataError(f"Every weight in {listing(roles.amounts)} is zero; at least one must be positive.")
    return census


def require_complete_rows(census: Census, least: int, roles: Roles) -> None:
    """Refuse a table that would have had the `least` rows that the model needs, but for its gaps."""
    if census.count < least <= census.count + census.incomplete:
        name, gaps = census.gaps.most_common(1)[0]
        remedy = "leave it out, or use `--incomplete fill`" if roles.may_fill else "add rows that have it"
        raise DataError(
            f"Of {census.count + census.incomplete:,} rows, only {census.count:,} have every predictor, which is too "
            f"few. `{name}` is missing in {gaps:,} of them: {remedy}."
        )
