"""Rows that were copied, rather than observed again."""

from dataclasses import replace

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.linalg.arrays import count_distinct

# Looking for copies sorts every row. A longer table is spared that unless a sample of this size shows that copies
# make up the second figure of it.
MOST_ROWS, LEAST_SHARE = 200_000, 0.05
# So many rows show whether those of a long table repeat by nature.
GLANCE_ROWS = 10_000
# Merging holds all rows in memory. With more cells, each coefficient rests on so many rows that twins hardly matter.
MOST_CELLS = 25_000_000
# Among copies, at least this share of the distinct rows have predictors of their own. A few rows that are each met
# more than so many times are settings of an experiment.
OWN_PREDICTORS_SHARE, MOST_COPIES = 0.98, 5
# With more rows than this to each distinct one, a table of codes repeats by nature.
LOOKUP_REPEATS = 1.25
# A column of whole numbers names the row if it differs in this share of the distinct rows.
NAMING_SHARE = 0.9
# Repeats are too even for chance below this share of the least variance that chance gives, among so many rows.
# Fewer rows, down to the third figure, must repeat more evenly still.
EVEN_SHARE, EVEN_ROWS, LEAST_EVEN_ROWS = 0.75, 30, 6


def _mixed(state: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each row's hash, with one more column mixed in."""
    state = (state ^ (values.astype(np.float64) + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    state ^= state >> np.uint64(29)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    return state ^ (state >> np.uint64(32))


def _is_lookup(rows: Rows, distinct: np.ndarray) -> bool:
    """Is every column a code or a count, or does one such column name the row?"""
    whole = [x[distinct] for x in rows.inputs.values() if not (x[distinct] % 1 > 0).any()]
    return len(whole) == len(rows.inputs) or any(
        len(np.unique(x)) > NAMING_SHARE * len(distinct) for x in whole
    )


def _repeat_evenly(counts: np.ndarray) -> bool:
    """Rows that recur by chance have counts at least as uneven as Poisson's. A table appended to itself has not."""
    share = EVEN_SHARE * min(len(counts) / EVEN_ROWS, 1.0) ** 2
    return len(counts) >= LEAST_EVEN_ROWS and bool(counts.var() < share * (counts.mean() - 1))


def _settings(rows: Rows) -> np.ndarray:
    """A hash of all that describes each row, but for its target."""
    state = np.zeros(rows.count, dtype=np.uint64)
    for values in (*rows.inputs.values(), rows.groups, rows.second_groups, rows.times, rows.exposures):
        state = state if values is None else _mixed(state, values)
    return state


def _shows_copies(training: Training) -> bool:
    """A sample holds both of two twins with a chance of the square of its share of the rows."""
    few = training.rows(GLANCE_ROWS)
    settings = _settings(few)
    if count_distinct(settings) < OWN_PREDICTORS_SHARE * count_distinct(_mixed(settings, few.target)):
        return False  # Equal predictors bring different targets, so rows repeat by nature.
    sample = training.rows(MOST_ROWS)
    least, state = LEAST_SHARE * sample.count**2 / training.count, np.zeros(sample.count, dtype=np.uint64)
    for done, values in enumerate((sample.target, *sample.inputs.values()), 1):
        state = _mixed(state, values)
        # Most tables are cleared by their first few columns, so the count is taken each time their number doubles.
        is_due = done.bit_count() == 1 or done > len(sample.inputs)
        if is_due and sample.count - count_distinct(state) < least:
            return False
    return True


def merge_copies(training: Training) -> Training:
    """Turn copies of a row into its weight, so that none can vouch for a fit to its twin.

    Rows count as copies if they repeat evenly, or if equal predictors nearly always bring an equal target.
    Otherwise they are honest repeats, as are those of a table that looks its target up by codes.
    """
    rows = training.sample
    if count_distinct(rows.target) == rows.count:
        return training
    if training.is_streamed or rows.count > MOST_ROWS:
        if training.count * (1 + len(rows.inputs)) > MOST_CELLS or not _shows_copies(training):
            return training
        rows = Rows.joined(training.reduce(lambda part: [part]))
    state = _settings(rows)
    settings = count_distinct(state)
    if settings == rows.count:
        return training
    _, first, members = np.unique(_mixed(state, rows.target), return_index=True, return_inverse=True)
    if len(first) == rows.count:
        return training
    if not _repeat_evenly(np.bincount(members)):
        are_few = len(first) < EVEN_ROWS and rows.count > MOST_COPIES * len(first)
        if settings < OWN_PREDICTORS_SHARE * len(first) or are_few:
            return training
        if rows.count > LOOKUP_REPEATS * len(first) and _is_lookup(rows, first):
            return training
    weights = np.bincount(members, rows.shares())[np.argsort(first)]
    return Training.in_memory(replace(rows.take(np.sort(first)), weights=weights), training.seed)
