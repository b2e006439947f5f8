"""Standard errors and tests of a fit within levels or by instruments, with the degrees of freedom of fixest."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.data.rows import Rows
from regresso.errors import DataError, listing
from regresso.inference import sandwich
from regresso.inference.coefficients import Coefficients
from regresso.inference.covariance import Covariance
from regresso.inference.wald import NORMAL_DOF, Estimates, Test
from regresso.learners.structured.within import Within
from regresso.learners.terms.coefficients import conversion_of, reported, widths_of
from regresso.learners.terms.uncertainty import Uncertainty, scores_of
from regresso.linear.grouped.absorption import slices_by_factor
from regresso.linear.grouped.parts import Coded
from regresso.linear.grouped.two_stage import Stage, explained_share, two_stage
from regresso.terms.formula import grouping_name


def _all_of(levels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The rows whose every level is marked."""
    return np.logical_and.reduce(levels.take(codes))


def _cluster_ends(n_levels: int, which: list[int], rows: Rows, part: Coded) -> np.ndarray:
    """For each way of clustering and each level: the greatest of its clusters, and of their negatives."""
    groups = [own for own in (rows.groups, rows.second_groups) if own is not None]
    ends = np.full((len(groups), 2, n_levels), -np.inf)
    for own, clusters in zip(ends, groups):
        for factor in which:
            np.maximum.at(own[0], part.codes[factor], clusters.astype(np.float64, copy=False))
            np.maximum.at(own[1], part.codes[factor], -clusters.astype(np.float64, copy=False))
    return ends


@dataclass
class Inference:
    """Singletons are fitted exactly, whatever the slopes are, so they count neither as rows nor as levels."""

    fit: Within

    @cached_property
    def informative(self) -> np.ndarray:
        """A mask of the levels that are no singletons."""
        return self.fit.cells.informative() if self.fit.cells else np.empty(0, dtype=bool)

    def over_rows(self, work: Callable[[Rows, Coded], Any], **how: Any) -> Any:
        """One pass over the rows that are no singletons."""
        coded_of, informative, cells = self.fit.coded_of, self.informative, self.fit.cells
        has_singletons = cells is not None and bool((~informative & (cells.level_weights > 0)).any())

        def of_rows(rows: Rows) -> Any:
            part = coded_of(rows)
            if has_singletons and not (kept := _all_of(informative, part.codes)).all():
                if not (rows := rows.take(kept)).count:
                    return None
                part = coded_of(rows)
            return work(rows, part)

        return self.fit.training.reduce(of_rows, **how)

    @cached_property
    def count(self) -> int:
        cells = self.fit.cells
        # Each cell of a singleton holds one row.
        singletons = 0 if cells is None else np.count_nonzero(~_all_of(self.informative, cells.codes))
        if singletons == self.fit.training.count:
            names = listing(map(grouping_name, self.fit.layout.task.written.absorbed))
            raise DataError(
                f"The fixed effects of {names} fit every row exactly, which leaves nothing to estimate."
            )
        return self.fit.training.count - int(singletons)

    @cached_property
    def levels(self) -> list[int]:
        return [int(self.informative[at].sum()) for at in slices_by_factor(self.fit.layout.coder.edges)]

    @cached_property
    def constants(self) -> int:
        """The degrees of freedom of the intercept and the effects. Every factor holds the constant once."""
        return sum(self.levels) - len(self.levels) + self.fit.layout.task.written.intercept

    @cached_property
    def nested(self) -> int:
        """Those of factors whose every level lies in one cluster. Counting clusters has already allowed for them."""
        layout, options = self.fit.layout, self.fit.layout.task.options
        names, edges = [factor.arguments[0].columns() for factor in layout.coder.factors], layout.coder.edges
        plain = [
            all(x.operation in ("column", "pair", "number") for x in f.arguments[0].parts())
            for f in layout.coder.factors
        ]
        is_nested = [
            is_plain and bool({options.group, options.second_group} & set(own))
            for own, is_plain in zip(names, plain)
        ]

        def still_possible(ends: np.ndarray, which: list[int]) -> list[int]:
            is_whole = ends[:, 0] <= -ends[:, 1]
            return [at for at in which if is_whole[:, edges[at] : edges[at + 1]].all(axis=1).any()]

        # The sample rules out most factors, and spares the pass.
        which, sample = [at for at, known in enumerate(is_nested) if not known], self.fit.training.sample
        sample = sample.take(np.arange(0, sample.count, 1 + sample.count // 20_000))
        part = self.fit.coded_of(sample)
        is_kept = _all_of(self.informative, part.codes)
        sample = sample.take(is_kept)
        if sample.count:
            which = still_possible(_cluster_ends(edges[-1], which, sample, self.fit.coded_of(sample)), which)
        if which:
            ends = self.over_rows(
                lambda rows, part: _cluster_ends(edges[-1], which, rows, part), merge=np.maximum
            )
            which = still_possible(ends, which)
        return sum(count - 1 for at, count in enumerate(self.levels) if is_nested[at] or at in which)

    def freedom(self, stage: Stage) -> int:
        return len(stage.coef) + self.constants

    def noise(self, stage: Stage) -> float | None:
        left = self.count - self.freedom(stage)
        return stage.size / left**0.5 if left > 0 else None

    def uncertainty(self, stage: Stage, regressors: np.ndarray) -> Uncertainty:
        """Its covariance has a row of `bread` for each column of the design, and the target."""
        fit, errors, used = self.fit, self.fit.layout.task.options.errors, self.freedom(stage)
        level, bread = fit.has_intercept / fit.weight**0.5, np.zeros_like(stage.whitening)
        bread[regressors] = stage.bread
        found = Covariance(level, fit.weight, (fit.absorbed.shift + fit.centre) * fit.has_intercept, bread)
        if errors.kind == "classical":
            return Uncertainty(
                replace(found, sigma=self.noise(stage)), errors.kind, max(self.count - used, 0)
            )
        absorbed, residuals_of = fit.absorbed, fit.residuals_of(stage)

        def over_rows(work: Callable[[sandwich.Scores], Any]) -> Any:
            return self.over_rows(
                lambda rows, part: work(scores_of(rows, absorbed.within(part), residuals_of(part)))
            )

        if self.count <= used:
            return Uncertainty(found, errors.kind, 0)
        used -= self.nested if errors.kind == "cluster" and fit.cells else 0
        whitening = Covariance(level, fit.weight, fit.centre, stage.whitening)
        variance = sandwich.variance_of(errors, whitening, over_rows, self.count, used)
        return Uncertainty(
            replace(found, meat=sandwich.meat(variance.matrix)),
            variance.method,
            variance.dof,
            notes=variance.notes,
        )

    @cached_property
    def of_fit(self) -> Uncertainty:
        """For the regressors alone."""
        found, width = self.uncertainty(self.fit.stage, self.fit.regressors), self.fit.layout.width
        covariance = replace(
            found.covariance, centre=found.covariance.centre[:width], bread=found.covariance.bread[:width]
        )
        return Uncertainty(covariance, found.method, found.dof, notes=found.notes)

    def coefficients(self) -> Coefficients:
        """A column that was left out has no row, unless its term is reported in other coordinates."""
        fit, layout, found = self.fit, self.fit.layout, self.of_fit
        conversions = [
            conversion_of(own.term, layout.task.schemas, {}, None, False) for own in layout.regressors
        ]
        is_kept = np.isin(np.arange(layout.width), fit.regressors)
        root, high = found.covariance.root(), np.append(fit.constant, fit.coef)
        root[1:][~is_kept] = np.nan
        labels, estimates, root = reported(conversions, layout.columns, high, 0 * high, root)
        mixed = [own.matrix.ndim == 2 and is_kept[at].any() for own, at in zip(conversions, layout.columns)]
        shown = np.append(
            fit.has_intercept,
            is_kept | np.repeat(np.array(mixed, dtype=bool), [len(own.labels) for own in conversions]),
        )
        return Coefficients.of(
            [label for label, is_shown in zip(labels, shown) if is_shown],
            estimates[shown],
            np.hypot.reduce(root[shown], axis=1, initial=0.0),
            found.dof,
            found.method,
            fit.has_intercept,
        ).with_root(root[shown], widths_of(conversions)[shown])

    def tests(self) -> tuple[tuple[Test, ...], Test | None]:
        """Of each term, and of them all."""
        fit, layout, kept = self.fit, self.fit.layout, self.fit.regressors
        estimates = Estimates(
            fit.coef[kept], self.of_fit.covariance.root()[1:][kept], np.full(len(kept), self.of_fit.dof)
        )
        columns = [
            slice(*np.searchsorted(kept, [at.start, at.stop]))
            for at in layout.columns[: len(layout.regressors)]
        ]
        names = [term.name for term in layout.predictor_terms]
        tests = estimates.of_terms(names, [own.factors for own in layout.regressors], columns)
        return tests, estimates.test("all terms", np.arange(len(kept))) if len(kept) else None

    def first_stages(self) -> tuple[Test, ...]:
        """For each instrumented column, the test that the instruments have no effect on it."""
        fit, tests = self.fit, []
        for column in fit.endogenous.tolist():
            stage = two_stage(fit.R, column, fit.instruments, fit.instruments)
            assert stage is not None
            found = self.uncertainty(stage, fit.instruments)
            root = found.covariance.root()[1:][fit.instruments]
            estimates = Estimates(stage.coef, root, np.full(len(root), found.dof))
            tests.append(estimates.test(fit.layout.labels[column], np.arange(len(fit.exogenous), len(root))))
        return tuple(tests)

    def conditional_strengths(self) -> list[float]:
        """Sanderson and Windmeijer's (2016) F: how well the instruments move each column, the others held still."""
        fit, found = self.fit, []
        spare = len(fit.instruments) - len(fit.regressors) + 1
        left = self.count - len(fit.instruments) - self.constants
        for column in fit.endogenous.tolist():
            stage = two_stage(fit.R, column, fit.regressors[fit.regressors != column], fit.instruments)
            assert stage is not None
            share = explained_share(fit.R, stage.combination, fit.instruments)
            found.append(share / max(1 - share, 1e-300) * left / spare)
        return found

    def sargan(self) -> Test | None:
        """That spare instruments agree with each other. It assumes equal, independent noise."""
        fit = self.fit
        if (spare := len(fit.instruments) - len(fit.regressors)) < 1 or self.of_fit.method != "classical":
            return None
        # The effects take their degrees of freedom from the rows, where the textbook has only an intercept.
        rows = self.count - max(self.constants - 1, 0)
        return Test.of(
            "sargan", rows * explained_share(fit.R, fit.stage.combination, fit.instruments), spare, NORMAL_DOF
        )
