"""Which terms are worth trying next, ranked by what the residuals promise for each."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.auto.plan import FINE, SIZES, Choice, Group, Slot
from regresso.learners.auto.screening import Screen
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.penalised import Part

# Every pair of this many leading variables is searched cell by cell; other pairs must show a smooth product.
LEADING = 16
MOST_IN_PRODUCTS = 150
MOST_LEVELS = 30_000
SHORTLIST = 60
# About this share of the degrees of freedom that a model could spend on a grid's cells, it has spent.
SPENT_SHARE = 0.7


@dataclass
class Candidate:
    """`spent` is how many of its cells' degrees of freedom the model already uses."""

    choice: Choice
    size: int
    spent: float
    smooth_gain: float
    cell_gain: float = math.inf

    @property
    def gain(self) -> float:
        return max(self.cell_gain, self.smooth_gain)

    @property
    def worth(self) -> float:
        """The gain, discounted for the time that the term will take and, in three variables, for being hard to read."""
        cost = 100 + (0 if self.choice.grade == FINE else self.size)
        return self.gain / cost**0.35 * (0.7 if len(self.choice.group) > 2 else 1.0)


def new_pairs(
    screen: Screen, variables: list[Variable], mains: dict[Variable, Part], smooth: bool
) -> dict[Group, float]:
    """Pairs worth a closer look, each with the gain of its smooth product if `smooth` asks for that."""
    free = [v for v in variables if v.kind != "levels" or v.distinct(screen.rows) <= MOST_LEVELS]
    # In a pair, a variable that hardly ever moves would only stand in for its own effect.
    free = [v for v in free if not v.is_rare(screen.rows, least=8)]
    if len(free) < 2:
        return {}
    most = int(np.clip(3e7 / min(len(free), MOST_IN_PRODUCTS) ** 2, 2000, 20_000))
    sample = screen.rows.sample(most)
    effects = {v: mains[v].values(sample) if v in mains else np.zeros(sample.count) for v in free}
    rank = {v: at for at, v in enumerate(sorted(free, key=lambda v: -effects[v].std()))}
    pairs: dict[Group, float] = dict.fromkeys(combinations([v for v in free if rank[v] < LEADING], 2), 0.0)
    if smooth:
        chosen = [v for v in free if rank[v] < MOST_IN_PRODUCTS]
        gains = np.triu(
            screen.product_gains(chosen, [effects[v] for v in chosen], screen.rows.positions(most)), 1
        )
        best = np.unravel_index(np.argsort(-gains, axis=None, kind="stable")[:SHORTLIST], gains.shape)
        pairs |= {(chosen[a], chosen[b]): gains[a, b] for a, b in zip(*best) if gains[a, b] > 0}
    return pairs


def new_triples(variables: list[Variable], present: list[Group]) -> dict[Group, float]:
    """Three variables are tried together only once two of their pairs are in the model."""
    involved, pairs = (
        [v for v in variables if v.kind != "trend" and any(v in group for group in present)],
        set(present),
    )
    return {g: 0.0 for g in combinations(involved, 3) if sum(p in pairs for p in combinations(g, 2)) > 1}


def _suits(choice: Choice, size: int, present_size: int, rows: Rows) -> bool:
    """Would this grade add detail that the rows can carry?"""
    if choice.grade == FINE:
        too_large_to_factorise = size > max(SIZES[len(choice.group)][:FINE])
        return (
            too_large_to_factorise
            and size <= min(6 * choice.budget, rows.count)
            and all(v.kind != "trend" for v in choice.group)
        )
    return present_size < size <= 1.5 * choice.budget and (not choice.grade or size < rows.count / 2)


def candidates_for(
    groups: dict[Group, float],
    choices: dict[Slot, Choice],
    freedom: dict[Slot, float],
    rows: Rows,
    only_fine: bool,
) -> list[Candidate]:
    """Each group at each grade above the one that it has. Surfaces get their fine layer last, when asked."""
    found = []
    for group, smooth_gain in groups.items():
        if (group, True) in choices or not all(a.pairs_with(b) for a, b in combinations(group, 2)):
            continue
        now = choices.get((group, False))
        reached = now.size(rows) if now else 0
        for grade in [FINE] if only_fine else range(now.grade + 1 if now else 0, FINE + (len(group) == 1)):
            choice = Choice(group, grade)
            if choice.budget > 1 and _suits(choice, size := choice.size(rows), reached, rows):
                margins = sum(count for _, count in choice.grid(rows)) - 1 if len(group) > 1 else 0
                spent = SPENT_SHARE * (margins + freedom.get((group, False), 0.0))
                found.append(Candidate(choice, size, spent, 0.0 if reached else smooth_gain))
                reached = size
    return found


def ranked(screen: Screen, candidates: list[Candidate]) -> list[Candidate]:
    """The best first. When scored again, a smooth gain falls as far as the cells' gain has."""
    gains = screen.cell_gains([c.choice.grid(screen.rows) for c in candidates], [c.spent for c in candidates])
    for candidate, gain in zip(candidates, gains):
        if candidate.cell_gain < math.inf:
            candidate.smooth_gain *= min(1, (gain + 3) / (candidate.cell_gain + 3))
        candidate.cell_gain = gain
    return sorted(candidates, key=lambda candidate: -candidate.worth)
