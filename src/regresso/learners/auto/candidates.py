"""Which terms are worth trying next, ranked by what the residuals promise for each."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regresso.data.training import Training
from regresso.learners.auto.plan import FINE, SIZES, Choice, Group, Slot
from regresso.learners.auto.screening import Screen
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.model_term import ModelTerm

# Every pair of this many leading variables is searched cell by cell; other pairs must show a smooth product.
LEADING = 16
# Products are tried among this many variables. That takes rows times pairs, so the rows are chosen to keep it
# near so many cells, within these bounds.
MOST_IN_PRODUCTS, PRODUCT_CELLS, PRODUCT_ROWS = 150, 3e7, (2000, 20_000)
# A column with more levels joins no pair, nor one that differs from its usual value in fewer rows than this.
MOST_LEVELS, RARE_IN_PAIRS = 30_000, 8
# So many candidates are scored again after each addition.
SHORTLIST = 60
# A term's cost is its coefficients and this many more. Its gain is divided by this power of that, which prefers a
# small term to a large one of about the same gain.
FIXED_COST, COST_POWER = 100, 0.35
# A term in three variables is hard to read, so its gain counts this much.
TRIPLE_DISCOUNT = 0.7
# Levels cannot be coarsened, so a term may pass its grade's budget by this factor, or a fine one by the second.
OVERSIZE, FINE_OVERSIZE = 1.5, 6
# Gains about this small are noise, so a change among them says little of another gain.
FAINT_GAIN = 3
# About this share of the degrees of freedom that a model could spend on a grid's cells, it has spent.
SPENT_SHARE = 0.7
# The mean and the deviation of the gain of a column of levels that has no effect.
IDLE_GAIN, IDLE_GAIN_DEVIATION = 0.25, 0.55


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
        cost = FIXED_COST + (0 if self.choice.grade == FINE else self.size)
        return self.gain / cost**COST_POWER * (TRIPLE_DISCOUNT if len(self.choice.group) > 2 else 1.0)


def new_pairs(
    screen: Screen, variables: list[Variable], mains: Mapping[Variable, ModelTerm], smooth: bool
) -> dict[Group, float]:
    """Pairs worth a closer look, each with the gain of its smooth product if `smooth` asks for that."""
    free = [v for v in variables if v.kind != "levels" or v.distinct(screen.training) <= MOST_LEVELS]
    # In a pair, a variable that hardly ever moves would only stand in for its own effect.
    free = [v for v in free if not v.is_rare(screen.training, least=RARE_IN_PAIRS)]
    if len(free) < 2:
        return {}
    most = int(np.clip(PRODUCT_CELLS / min(len(free), MOST_IN_PRODUCTS) ** 2, *PRODUCT_ROWS))
    sample = screen.training.rows(most)
    effects = {v: screen.effect(mains[v], sample) if v in mains else np.zeros(sample.count) for v in free}
    rank = {v: at for at, v in enumerate(sorted(free, key=lambda v: -effects[v].std()))}
    pairs: dict[Group, float] = dict.fromkeys(combinations([v for v in free if rank[v] < LEADING], 2), 0.0)
    if smooth:
        chosen = [v for v in free if rank[v] < MOST_IN_PRODUCTS]
        gains = np.triu(
            screen.product_gains(chosen, [effects[v] for v in chosen], screen.training.positions(most)), 1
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


def _suits(choice: Choice, size: int, present_size: int, training: Training) -> bool:
    """Would this grade add detail that the rows can carry?"""
    if choice.grade == FINE:
        too_large_to_factorise = size > max(SIZES[len(choice.group)][:FINE])
        return (
            too_large_to_factorise
            and size <= min(FINE_OVERSIZE * choice.budget, training.sample.count)
            and all(v.kind != "trend" and not v.direction for v in choice.group)
        )
    return present_size < size <= OVERSIZE * choice.budget and (
        not choice.grade or size < training.sample.count / 2
    )


def _margins(choice: Choice, choices: dict[Slot, Choice], training: Training) -> int:
    """How many of a grid's row and column means the main effects could have fitted already.

    A side of a fine grid may have thousands, of which a factorised curve can follow only a few. Counting too many
    flatters a candidate, which does no harm at the grades that pruning tests afterwards.
    """
    most = SIZES[1][FINE - 1] if choice.grade == FINE else choice.budget
    return (
        sum(
            count if variable.kind == "levels" or ((variable,), True) in choices else min(count, most)
            for variable, count in choice.grid(training)
        )
        - 1
    )


def candidates_for(
    groups: dict[Group, float],
    choices: dict[Slot, Choice],
    freedom: dict[Slot, float],
    training: Training,
    grades: list[int] | None,
) -> list[Candidate]:
    """Each group at these `grades`, or else at each above the one that it has, but for a surface's fine layer."""
    found = []
    for group, smooth_gain in groups.items():
        if (group, True) in choices or not all(a.pairs_with(b) for a, b in combinations(group, 2)):
            continue
        now = choices.get((group, False))
        reached = now.size(training) if now else 0
        for grade in grades or range(now.grade + 1 if now else 0, FINE + (len(group) == 1)):
            choice = Choice(group, grade)
            if choice.budget > 1 and _suits(choice, size := choice.size(training), reached, training):
                margins = _margins(choice, choices, training) if len(group) > 1 else 0
                spent = SPENT_SHARE * (margins + freedom.get((group, False), 0.0))
                found.append(Candidate(choice, size, spent, 0.0 if reached else smooth_gain))
                reached = size
    return found


def ranked(screen: Screen, candidates: list[Candidate]) -> list[Candidate]:
    """The best first. When scored again, a smooth gain falls as far as the cells' gain has."""
    gains = screen.cell_gains(
        [c.choice.grid(screen.training) for c in candidates], [c.spent for c in candidates]
    )
    for candidate, gain in zip(candidates, gains):
        if candidate.cell_gain < math.inf:
            candidate.smooth_gain *= min(1, (gain + FAINT_GAIN) / (candidate.cell_gain + FAINT_GAIN))
        candidate.cell_gain = gain
    return sorted(candidates, key=lambda candidate: -candidate.worth)


def earning_levels(screen: Screen, variables: list[Variable], bar: Callable[[int], float]) -> list[Variable]:
    """The columns of levels that the residuals ask for, the best first, each judged on what those before it leave.

    The `bar` falls with the number that have passed it. If none passes, they may still matter all together.
    """
    grids = {v: [(v, v.distinct(screen.training))] for v in variables}
    gains = screen.cell_gains(list(grids.values()), [0.0] * len(grids))
    order = np.argsort(-gains, kind="stable")
    found: list[Variable] = []
    for at in order:
        grid, needed = grids[variables[at]], bar(len(found))
        if gains[at] > needed and screen.cell_gains([grid], [0.0])[0] > needed:
            found.append(variables[at])
            screen.discount(grid)
    are_faint = gains.mean() > IDLE_GAIN + 3 * IDLE_GAIN_DEVIATION / len(gains) ** 0.5
    return [variables[at] for at in order] if are_faint and not found else found
