"""A shape as linear bounds on the coefficients of the terms that hold a column.

A spline's slope is an average of the slopes between neighbouring coefficients, and its product with other splines
or levels is an average over their columns. So the sum of some terms rises everywhere if, in each stretch between
knots, the least of every term's slopes add up to zero or more.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from regresso.bases import Line, Spline
from regresso.bases.base import BaseBasis
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.problem import Problem


@dataclass(frozen=True)
class Shape:
    """The sum of some terms has a derivative of this `order` and `sign`. `axes` gives the factor of each."""

    axes: dict[ModelTerm, int]
    sign: int
    order: int = 1


def _derivatives(basis: BaseBasis, order: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Combinations of the coefficients that bound the derivative, and the stretch in which each takes part."""
    if isinstance(basis, Line):
        low, high = basis.limits or (-np.inf, np.inf)
        return np.full((2 - order, 1), 1 / basis.scale), np.full(2 - order, low), np.full(2 - order, high)
    assert isinstance(basis, Spline)
    slopes = np.diff(np.eye(basis.functions, basis.size), axis=0) / np.diff(basis.centres)[:, None]
    places = np.arange(basis.functions - order)
    if order == 2:
        return np.diff(slopes, axis=0), places, places + 1
    return (
        slopes,
        basis.knots.take(places + 1 - basis.degree, mode="clip"),
        basis.knots.take(places + 1, mode="clip"),
    )


class Bounds:
    """The bounds of one shape on a problem's dense coefficients."""

    def __init__(self, shape: Shape, problem: Problem) -> None:
        self._width, self._terms = problem.design.shape[1], []
        found = {
            term: _derivatives(term.term.factors[axis].basis, shape.order)
            for term, axis in shape.axes.items()
        }
        edges = np.unique(np.concatenate([np.append(low, high) for _, low, high in found.values()]))
        for term, (matrix, low, high) in found.items():
            sizes, axis = [factor.basis.size for factor in term.term.factors], shape.axes[term]
            columns = np.arange(self._width)[problem.columns[problem.terms.index(term)]].reshape(sizes)
            covers = (low <= edges[:-1, None]) & (edges[1:, None] <= high)
            if len(matrix):
                columns = np.moveaxis(columns, axis, 0).reshape(sizes[axis], -1)
                self._terms.append((shape.sign * matrix, columns, covers, len(sizes) > 1))
        self._stretches = max(len(edges) - 1, 0)

    @property
    def has_any(self) -> bool:
        """A line has no bound on its bend."""
        return bool(self._terms)

    def tightest(self, coef: np.ndarray) -> np.ndarray:
        """For each stretch, the combination of the coefficients that is least. None may be below zero."""
        bounds = np.zeros((self._stretches, self._width))
        for matrix, columns, covers, is_product in self._terms:
            slopes = matrix @ coef[columns]
            least = np.where(covers, slopes.min(axis=1), np.inf)
            pieces = least.argmin(axis=1)
            # A product may also have no slope at all, as for a level that it has not met.
            stretches = (least.min(axis=1) < (0 if is_product else np.inf)).nonzero()[0]
            pieces = pieces[stretches]
            bounds[stretches[:, None], columns.T[slopes.argmin(axis=1)[pieces]]] = matrix[pieces]
        return bounds

    def listed(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """All of them at once, as `A @ coef + free @ least >= 0`, where `least` has each term's least slopes."""
        blocks, sums = [], []
        for matrix, columns, covers, is_product in self._terms:
            sets, owners = np.unique(covers, axis=0, return_inverse=True)
            (least, pieces), count = sets.nonzero(), columns.shape[1]
            placed = sparse.eye_array(self._width, format="csr")[columns.ravel()]
            slopes = sparse.kron(sparse.csr_array(matrix[pieces]), sparse.eye_array(count)) @ placed
            # A least slope is no more than any of its slopes, nor than zero if the term can have none.
            owner = np.append(least.repeat(count), np.flatnonzero(is_product | ~sets.any(axis=1)))
            zeros, own = (
                sparse.csr_array((len(owner) - slopes.shape[0], self._width)),
                sparse.eye_array(len(sets), format="csr"),
            )
            blocks.append((sparse.vstack([slopes, zeros]), -own[owner]))
            sums.append(own[owners.ravel()])
        A = sparse.vstack([*(own for own, _ in blocks), sparse.csr_array((self._stretches, self._width))])
        return A, sparse.vstack([sparse.block_diag([free for _, free in blocks]), sparse.hstack(sums)])
