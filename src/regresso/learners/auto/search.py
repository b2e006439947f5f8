"""Choosing the automatic model's terms: start additive, add what the residuals ask for, drop what REML doubts."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.auto.candidates import (
    SHORTLIST,
    Candidate,
    candidates_for,
    new_pairs,
    new_triples,
    ranked,
)
from regresso.learners.auto.plan import FINE, MOST_DENSE_LEVELS, SIZES, Choice, Group, Slot, opening_choices
from regresso.learners.auto.scale import Scale
from regresso.learners.auto.screening import Screen
from regresso.learners.auto.variables import Variable
from regresso.learners.options import Loss
from regresso.learners.terms.penalised import Part, PenalisedFit
from regresso.learners.terms.robust import fit_under
from regresso.predictors.additive import Additive

# The search's time goes with the cube of the coefficients that it factorises.
MOST_COEFFICIENTS = 1900
ROUNDS = 5
ADDED_PER_ROUND = 8
FINE_LAYERS = 4
FEW_ROWS = 500
# About what tuning its own variances adds to the log likelihood of a term that means nothing.
TUNING_GAIN = 1.0
# A round that promises less than this log Bayes factor per row, which is 0.2% of the RMSE, is the last.
LEAST_PROGRESS = 0.002
# Terms with fewer degrees of freedom than this are dropped, while they add up to less than this share of the noise.
IDLE_FREEDOM = 0.1
IDLE_SHARE = 0.001


@dataclass
class Search:
    """The terms chosen so far, and their latest `fit`. `earlier` is the fit that tilted weights come from."""

    rows: Rows
    variables: list[Variable]
    scale: Scale
    loss: Loss
    most_pairs: int | None
    earlier: Additive | None = None
    choices: dict[Slot, Choice] = field(default_factory=dict, init=False)
    parts: dict[Slot, Part] = field(default_factory=dict, init=False)
    _tried: set[Choice] = field(default_factory=set, init=False)
    _working_target: np.ndarray | None = field(default=None, init=False)

    @property
    def _room(self) -> int:
        return min(MOST_COEFFICIENTS, 400 + self.rows.count)

    @property
    def _is_robust(self) -> bool:
        return self.loss.name != "squared"

    def start(self, like: "Search | None" = None) -> "Search":
        """Fit the additive model, with the opening terms of another search on the same rows if there is one."""
        choices = opening_choices(self.variables, self.rows, self._room)
        self.opening: dict[Choice, Part] = like.opening if like else {c: c.part(self.rows) for c in choices}
        for choice, part in self.opening.items():
            self.choices[choice.slot], self.parts[choice.slot] = choice, part.fresh()
        self._refit(6)
        for _ in range(3):
            if not self._bend_lines():
                break
            self._refit(3)
        if self._prune():
            self._refit(3)
        return self

    def _bend_lines(self) -> bool:
        """Give curves to the lines of a wide table that need them, before interactions can stand in for them."""
        lines = {
            c.group: 0.0 for c in self.choices.values() if not c.grade and c.group[0].can_bend(self.rows)
        }
        if not lines or not self._has_noise():
            return False
        screen = Screen(self.rows)
        screen.look_at(self.fit)
        found = [c for c in candidates_for(lines, self.choices, {}, self.rows, False) if c.choice.grade == 1]
        bar = self._bar(1, len(self.variables) - len(lines))
        room = (2 * self._room - self.fit.design.shape[1]) // SIZES[1][1]
        chosen = [candidate.choice for candidate in ranked(screen, found) if candidate.gain > bar][
            : max(room, 0)
        ]
        for choice in chosen:
            self._put(choice)
        return bool(chosen)

    def _has_noise(self) -> bool:
        target = self.fit.target
        return bool(
            self.rows.count >= 20 and np.ptp(target) and self.fit.smoother.noise > 1e-13 * np.var(target)
        )

    def explore(self) -> None:
        screen, grew = Screen(self.rows), False
        for _ in range(ROUNDS):
            before = set(self.choices.values())
            if not (gain := self._grow(screen, last=False)):
                break
            self._refit(2 if self.fit.smoother.size < 700 else 1)
            self._prune()
            grew = True
            if gain < LEAST_PROGRESS * self.rows.count or set(self.choices.values()) <= before:
                break
        if grew:
            self._refit(4 if self._is_robust else 2)
        if self._prune():
            self._refit(4 if self._is_robust else 1)
        self._prefer_lines()
        if self._drop_idle():
            self._refit(4 if self._is_robust else 1)
        if not self._is_robust and self._grow(screen, last=True):
            self._refit(0)

    def without_fit(self) -> "Search":
        """The choices alone, which are all that `moved_to` needs."""
        other = replace(self)
        other.choices, other.parts = self.choices, self.parts
        self.rows.forget(but=[])
        return other

    def moved_to(self, rows: Rows, variables: list[Variable]) -> "Search":
        """The same choices refitted to more rows, with any variable that was too rare to judge before."""
        other = replace(self, rows=rows, variables=variables)
        # A long tail of levels that the sample hardly showed is too many to factorise, or to pair.
        grown = [
            v for v in variables
            if v.kind == "levels" and v.distinct(rows) > 2 * max(MOST_DENSE_LEVELS, v.distinct(self.rows))
        ]  # fmt: skip
        other.choices = {
            slot: c for slot, c in self.choices.items() if c.grade == FINE or not set(c.group) & set(grown)
        }
        other.parts = {slot: choice.part(rows, self.parts[slot]) for slot, choice in other.choices.items()}
        for choice in (Choice((v,), FINE) for v in grown):
            if choice.slot not in other.choices:
                other._put(choice)
        used = {group[0] for group, _ in other.choices if len(group) == 1}
        rare = [v for v in variables if v not in used and v.is_rare(self.rows)]
        for choice in opening_choices(rare, rows, 0):
            other._put(choice)
        # A fine layer would take the credit for what the curves beneath it do, so those then keep their smoothness.
        layered = any(is_fine for _, is_fine in other.choices)
        other._refit(
            3 if self._is_robust or rare else 0 if layered else 1 + (rows.whole_count > 2 * self.rows.count)
        )
        return other

    def _put(self, choice: Choice) -> None:
        part = choice.part(self.rows, self.parts.get(choice.slot))
        if part.prior:  # A variance that had shrunk to nothing would be slow to see the new detail.
            part.prior.variances = {
                name: v for name, v in part.prior.variances.items() if v * self.rows.count > 1
            }
        self.choices[choice.slot], self.parts[choice.slot] = choice, part

    def _remove(self, slot: Slot) -> None:
        del self.choices[slot], self.parts[slot]

    def _refit(self, steps: int) -> None:
        rows, parts = self.rows, list(self.parts.values())
        rows.forget(but=[part.term for part in parts])
        response = self.scale.response(rows, self.earlier)
        vars(self).pop("fit", None)  # Its matrices are as large as the new ones.
        self.fit: PenalisedFit = fit_under(
            self.loss, rows, parts, response, steps, start=self._working_target
        )
        self._fitted_parts, self._working_target = dict(self.parts), self.fit.target
        self.earlier = self.fit.sum_of_terms() if self.scale.tilted else None

    def _bar(self, order: int, kept: int) -> float:
        """The log Bayes factor that a curve or an interaction needs: less where many have proved real."""
        odds = math.log(max(math.comb(len(self.variables), order) - kept, 1) / max(kept, 0.5))
        # Few rows cannot vouch for normal noise; among many, a real but tiny interaction is only clutter.
        return max(1 + max(odds, -0.5) + 120 / self.rows.count, 3e-4 * self.rows.count * (order > 1))

    def _interactions(self) -> list[Group]:
        return list(dict.fromkeys(group for group, _ in self.choices if len(group) > 1))

    def _candidates(self, screen: Screen, last: bool) -> list[Candidate]:
        present, fitted, used = self._interactions(), self._fitted_parts, self.fit.degrees_of_freedom()
        curves = [(v,) for v in self.variables if v.kind != "levels" and v.distinct(self.rows) > 2]
        groups: dict[Group, float] = dict.fromkeys([*curves, *present], 0.0)
        if self.most_pairs is None or len(present) < self.most_pairs:
            mains = {group[0]: part for (group, _), part in reversed(fitted.items()) if len(group) == 1}
            groups |= new_pairs(screen, self.variables, mains, smooth=not last)
        if self.most_pairs is None and not last:
            groups |= new_triples(self.variables, present)
        freedom = {slot: used.get(part, 0.0) for slot, part in self.parts.items()}
        found = candidates_for(groups, self.choices, freedom, self.rows, only_fine=last)
        return ranked(screen, [candidate for candidate in found if candidate.choice not in self._tried])[
            :SHORTLIST
        ]

    def _grow(self, screen: Screen, last: bool) -> float:
        """Add the best candidates, each judged on what the ones before it leave. Return their expected gain."""
        if not self._has_noise():
            return 0.0
        screen.look_at(self.fit)
        candidates = self._candidates(screen, last)
        stored = sum(part.term.size for part in self.parts.values() if part.prior)
        room = max(self._room - (self.fit.smoother.size + stored) // 2, 0 if self._interactions() else 400)
        least = max([0.6 * self._bar(2, len(self._interactions())), *(0.03 * c.gain for c in candidates)])
        added: dict[Group, float] = {}
        while candidates and len(added) < (FINE_LAYERS if last else ADDED_PER_ROUND):
            candidate = candidates.pop(0)
            choice, present = candidate.choice, self._interactions()
            old, is_fine = self.parts.get(choice.slot), choice.grade == FINE
            cost = 0 if is_fine else candidate.size - (old.term.size if old else 0)
            # Pruning tests a new term afterwards, but not added detail, which must therefore show more.
            needed = max(least, 8 if is_fine else 3 if old else 0)
            too_many = (
                len(choice.group) > 1 and choice.group not in present and len(present) == self.most_pairs
            )
            if candidate.gain < needed or choice.group in added or cost > max(room, 0) or too_many:
                continue
            if not (is_fine and self._is_robust):
                self._tried.add(choice)
                self._put(choice)
                added[choice.group], room = candidate.gain, room - cost
            screen.discount(choice.grid(self.rows))
            candidates = ranked(screen, [other for other in candidates if other.gain >= least])
        return sum(added.values())

    def _prune(self) -> bool:
        """Drop unsupported interactions, and straighten unsupported curves."""
        choices = [choice for choice in self.choices.values() if choice.grade < FINE]
        joint = np.array([len(choice.group) > 1 for choice in choices], dtype=bool)
        curved = (
            np.array([c.grade > 0 and c.group[0].can_bend(self.rows) for c in choices], dtype=bool) & ~joint
        )

        def bars(dropped: list[int]) -> np.ndarray:
            kept = ~np.isin(np.arange(len(choices)), dropped)
            return np.where(
                joint, self._bar(2, int(joint[kept].sum())), self._bar(1, int(curved[kept].sum()))
            )

        weak = [choices[at] for at in self.fit.smoother.weakest((joint | curved).nonzero()[0].tolist(), bars)]
        for choice in weak:
            if len(choice.group) > 1:
                self._remove(choice.slot)
            else:
                self._put(Choice(choice.group, 0))
        return bool(weak)

    def _prefer_lines(self) -> None:
        """On few rows, go back to lines and levels unless the rest earns its place all together.

        Pruning judges each term at the noise that the others leave, and spurious terms make that look small.
        """
        extras = [
            c
            for c in self.choices.values()
            if len(c.group) > 1 or (c.grade and c.group[0].can_bend(self.rows))
        ]
        if not extras or self.rows.count > FEW_ROWS or self._is_robust or self.fit.fine or self.scale.tilted:
            return
        plain = replace(self)
        for choice in opening_choices(self.variables, self.rows, 0):
            plain._put(choice)
        plain._refit(6)
        needed = sum(self._bar(min(len(c.group), 2), len(extras) - 1) + TUNING_GAIN for c in extras)
        if (plain.fit.smoother.deviance - self.fit.smoother.deviance) / 2 < needed:
            vars(self).update(vars(plain))

    def _drop_idle(self) -> bool:
        """Drop terms that have shrunk to nothing."""
        used, shares = (
            self.fit.degrees_of_freedom(),
            dict(zip(self.fit.dense, self.fit.smoother.shares_of_noise())),
        )
        faint = [slot for slot, part in self.parts.items() if part in shares and used[part] < IDLE_FREEDOM]
        faint = sorted(
            (slot for slot in faint if slot[0][0].kind != "trend" or len(slot[0]) > 1),
            key=lambda slot: shares[self.parts[slot]],
        )
        # Where every slope is shrunk hard, as in a wide table, together they are still the model.
        idle = faint[: np.searchsorted(np.cumsum([shares[self.parts[slot]] for slot in faint]), IDLE_SHARE)]
        for slot in idle:
            self._remove(slot)
        return bool(idle)
