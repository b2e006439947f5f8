"""Choosing the automatic model's terms: start additive, add what the residuals ask for, drop what REML doubts."""

import copy
import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from regresso.model.auto.plan import FINE, SIZES, Choice, Group
from regresso.model.auto.scale import Scale
from regresso.model.auto.screening import Screen
from regresso.model.auto.variables import Variable
from regresso.model.options import Loss
from regresso.model.penalised import Part, PenalisedFit
from regresso.model.robust import fit_under
from regresso.model.rows import Rows

MOST_DENSE_LEVELS = 300
# The search's time goes with the cube of the coefficients that it factorises.
MOST_COEFFICIENTS = 1900
ROUNDS = 5
ADDED_PER_ROUND = 8
# Every pair of this many leading variables is searched cell by cell; other pairs must first show a smooth product.
LEADING = 16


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
        cost = 100 + (0 if self.choice.grade == FINE else self.size)
        return self.gain / cost**0.35 * (0.7 if len(self.choice.group) > 2 else 1.0)


class Search:
    fit: PenalisedFit

    def __init__(
        self, rows: Rows, variables: list[Variable], scale: Scale, loss: Loss, most_pairs: int | None
    ) -> None:
        self.rows, self.variables, self.scale, self.loss, self.most_pairs = (
            rows,
            variables,
            scale,
            loss,
            most_pairs,
        )
        self.parts: dict[Choice, Part] = {}
        self._tried: set[Choice] = set()
        self._total: np.ndarray | None = None
        self._working: np.ndarray | None = None
        self._room = min(MOST_COEFFICIENTS, 400 + rows.count)
        # A wide table starts from straight lines, and earns its curves.
        wide = sum(variable.can_bend(rows) for variable in variables) * SIZES[1][1] > min(self._room, 1000)
        levels = sorted(v.distinct(rows) for v in variables if v.kind == "levels")
        most_levels = max(
            (n for n, total in zip(levels, np.cumsum(levels)) if total < 1500 and n <= MOST_DENSE_LEVELS),
            default=0,
        )
        for v in variables:
            straight = v.kind == "curve" and (wide or not v.can_bend(rows))
            self._put(
                Choice(
                    (v,),
                    0
                    if straight
                    else FINE
                    if v.kind == "levels" and v.distinct(rows) > max(most_levels, 8)
                    else 1,
                )
            )
        self._opening = {choice: part.fresh() for choice, part in self.parts.items()}

    def rescaled(self, scale: Scale) -> "Search":
        """The same opening terms on another scale. A tilted one takes its weights from this search's fit."""
        other = copy.copy(self)
        other.scale, other._tried, other._working = scale, set(), None
        other.parts = {choice: part.fresh() for choice, part in self._opening.items()}
        other._total = self.fit.fitted if scale.tilted else None
        return other

    def moved_to(self, rows: Rows) -> "Search":
        """The same choices, refitted to more rows."""
        other = copy.copy(self)
        other.rows, other._working, other._total = rows, None, None
        other.parts = {choice: choice.part(rows, part) for choice, part in self.parts.items()}
        if self.scale.tilted:
            other._total = self.fit.intercept + sum(
                part.term.values(rows.inputs).combine(part.coef) for part in self.fit.parts
            )
        other._refit(
            0
            if any(not part.prior for part in self.parts.values()) and self.loss.name == "squared"
            else 3
            if rows.count > 1.5 * self.rows.count or self.loss.name != "squared"
            else 1
        )
        return other

    def _put(self, choice: Choice) -> None:
        old = (
            next((other for other in self.parts if other.slot == choice.slot), None)
            if len(self._tried) or hasattr(self, "fit")
            else None
        )
        if old is None:
            self.parts[choice] = choice.part(self.rows)
            return
        part = choice.part(self.rows, self.parts[old])
        if part.prior:  # A variance that had shrunk to nothing would be slow to see the new detail.
            part.prior.variances = {
                name: v for name, v in part.prior.variances.items() if v * self.rows.count > 1
            }
        self.parts = dict((choice, part) if key is old else (key, value) for key, value in self.parts.items())

    def _refit(self, steps: int) -> None:
        rows, parts = self.rows, list(self.parts.values())
        rows.forget(but=[part.term for part in (*parts, *self._opening.values())])
        target, weights = self.scale.link.forward(rows.target), self.scale.weights(rows, self._total)
        self.fit = fit_under(self.loss, rows, parts, target, weights, steps, start=self._working)
        self._fitted = dict(self.parts)
        self._working = self.fit.target
        self._total = self.fit.fitted if self.scale.tilted else None

    def start(self) -> "Search":
        self._refit(6)
        if self._prune():
            self._refit(3)
        return self

    def explore(self) -> None:
        screen, changed = Screen(self.rows), False
        for _ in range(ROUNDS):
            before = set(self.parts)
            gain = self._grow(screen, last=False)
            if not gain:
                break
            self._refit(2 if self.fit.smoother.size < 700 else 1)
            self._prune()
            changed = True
            if gain < 0.002 * self.rows.count or set(self.parts) <= before:
                break
        if changed:
            self._refit(2 if self.loss.name == "squared" else 4)
        if self._prune() | self._drop_idle():
            self._refit(1 if self.loss.name == "squared" else 4)
        if self.loss.name == "squared" and self._grow(screen, last=True):
            self._refit(0)

    def _bar(self, order: int, kept: int) -> float:
        """The log Bayes factor that a curve or an interaction needs: less where many have proved real."""
        odds = math.log(max(math.comb(len(self.variables), order) - kept, 1) / max(kept, 0.5))
        # Few rows cannot vouch for normal noise; among many, a real but tiny term is only clutter.
        return max(1.0 + max(odds, -0.5) + 120 / self.rows.count, 3e-4 * self.rows.count * (order > 1))

    def _interactions(self) -> list[Group]:
        return list(dict.fromkeys(choice.group for choice in self.parts if len(choice.group) > 1))

    def _groups(self, screen: Screen, last: bool) -> dict[Group, float]:
        """The groups worth a closer look, each with the gain of its smooth product."""
        present = self._interactions()
        groups = dict.fromkeys(
            [(v,) for v in self.variables if v.kind != "levels" and v.distinct(self.rows) > 2] + present, 0.0
        )
        mains = {
            choice.group[0]: part for choice, part in reversed(self._fitted.items()) if len(choice.group) == 1
        }
        free = [v for v in self.variables if v.kind != "trend" and v.distinct(self.rows) < 2**16 - 2]
        if len(free) < 2 or len(present) >= (math.inf if self.most_pairs is None else self.most_pairs):
            return groups
        most = int(np.clip(3e7 / len(free) ** 2, 2000, 20_000))
        inputs, count = self.rows.sample(most).inputs, min(most, self.rows.count)
        effects = {
            v: mains[v].term.values(inputs).combine(mains[v].coef) if v in mains else np.zeros(count)
            for v in free
        }
        ranked = sorted(free, key=lambda v: -effects[v].std())
        leading = set(ranked[:LEADING])
        groups |= dict.fromkeys(combinations([v for v in free if v in leading], 2), 0.0)
        if not last:
            widest = set(ranked[:150])
            chosen = [v for v in free if v in widest]
            gains = np.triu(
                screen.product_gains(chosen, [effects[v] for v in chosen], self.rows.positions(most)), 1
            )
            best = np.unravel_index(np.argsort(-gains, axis=None, kind="stable")[:60], gains.shape)
            groups |= {(chosen[a], chosen[b]): gains[a, b] for a, b in zip(*best) if gains[a, b] > 0}
        if self.most_pairs is None and (not last or SIZES[3][FINE]):
            involved = [v for v in free if any(v in group for group in present)]
            pairs = set(present)
            groups |= {
                g: 0.0 for g in combinations(involved, 3) if sum(p in pairs for p in combinations(g, 2)) > 1
            }
        return {g: gain for g, gain in groups.items() if all(a.pairs_with(b) for a, b in combinations(g, 2))}

    def _candidates(self, screen: Screen, last: bool) -> list[Candidate]:
        rows, found = self.rows, []
        slots, used = {choice.slot: choice for choice in self.parts}, self.fit.degrees_of_freedom()
        for group, smooth_gain in self._groups(screen, last).items():
            now = slots.get((group, False))
            size = now.size(rows) if now else 0
            spent = used.get(self.parts[now], 0.0) if now else 0.0
            grades = [FINE] if last else range(now.grade + 1 if now else 0, FINE + (len(group) == 1))
            for choice in (Choice(group, grade) for grade in grades if (group, True) not in slots):
                larger = choice.size(rows)
                if choice.grade == FINE:
                    fits = max(SIZES[len(group)][:FINE]) < larger <= min(6 * choice.budget, rows.count)
                    fits = fits and group[0].kind != "trend"
                else:
                    fits = size < larger <= 1.5 * choice.budget and (
                        not choice.grade or larger < rows.count / 2
                    )
                if fits and choice.budget > 1 and choice not in self._tried:
                    margins = sum(count for _, count in choice.grid(rows)) - 1 if len(group) > 1 else 0
                    found.append(
                        Candidate(choice, larger, 0.7 * (margins + spent), 0.0 if size else smooth_gain)
                    )
                    size = larger
        return found

    def _ranked(self, screen: Screen, candidates: list[Candidate]) -> list[Candidate]:
        gains = screen.cell_gains(
            [c.choice.grid(self.rows) for c in candidates], [c.spent for c in candidates]
        )
        for candidate, gain in zip(candidates, gains):
            if candidate.cell_gain < math.inf:
                candidate.smooth_gain *= min(1, (gain + 3) / (candidate.cell_gain + 3))
            candidate.cell_gain = gain
        return sorted(candidates, key=lambda candidate: -candidate.worth)

    def _grow(self, screen: Screen, last: bool) -> float:
        """Add the best candidates, each judged on what the ones before it leave. Return their expected gain."""
        if (
            self.rows.count < 20
            or self.fit.smoother.noise < 1e-13 * np.var(self.fit.target)
            or not np.ptp(self.fit.target)
        ):
            return 0.0
        screen.look_at(self.fit)
        candidates = self._ranked(screen, self._candidates(screen, last))[:60]
        room = (
            self._room
            - (self.fit.smoother.size + sum(p.term.size for p in self.parts.values() if p.prior)) // 2
        )
        least = max([0.6 * self._bar(2, len(self._interactions())), *(0.03 * c.gain for c in candidates)])
        added: dict[Group, float] = {}
        while candidates and len(added) < (4 if last else ADDED_PER_ROUND):
            candidate = candidates.pop(0)
            choice, present = candidate.choice, self._interactions()
            old = next((other for other in self.parts if other.slot == choice.slot), None)
            cost = 0 if choice.grade == FINE else candidate.size - (old.size(self.rows) if old else 0)
            needed = max(least, 8 if choice.grade == FINE else 3 if old else 0)
            too_many = (
                len(choice.group) > 1 and choice.group not in present and len(present) == self.most_pairs
            )
            if candidate.gain < needed or choice.group in added or cost > room or too_many:
                continue
            if choice.grade < FINE or self.loss.name == "squared":
                self._tried.add(choice)
                self._put(choice)
                added[choice.group], room = candidate.gain, room - cost
            screen.discount(choice.grid(self.rows))
            candidates = self._ranked(screen, [other for other in candidates if other.gain >= least])
        return sum(added.values())

    def _prune(self) -> bool:
        """Drop unsupported interactions, and straighten unsupported curves."""
        choices = [choice for choice, part in self.parts.items() if part.prior]
        joint = np.array([len(choice.group) > 1 for choice in choices], dtype=bool)
        optional = joint | np.array(
            [c.grade > 0 and c.group[0].can_bend(self.rows) for c in choices], dtype=bool
        )

        def bars(dropped: list[int]) -> np.ndarray:
            kept = optional.copy()
            kept[dropped] = False
            return np.where(
                joint, self._bar(2, int((kept & joint).sum())), self._bar(1, int((kept & ~joint).sum()))
            )

        weak = [choices[at] for at in self.fit.smoother.weakest(optional.nonzero()[0].tolist(), bars)]
        for choice in weak:
            if len(choice.group) > 1:
                del self.parts[choice]
            else:
                self._put(Choice(choice.group, 0))
        return bool(weak)

    def _drop_idle(self) -> bool:
        """Drop main effects that have shrunk to nothing."""
        used, least = self.fit.degrees_of_freedom(), 0.1
        # Where every slope is shrunk hard, as in a wide table, together they are still the model.
        least *= min(1.0, 2 * float(np.median([*used.values(), 1.0])))
        idle = [
            c for c, part in self.parts.items() if used.get(part, 1.0) < least and c.group[0].kind != "trend"
        ]
        for choice in idle:
            del self.parts[choice]
        return bool(idle)
