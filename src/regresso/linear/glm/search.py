"""Choosing a family's elastic-net penalty by cross-validation. `fit.py` states the objective.

All folds go down the penalties in step, so that one pass over the rows serves them all.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from regresso.errors import DataError
from regresso.linalg.dataset import Data, Dataset
from regresso.linear.glm.fit import TOLERANCE, alternate, blas_for, for_penalty, solution_of
from regresso.linear.glm.newton import Fit, Newton, start_fits
from regresso.linear.glm.passes import Likelihood, Membership, column_squares
from regresso.linear.glm.quadratics import Penalty
from regresso.linear.glm.start import constant_start
from regresso.linear.lasso.elastic_net import MOST_COLUMNS, penalty_grid
from regresso.linear.lasso.problem import Path, check_factors, feasible_slope
from regresso.linear.lasso.search import (
    MOST_TOGETHER,
    STRETCH,
    TALL_GRID_END,
    WIDE_GRID_END,
    LassoSearch,
    has_turned,
)
from regresso.linear.reweighting.linear import MAX_ITER
from regresso.objectives.family import Family
from regresso.runtime.threads import pieces
from regresso.validation.folds import MOST_MOMENT_CELLS, Folds, Splits

# Fits along a path end this share of the noise from the minimum. The chosen one is then finished.
PATH_TOLERANCE = 1e-4
# That can misorder two errors that differ by under this share. The best two are then found to the second figure.
TIED_SHARE, TIE_TOLERANCE = 1e-5, 1e-7
# No penalty empties a ridge model. Its grid starts at so many times the columns' summed curvatures, where a
# tenth of a degree of freedom is left at most, and ends at this share of the least curvature.
RIDGE_GRID_START, RIDGE_GRID_END = 10.0, 1e-4
# The fits of all folds are scored once they hold so many coefficients.
HELD_COEFFICIENTS = 2**22


@dataclass(frozen=True)
class FamilySearch(LassoSearch):
    """`errors` are held-out mean deviances under `scored_by`. `family` is that of the solution.

    The two differ only in a parameter that was estimated. The path has no duality gaps.
    """

    family: Family
    scored_by: Family


def _memberships(data: Data, folds: Splits) -> tuple[Membership, Membership]:
    """The training rows of all the data and then of each fold, and the test rows of each fold."""
    if isinstance(folds, Folds):
        labels = folds.labels.astype(np.min_scalar_type(folds.count))

        def labels_of(part: Dataset) -> Any:
            return labels[part.start :][: part.n_rows]

        trains = np.less if folds.forward else np.not_equal
        tested = np.arange(int(folds.forward), folds.count)[:, None]
        trained = np.vstack([[folds.count], tested])
        return lambda part: trains(labels_of(part), trained), lambda part: labels_of(part) == tested

    def counted(lists: list[np.ndarray]) -> Membership:
        counts = (np.bincount(np.asarray(rows, dtype=np.intp), minlength=data.n_rows) for rows in lists)
        times = np.array([row.astype(np.min_scalar_type(row.max())) for row in counts])
        return lambda part: times[:, part.start :][:, : part.n_rows]

    return counted([np.arange(data.n_rows), *(train for train, _ in folds)]), counted([t for _, t in folds])


def _chosen(data: Data, members: Membership, kept: np.ndarray) -> Membership:
    if not isinstance(data, Dataset):
        return lambda part: members(part)[kept]
    found = members(data)[kept]
    return lambda _: found


def _with_folds(whole: Likelihood, folds: Splits) -> tuple[Likelihood, Membership]:
    """Folds with nothing to train on or to score are left out."""
    if isinstance(folds, Folds) or len(folds):
        train, test = _memberships(whole.data, folds)
        kept = (replace(whole, members=train).weights[1:] > 0) & (replace(whole, members=test).weights > 0)
        if kept.any():
            members = _chosen(whole.data, train, np.append(True, kept))
            is_split = isinstance(folds, Folds) and not folds.forward and kept.all()
            labels = folds.labels if is_split and isinstance(folds, Folds) else None
            return replace(whole, members=members, labels=labels), _chosen(whole.data, test, kept)
    raise DataError("Cross-validation needs training rows and test rows in a fold; check the folds.")


def _emptiest(whole: Likelihood, penalty: Penalty, max_iter: int) -> Fit:
    """The fit of the intercept and the unpenalised columns alone, with the slope at its answer."""
    z = constant_start(whole)
    fit = start_fits(whole, z, [0])[0]
    # No column's gradient comes near this penalty.
    emptying = replace(penalty, alpha=1e100, l1_ratio=1.0)
    Newton(whole, emptying, TOLERANCE, max_iter).run([fit])
    return start_fits(whole, fit.answer, [0])[0]


def _grid(
    whole: Likelihood, empty: Fit, penalty: Penalty, l1_ratio: float, count: int, eps: float | None
) -> np.ndarray:
    data, penalised = whole.data, penalty.factors > 0
    if l1_ratio or not penalised.any():
        strengths = feasible_slope(empty.slope.descent[1:], penalty.positive)[penalised]
        # The slack keeps the strongest column from entering by rounding.
        largest = float((strengths / penalty.factors[penalised]).max(initial=0.0)) * (1 + 1e-8)
        eps = eps or (TALL_GRID_END if data.count > data.n_features else WIDE_GRID_END)
        return penalty_grid(largest, l1_ratio or 1.0, count, eps)
    rows = data.map(whole.reweighted(empty.z, 0))
    curvatures = column_squares(rows, whole.intercept)[penalised] / penalty.factors[penalised] / data.weight
    if not len(curvatures := curvatures[curvatures > 0]):
        return penalty_grid(0.0, 1.0, count, 1.0)
    largest = RIDGE_GRID_START * float(curvatures.sum())
    return penalty_grid(largest, 1.0, count, eps or RIDGE_GRID_END * float(curvatures.min()) / largest)


def _path_of(whole: Likelihood, alphas: np.ndarray, z: Any, record: np.ndarray) -> Path:
    """From a sparse row of variables for each penalty, and its iterations and convergence."""
    coef = z[:, 1:]
    columns = np.unique(coef.indices)
    intercepts = z[:, [0]].toarray()[:, 0] - (0.0 if whole.shift is None else coef @ whole.shift)
    return Path(
        alphas, whole.data.n_features, columns, coef[:, columns].toarray().T, intercepts,
        np.full(len(alphas), np.nan), record[:, 0].astype(np.int64), record[:, 1] > 0,
    )  # fmt: skip


def _descend(
    likelihood: Likelihood,
    test: Membership,
    folds: list[int],
    z: np.ndarray,
    penalties: list[Penalty],
    tolerance: float,
    max_iter: int,
    stop_early: bool,
) -> tuple[np.ndarray, Path, bool]:
    """The errors by penalty and fold, the path of the first fold, and whether all converged. Fold 0 is not scored."""
    fits, alphas = start_fits(likelihood, z, folds), np.array([penalty.alpha for penalty in penalties])
    skipped = int(folds[0] == 0)
    scored = _chosen(likelihood.data, test, np.array(folds[skipped:], dtype=np.intp) - 1)
    length = STRETCH if stop_early else max(1, HELD_COEFFICIENTS // (len(z) * len(folds)))
    errors, first, record, converged = np.empty((0, len(folds) - skipped)), [], [], True
    for stretch in pieces(slice(0, len(penalties)), length):
        answers = np.empty((len(folds), len(penalties[stretch]), len(z)))
        for place, penalty in enumerate(penalties[stretch]):
            Newton(likelihood, penalty, tolerance, max_iter).run(fits)
            answers[:, place] = [fit.answer for fit in fits]
            record.append((math.ceil(fits[0].iterations), fits[0].converged))
            converged &= all(fit.converged for fit in fits)
        first.append(sparse.csr_array(answers[0]))
        errors = np.vstack([errors, likelihood.deviances(answers[skipped:], scored)])
        if stop_early and has_turned(alphas, errors):
            break
    path = _path_of(likelihood, alphas[: len(errors)], sparse.vstack(first, format="csr"), np.array(record))
    return errors, path, converged


def cross_validated_family(
    family: Family,
    data: Data,
    folds: Splits,
    factors: Any = None,
    *,
    l1_ratios: Sequence[float] = (1.0,),
    alphas: int | np.ndarray = 100,
    eps: float | None = None,
    intercept: bool = True,
    positive: bool = False,
    sample: Dataset | None = None,
    max_iter: int = MAX_ITER,
    stop_early: bool = False,
) -> FamilySearch:
    """Fit at the penalty with the least mean held-out deviance. An L1 ratio of 0 is ridge.

    The arguments are those of `cross_validated_lasso` and `fit_family`. A family's own parameter is estimated
    once for the search, under a moderate penalty, and again with the chosen fit.
    """
    penalty = Penalty(1.0, max(l1_ratios), check_factors(factors, data.n_features), bool(positive))
    whole = Likelihood.of(for_penalty(data, penalty), family, intercept)
    sample = data if isinstance(data, Dataset) else sample

    def penalties(ratio: float, grid: np.ndarray) -> list[Penalty]:
        return [replace(penalty, alpha=float(alpha), l1_ratio=float(ratio)) for alpha in grid]

    def grids_of(empty: Fit) -> np.ndarray:
        if isinstance(alphas, np.ndarray):
            return np.tile(np.sort(alphas)[::-1].astype(np.float64), (len(l1_ratios), 1))
        return np.array([_grid(whole, empty, penalty, ratio, alphas, eps) for ratio in l1_ratios])

    def finished(z: np.ndarray, at: Penalty) -> tuple[Likelihood, Fit]:
        fit = start_fits(whole, z, [0])[0]
        Newton(whole, at, TOLERANCE, max_iter).run([fit])
        if not family.needs_estimate:
            return whole, fit
        assert sample is not None, "Estimating a family's parameter from a stream needs its sample."
        return alternate(whole, at, fit, sample, max_iter)

    with blas_for(data):
        empty = _emptiest(whole, penalty, max_iter)
        if family.needs_estimate:
            listed = penalties(l1_ratios[0], grids_of(empty)[0])
            whole, _ = finished(empty.z, listed[len(listed) // 2])
            empty = _emptiest(whole, penalty, max_iter)
        grids, (likelihood, test) = grids_of(empty), _with_folds(whole, folds)
        jobs = list(range(len(likelihood.weights)))
        # Each fold holds a Hessian and its factor.
        together = int(
            np.clip(MOST_MOMENT_CELLS // min(data.n_features + 1, MOST_COLUMNS) ** 2, 2, MOST_TOGETHER + 1)
        )
        stop_early &= len(l1_ratios) == 1

        def searched(
            ratio: float, grid: np.ndarray, z: np.ndarray, tolerance: float, may_stop: bool
        ) -> tuple[np.ndarray, Path, bool]:
            found: list[tuple[np.ndarray, Path, bool]] = []
            for group in pieces(slice(0, len(jobs)), together):
                # The first group of folds decides where to stop.
                listed = penalties(ratio, grid[: len(found[0][0])] if found else grid)
                found.append(
                    _descend(
                        likelihood, test, jobs[group], z, listed, tolerance, max_iter, may_stop and not found
                    )
                )
            return (
                np.hstack([errors for errors, _, _ in found]),
                found[0][1],
                all(flag for _, _, flag in found),
            )

        def variables(fit: Path) -> np.ndarray:
            return whole.variables(float(fit.intercepts[0]), fit.coefficients()[:, 0])

        by_ratio, paths, flags = zip(
            *(searched(*pair, empty.z, PATH_TOLERANCE, stop_early) for pair in zip(l1_ratios, grids))
        )
        errors, converged = np.array(by_ratio), all(flags)
        row, column = map(int, np.unravel_index(errors.mean(axis=2).argmin(), errors.shape[:2]))
        means = errors[row].mean(axis=1)
        rivals = np.sort(means.argsort(kind="stable")[:2])
        if 0 < np.ptp(means[rivals]) < TIED_SHARE * means[column]:
            z = variables(paths[row].at(rivals[0]))
            errors[row, rivals] = searched(l1_ratios[row], grids[row, rivals], z, TIE_TOLERANCE, False)[0]
            row, column = map(int, np.unravel_index(errors.mean(axis=2).argmin(), errors.shape[:2]))
        best = paths[row].at(column)
        z = variables(best)
        last, fit = finished(z, penalties(l1_ratios[row], best.alphas)[0])
        fit.converged &= converged
        return FamilySearch(
            np.array(l1_ratios), grids[:, : errors.shape[1]], errors, (row, column), paths[row],
            solution_of(last, fit), last.family, whole.family,
        )  # fmt: skip
