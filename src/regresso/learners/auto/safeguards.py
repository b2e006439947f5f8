"""Changes to a search that its screening would not make: for odd rows, opposite curves and rare levels."""

from collections.abc import Collection
from dataclasses import replace

from regresso.learners.auto.edges import OddRows, odd_rows
from regresso.learners.auto.opposites import difference_of_opposites
from regresso.learners.auto.plan import Choice, opening_choices
from regresso.learners.auto.rare import pairs_for_rare_levels
from regresso.learners.auto.search import TermSearch

# Each difference of two columns costs a fit, and makes the model a little harder to read.
MOST_DIFFERENCES = 3
# For being readable, a difference may raise the error by this factor.
DIFFERENCE_COST = 1.02


def find_odd_rows(search: TermSearch) -> OddRows:
    return odd_rows(search.fit, search.variables, search.response()) if search.has_noise() else search.odd


def doubt_odd_rows(search: TermSearch) -> None:
    if (odd := find_odd_rows(search)).keys - search.odd.keys:
        search.odd = odd
        search.refit(0 if search.fit.working.fine else 3)


def replace_opposites(search: TermSearch, dates: Collection[str]) -> None:
    """A difference is kept if it fits about as well, with its effect free to vary along the other column."""
    while search.has_noise() and len(search.differences) < MOST_DIFFERENCES:
        curves = [
            c.group[0] for c in search.choices.values() if len(c.group) == 1 and c.can_bend(search.training)
        ]
        if not (found := difference_of_opposites(search.fit, curves, dates)):
            return
        kept, old, new = found
        variables = [new if v == old else v for v in search.variables]
        trial = replace(search, variables=variables, differences=search.differences | {old: new})
        trial.choices = {slot: choice for slot, choice in search.choices.items() if old not in slot[0]}
        trial.terms = {slot: c.term(search.training, search.terms[slot]) for slot, c in trial.choices.items()}
        pairs = [Choice((kept, new), 1)] * (len(search.interactions()) != search.most_pairs)
        for choice in (*opening_choices([new], search.training, search.room), *pairs):
            trial.put(choice)
        trial.refit(6)
        if trial.fit.expected_error() > DIFFERENCE_COST * search.fit.expected_error():
            return
        vars(search).update(vars(trial))


def pair_rare_levels(search: TermSearch) -> None:
    if search.most_pairs == 0 or not search.has_noise():
        return
    before = dict(search.terms)
    for pair in pairs_for_rare_levels(search.fit, search.variables):
        group = pair[::-1] if (pair[::-1], False) in search.choices else pair
        if group in search.interactions() or len(search.interactions()) != search.most_pairs:
            # Its variances start afresh, as those of the other levels would hold this one back.
            search.terms.pop((group, False), None)
            search.put(search.choices.get((group, False), Choice(group, 0)))
    if search.terms != before:
        search.refit(4)
