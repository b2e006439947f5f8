"""Choosing the automatic model's terms: start additive, add what the residuals ask for, drop what REML doubts."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from regresso.data.rows import Response
from regresso.data.training import Training
from regresso.learners.auto.candidates import (
    SHORTLIST,
    Candidate,
    candidates_for,
    earning_levels,
    new_pairs,
    new_triples,
    ranked,
)
from regresso.learners.auto.edges import OddRows
from regresso.learners.auto.plan import (
    DENSE_LEVELS_IN_ALL,
    FINE,
    MOST_DENSE_LEVELS,
    SIZES,
    Choice,
    Group,
    Slot,
    crowded_levels,
    opening_choices,
)
from regresso.learners.auto.scale import Scale, design_effect
from regresso.learners.auto.screening import Screen
from regresso.learners.auto.variables import Variable, strengths
from regresso.learners.terms.family.fisher import fisher_step
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Problem
from regresso.learners.terms.smooth import SmoothFit, SumOfTerms, fit_smooth
from regresso.linear.smoothing.reml import Prior
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.terms.expression import Expression

# The search's time goes with the cube of the coefficients that it factorises.
MOST_COEFFICIENTS = 1900
# However few the rows, there is room for this many coefficients, and so for a first interaction.
LEAST_ROOM = 400
# Each round costs a fit, and later ones find little. So there are few, and each adds several terms.
ROUNDS, ADDED_PER_ROUND, FINE_LAYERS = 5, 8, 4
# Before those, a wide table earns its curves and its levels in up to so many rounds.
OPENING_ROUNDS = 3
# The weights' design effect is estimated with noise, so a change by less than this factor is ignored.
NOTABLE_DESIGN_EFFECT = 1.3
# Below this order a factorisation is cheap, so a round can afford two updates of the smoothness.
SMALL_FACTOR = 700
# With fewer rows, or with noise under this share of the target's variance, residuals hold nothing to find.
LEAST_ROWS, EXACT_NOISE = 20, 1e-13
# Up to this many rows, spurious terms can make the noise look small enough to vouch for each other.
FEW_ROWS = 500
# The bar for a term falls with its prior log odds, but no lower than this; and rises by this over the rows, because
# few rows cannot vouch for normal noise.
LEAST_ODDS, FEW_ROWS_BAR = -0.5, 120
# Among many rows a real but tiny interaction is only clutter, so it must gain this much for each row.
LEAST_PAIR_GAIN = 3e-4
# A model explains little if its log Bayes factor is under this for each row, which is an R² of about 0.2.
# Under the second figure in all, it may explain nothing.
WEAK_EVIDENCE, SURE_EVIDENCE = 0.1, 50
# Steps of Fisher scoring nearly always settle within three. This many allow for a level that has far to go.
SETTLING_STEPS = 20
# Screening understates a gain, so a candidate needs only this share of the bar, and this share of the best gain.
SCREEN_SHARE, BEST_SHARE = 0.6, 0.03
# Pruning tests a new term afterwards, but not added detail or a fine layer, which must therefore gain this much.
DETAIL_GAIN, FINE_GAIN = 3, 8
# About what tuning its own variances adds to the log likelihood of a term that means nothing.
TUNING_GAIN = 1.0
# A round that promises less than this log Bayes factor per row, which is 0.2% of the RMSE, is the last.
LEAST_PROGRESS = 0.002
# Terms with fewer degrees of freedom than this are dropped, while they add up to less than this share of the noise.
IDLE_FREEDOM = 0.1
IDLE_SHARE = 0.001
# Of very many lines, only so many of the strongest may still become curves or pairs once the opening is over.
SPARE_LINES = 150


@dataclass
class TermSearch:
    """The terms chosen so far, and their latest `fit`. A size-weighted scale takes its weights from `earlier`.

    `odd` rows get less weight, and `differences` stand in for some of the table's variables. An `offset`
    is added to the terms, and only variables that `may_join` make a term together. Those that are `dismissed`
    showed no effect at the start, among very many, and are not looked at again.
    """

    training: Training
    variables: list[Variable]
    scale: Scale
    objective: Objective
    most_pairs: int | None
    earlier: SumOfTerms | None = None
    odd: OddRows = field(default_factory=OddRows)
    design_effect: float = 1.0
    differences: dict[Variable, Variable] = field(default_factory=dict)
    offset: Expression | None = None
    may_join: Callable[[Group], bool] | None = None
    dismissed: frozenset[Variable] = frozenset()
    choices: dict[Slot, Choice] = field(default_factory=dict, init=False)
    terms: dict[Slot, ModelTerm] = field(default_factory=dict, init=False)
    _tried: set[Choice] = field(default_factory=set, init=False)
    _latest: SumOfTerms | None = field(default=None, init=False)

    @property
    def room(self) -> int:
        return min(MOST_COEFFICIENTS, LEAST_ROOM + self.training.sample.count)

    @property
    def _worth(self) -> float:
        """The rows against which a gain is small or large. Where little is explained, a little more counts."""
        count, evidence = self.training.sample.count, self.fit.posterior.explained_evidence()
        return min(count, evidence / WEAK_EVIDENCE) if evidence > SURE_EVIDENCE else count

    @property
    def _is_iterated(self) -> bool:
        """Does each fit take many passes, as under a robust loss? Then fine layers cost too much."""
        return not (self.objective.is_quadratic or isinstance(self.objective, Family))

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.training)

    @property
    def in_play(self) -> list[Variable]:
        return [variable for variable in self.variables if variable not in self.dismissed]

    def start(self, like: "TermSearch | None" = None) -> "TermSearch":
        """Fit the additive model, with the opening terms of another search on the same rows if there is one."""
        self.dismissed = frozenset(crowded_levels(self.variables, self.training))
        choices = opening_choices(self.in_play, self.training, self.room)
        if like:
            self._screen = like._screen
        self.opening: dict[Choice, ModelTerm] = (
            like.opening if like else {c: c.term(self.training) for c in choices}
        )
        for choice, term in self.opening.items():
            self.choices[choice.slot], self.terms[choice.slot] = choice, term.untuned()
        self.refit(6)
        self.allow_for_weights()
        for _ in range(OPENING_ROUNDS):
            if not self._admit_levels() | self._bend_lines():
                break
            self.refit(3)
        if self._prune():
            self.refit(3)
        self._dismiss_lines()
        return self

    def _admit_levels(self) -> bool:
        """Add the crowded columns of levels that have an effect: factorised while there is room, and then as fine."""
        waiting = [variable for variable in self.variables if variable in self.dismissed]
        if not waiting:
            return False
        self._screen.look_at(self.fit)
        present = [c for c in self.choices.values() if c.group[0].kind == "levels"]
        found = earning_levels(self._screen, waiting, lambda more: self._bar(1, len(present) + more))
        room = DENSE_LEVELS_IN_ALL - sum(c.size(self.training) for c in present if c.grade < FINE)
        for variable in found:
            room -= variable.distinct(self.training)
            self.put(Choice((variable,), 1 if room >= 0 else FINE))
        self.dismissed = self.dismissed.difference(found)
        return bool(found)

    def _dismiss_lines(self) -> None:
        """Screening thousands of idle lines in every round would take most of the time.

        They stay in the fit to the end: without them, the prior would learn that most slopes are large.
        """
        lines = {slot for slot, c in self.choices.items() if not c.grade and slot[0][0].kind == "curve"}
        if len(lines) > 2 * SPARE_LINES:
            sizes = strengths(self.fit, [])
            self.dismissed |= {*[v for v in sizes if ((v,), False) in lines][SPARE_LINES:]}

    def _bend_lines(self) -> bool:
        """Give curves to the lines of a wide table that need them, before interactions can stand in for them."""
        lines = {
            c.group: 0.0 for c in self.choices.values() if not c.grade and c.group[0].can_bend(self.training)
        }
        if not lines or not self.has_noise():
            return False
        screen = self._screen
        screen.look_at(self.fit)
        found = candidates_for(lines, self.choices, {}, self.training, [1])
        bar = self._bar(1, len(self.variables) - len(lines))
        room = (2 * self.room - self.fit.problem.design.shape[1]) // SIZES[1][1]
        chosen = [candidate.choice for candidate in ranked(screen, found) if candidate.gain > bar][
            : max(room, ADDED_PER_ROUND)
        ]
        for choice in chosen:
            self.put(choice)
        return bool(chosen)

    def has_noise(self) -> bool:
        target = self.fit.working_sample.targets[:, 0]
        return bool(
            self.training.sample.count >= LEAST_ROWS
            and np.ptp(target)
            and self.fit.posterior.noise > EXACT_NOISE * np.var(target)
        )

    def allow_for_weights(self) -> None:
        """Weights that are no precisions, as a survey's are not, leave the rows worth fewer than their number."""
        is_weighted = self.training.sample.weights is not None or isinstance(self.objective, Family)
        for _ in range(2 if is_weighted and self.has_noise() else 0):
            found = design_effect(self.fit)
            if max(found / self.design_effect, self.design_effect / found) < NOTABLE_DESIGN_EFFECT:
                return
            self.design_effect = found
            self.refit(0 if self.fit.working.fine and self.training.is_streamed else 4)

    def settle(self) -> None:
        """Under a family each refit is one step, which keeps up with the search. Here the steps are finished."""
        for _ in range(SETTLING_STEPS if isinstance(self.objective, Family) else 0):
            if self.fit.solution.evidence.converged:
                return
            self.refit(0)

    def explore(self) -> None:
        screen, grew = self._screen, False
        for _ in range(ROUNDS):
            before = set(self.choices.values())
            if not (gain := self._grow(screen, last=False)):
                break
            self.refit(2 if self.fit.posterior.size < SMALL_FACTOR else 1)
            self._prune()
            grew = True
            if gain < LEAST_PROGRESS * self._worth or set(self.choices.values()) <= before:
                break
        if grew:
            self.refit(4 if self._is_iterated else 2)
        if self._prune():
            self.refit(4 if self._is_iterated else 1)
        self._prefer_lines()
        if self._drop_idle():
            self.refit(4 if self._is_iterated else 1)
        if not self._is_iterated and self._grow(screen, last=True):
            self.refit(0)

    def without_fit(self) -> "TermSearch":
        """The choices alone, which are all that `moved_to` needs."""
        other = replace(self)
        other.choices, other.terms, other._latest = self.choices, self.terms, self._latest
        self.training.designs.keep_only([])
        return other

    def only(self, stays: Callable[[Group], bool]) -> "TermSearch":
        """As `without_fit`, with only some of the choices. The last fit's values are then no start for another."""
        other = self.without_fit()
        other.choices = {slot: choice for slot, choice in self.choices.items() if stays(choice.group)}
        other._latest = None
        return other

    def moved_to(self, training: Training, variables: list[Variable]) -> "TermSearch":
        """The same choices refitted to more rows, with any variable that was too rare to judge before."""
        variables = [self.differences.get(v, v) for v in variables]
        other = replace(self, training=training, variables=variables)
        other._latest = self._latest
        # A long tail of levels that the sample hardly showed is too many to factorise, or to pair.
        grown = [
            v for v in variables
            if v.kind == "levels" and v.distinct(training) > 2 * max(MOST_DENSE_LEVELS, v.distinct(self.training))
        ]  # fmt: skip
        other.choices = {
            slot: c for slot, c in self.choices.items() if c.grade == FINE or not set(c.group) & set(grown)
        }
        other.terms = {
            slot: choice.term(training, self.terms[slot]) for slot, choice in other.choices.items()
        }
        for choice in (Choice((v,), FINE) for v in grown):
            if choice.slot not in other.choices:
                other.put(choice)
        used = {group[0] for group, _ in other.choices if len(group) == 1}
        rare = [v for v in variables if v not in used and v.is_rare(self.training)]
        for choice in opening_choices(rare, training, 0):
            other.put(choice)
        # A fine layer would take the credit for what the curves beneath it do, so those then keep their smoothness.
        layered = any(is_fine for _, is_fine in other.choices)
        other.refit(
            3
            if self._is_iterated or rare
            else 0
            if layered
            else 1 + (training.count > 2 * self.training.sample.count)
        )
        return other

    def put(self, choice: Choice) -> None:
        term = choice.term(self.training, self.terms.get(choice.slot))
        if isinstance(
            term.prior, Prior
        ):  # A variance that had shrunk to nothing would be slow to see the new detail.
            term.prior.variances = {
                name: v for name, v in term.prior.variances.items() if v * self.training.sample.count > 1
            }
        self.choices[choice.slot], self.terms[choice.slot] = choice, term

    def _remove(self, slot: Slot) -> None:
        del self.choices[slot], self.terms[slot]

    def response(self) -> Response:
        return self.scale.response(self.training, self.earlier)

    def refit(self, updates: int) -> None:
        """Fit the present terms, with up to so many `updates` of their smoothness."""
        training, terms, scale = self.training, list(self.terms.values()), self.scale
        training.designs.keep_only(term.term for term in terms)
        response = self.odd.doubting(self.response()) if self.odd or scale.size_weighted else None
        problem = Problem(
            training, terms, self.objective, scale.transform, True, response, self.offset, self.design_effect
        )
        vars(self).pop("fit", None)  # Its matrices are as large as the new ones.
        step = self._latest and fisher_step(problem, updates, self._latest)
        self.fit: SmoothFit = step or fit_smooth(problem, updates, self._latest)
        if isinstance(self.fit.objective, Family):  # Its power or theta is estimated once, as that is slow.
            self.objective = self.fit.objective.fixed()
        self._fitted_terms, self._latest = dict(self.terms), self.fit.sum_of_terms()
        self.earlier = self._latest if scale.size_weighted else None

    def _bar(self, order: int, kept: int) -> float:
        """The log Bayes factor that a curve or an interaction needs: less where many have proved real."""
        odds = math.log(max(math.comb(len(self.variables), order) - kept, 1) / max(kept, 0.5))
        return max(
            1 + max(odds, LEAST_ODDS) + FEW_ROWS_BAR / self.training.sample.count,
            LEAST_PAIR_GAIN * self._worth * (order > 1),
        )

    def interactions(self) -> list[Group]:
        return list(dict.fromkeys(group for group, _ in self.choices if len(group) > 1))

    def _candidates(self, screen: Screen, last: bool) -> list[Candidate]:
        present, fitted, used = self.interactions(), self._fitted_terms, self.fit.freedom_of
        curves = [(v,) for v in self.in_play if v.kind != "levels" and v.distinct(self.training) > 2]
        groups: dict[Group, float] = dict.fromkeys([*curves, *present], 0.0)
        if self.most_pairs is None or len(present) < self.most_pairs:
            mains = {group[0]: term for (group, _), term in reversed(fitted.items()) if len(group) == 1}
            groups |= new_pairs(screen, self.in_play, mains, smooth=not last)
        if self.most_pairs is None and not last:
            groups |= new_triples(self.variables, present)
        if self.may_join:
            groups = {group: gain for group, gain in groups.items() if self.may_join(group)}
        freedom = {slot: used.get(term, 0.0) for slot, term in self.terms.items()}
        found = candidates_for(groups, self.choices, freedom, self.training, [FINE] if last else None)
        return ranked(screen, [candidate for candidate in found if candidate.choice not in self._tried])[
            :SHORTLIST
        ]

    def _grow(self, screen: Screen, last: bool) -> float:
        """Add the best candidates, each judged on what the ones before it leave. Return their expected gain."""
        if not self.has_noise():
            return 0.0
        screen.look_at(self.fit)
        candidates = self._candidates(screen, last)
        stored = sum(term.term.size for term in self.terms.values() if not term.is_fine)
        room = max(
            self.room - (self.fit.posterior.size + stored) // 2, 0 if self.interactions() else LEAST_ROOM
        )
        least = max(
            [
                SCREEN_SHARE * self._bar(2, len(self.interactions())),
                *(BEST_SHARE * c.gain for c in candidates),
            ]
        )
        added: dict[Group, float] = {}
        while candidates and len(added) < (FINE_LAYERS if last else ADDED_PER_ROUND):
            candidate = candidates.pop(0)
            choice, present = candidate.choice, self.interactions()
            old, is_fine = self.terms.get(choice.slot), choice.grade == FINE
            cost = 0 if is_fine else candidate.size - (old.term.size if old else 0)
            needed = max(least, FINE_GAIN if is_fine else DETAIL_GAIN if old else 0)
            too_many = (
                len(choice.group) > 1 and choice.group not in present and len(present) == self.most_pairs
            )
            if candidate.gain < needed or choice.group in added or cost > max(room, 0) or too_many:
                continue
            if not (is_fine and self._is_iterated):
                self._tried.add(choice)
                self.put(choice)
                added[choice.group], room = candidate.gain, room - cost
            screen.discount(choice.grid(self.training))
            candidates = ranked(screen, [other for other in candidates if other.gain >= least])
        return sum(added.values())

    def _prune(self) -> bool:
        """Drop unsupported interactions, and straighten unsupported curves."""
        choices = [choice for choice in self.choices.values() if choice.grade < FINE]
        joint = np.array([len(choice.group) > 1 for choice in choices], dtype=bool)
        curved = (
            np.array([c.grade > 0 and c.group[0].can_bend(self.training) for c in choices], dtype=bool)
            & ~joint
        )

        def bars(dropped: list[int]) -> np.ndarray:
            kept = ~np.isin(np.arange(len(choices)), dropped)
            return np.where(
                joint, self._bar(2, int(joint[kept].sum())), self._bar(1, int(curved[kept].sum()))
            )

        weak = [
            choices[at] for at in self.fit.posterior.weakest((joint | curved).nonzero()[0].tolist(), bars)
        ]
        for choice in weak:
            if len(choice.group) > 1:
                self._remove(choice.slot)
            else:
                self.put(Choice(choice.group, 0))
        return bool(weak)

    def _prefer_lines(self) -> None:
        """On few rows, go back to lines and levels unless the rest earns its place all together.

        Pruning judges each term at the noise that the others leave, and spurious terms make that look small.
        """
        extras = [choice for choice in self.choices.values() if choice.can_bend(self.training)]
        if (
            not extras
            or self.training.sample.count > FEW_ROWS
            or not self.objective.is_quadratic  # Other fits have no deviance to compare.
            or self.fit.working.fine
            or self.scale.size_weighted
        ):
            return
        plain = replace(self)
        mains = [c for c in self.choices.values() if len(c.group) == 1]
        for choice in opening_choices([c.group[0] for c in mains], self.training, 0):
            if self.choices.get(choice.slot) == choice:
                plain.choices[choice.slot], plain.terms[choice.slot] = (
                    choice,
                    self.terms[choice.slot].untuned(),
                )
            else:
                plain.put(choice)
        plain.refit(6)
        needed = sum(self._bar(min(len(c.group), 2), len(extras) - 1) + TUNING_GAIN for c in extras)
        if (plain.fit.posterior.deviance - self.fit.posterior.deviance) / 2 < needed:
            vars(self).update(vars(plain))

    def _drop_idle(self) -> bool:
        """Drop terms that have shrunk to nothing."""
        used, shares = (
            self.fit.freedom_of,
            dict(zip(self.fit.problem.terms, self.fit.posterior.shares_of_noise())),
        )
        faint = [slot for slot, term in self.terms.items() if term in shares and used[term] < IDLE_FREEDOM]
        faint = sorted(
            (slot for slot in faint if slot[0][0].kind != "trend" or len(slot[0]) > 1),
            key=lambda slot: shares[self.terms[slot]],
        )
        # Where every slope is shrunk hard, as in a wide table, together they are still the model.
        idle = faint[: np.searchsorted(np.cumsum([shares[self.terms[slot]] for slot in faint]), IDLE_SHARE)]
        for slot in idle:
            self._remove(slot)
        return bool(idle)
