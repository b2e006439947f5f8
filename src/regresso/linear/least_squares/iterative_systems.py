"""Ridge as a preconditioned system with an unknown per column, or with one per row."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from regresso.linalg.cholesky import nudged_cholesky, solve_cholesky
from regresso.linalg.conjugate_gradients import GOAL, Run, conjugate_gradients
from regresso.linalg.designs.sparse_products import column_sums, columns_as_rows, gram_product
from regresso.linear.centred import Centred

# At most this many long columns are eliminated exactly, as every step solves with their dense factor.
MOST_HEAVY = 1000
# Long columns that depend on each other have cross products that are singular but for this lift.
HEAVY_NUDGE = 1e-12
# If the other long columns leave less than this share of one's squares, a factor shares out their effect.
COLLINEAR_PIVOT = 1e-6
# The residual that conjugate gradients carry drifts from the true one, so a run is checked and repeated.
ROUNDS = 4
# Rounds end once the true residual is within this factor of the goal, or falls by less than the second.
NEAR_GOAL, LEAST_PROGRESS = 10, 4
# A run may stop once the penalty proves this relative error, but its residual must still be under the second.
PROVEN_ERROR, LOOSEST_GOAL = 1e-11, 1e-12
# A column is collinear with others if a random solution comes back further off than this in its entry.
RECOVERY_ERROR = 1e-8
# A nearly empty row is scaled as if it had this share of the median row's squares, which bounds its scale.
LEAST_ROW_SHARE = 1e-4
# A column is heavy if its squares are this many times a typical row's, as it then stands out of the spectrum.
HEAVY_RATIO = 4


def _goal(alpha: float, scale: np.ndarray) -> float:
    """A penalty bounds the least eigenvalue, and so the error: eleven proven digits need no more steps."""
    least = alpha * float(scale.min(where=scale > 0, initial=1e150)) ** 2
    return min(max(PROVEN_ERROR * least, GOAL), LOOSEST_GOAL)


def _is_finished(residual: float, before: float, goal: float) -> bool:
    return residual < NEAR_GOAL * goal or residual > before / LEAST_PROGRESS


class ColumnSystem:
    """`(A.T @ A + alpha * I) @ coef = A.T @ y`, scaled to a unit diagonal, so that units do not matter."""

    name = "conjugate gradients on the columns"

    def __init__(self, design: Centred, alpha: float) -> None:
        self._design, self._alpha = design, alpha
        varies = design.norms > 0
        self.scale = varies / np.sqrt(design.norms**2 + alpha + ~varies)
        self._goal = _goal(alpha, self.scale)
        self._gram = gram_product(design.matrix) if design.is_sparse else None

    def product(self, scaled: np.ndarray) -> np.ndarray:
        design = self._design
        coef = self.scale * scaled
        if self._gram is None:
            image = design.adjoint(design.forward(coef))
        else:
            image = self._gram(coef)
            image -= design.offset * (design.weight * (design.offset @ coef))
        image += self._alpha * coef
        image *= self.scale
        return image

    def gradient(self, y: np.ndarray, coef: np.ndarray) -> np.ndarray:
        design = self._design
        return self.scale * (design.adjoint(y - design.forward(coef)) - self._alpha * coef)

    def solve(self, y: np.ndarray, budget: int) -> Run:
        coef = np.zeros(len(self.scale))
        right = self.scale * self._design.adjoint(y)
        # Where X explains little of y, the gradient's rounding is set by y and not by the gradient.
        size = max(linalg.norm(right), linalg.norm(y) / 16) or 1.0
        run = None
        left = np.inf
        for _ in range(ROUNDS):
            latest = conjugate_gradients(self.product, right, size, budget, goal=self._goal)
            run = latest.after(run)
            budget -= latest.iterations
            coef += self.scale * latest.x
            right = self.gradient(y, coef)
            before, left = left, linalg.norm(right) / max(size, linalg.norm(coef * self._design.norms))
            if _is_finished(left, before, self._goal) or not budget:
                break
        assert run is not None
        return replace(run, x=coef, residual=left)

    def collinear_columns(self, budget: int) -> tuple[np.ndarray, Run]:
        """The columns that the system cannot tell apart: those where it fails to recover a random vector."""
        known = np.random.default_rng(0).standard_normal(len(self.scale)) * (self.scale > 0)
        right = self.product(known)
        run = conjugate_gradients(self.product, right, float(linalg.norm(right)), budget)
        return np.flatnonzero(np.abs(run.x - known) > RECOVERY_ERROR), run


class RowSystem:
    """`(A @ A.T + alpha * I) @ u = y` and `coef = A.T @ u`, over `columns` of a sparse design.

    This form cannot rescale columns. So the long ones, `H`, are eliminated exactly, with the intercept:
    for `K = L @ L.T + alpha * I` over the rest, scaled to a unit diagonal, it solves

        [K 0] [u]   [ H]       [y]
        [0 I] [v] + [-I] c  =  [0]      subject to  H.T @ u = v

    by projected conjugate gradients (Gould, Hribar and Nocedal 2001). `c` holds their coefficients.
    """

    name = "conjugate gradients on the rows"

    def __init__(self, design: Centred, alpha: float, columns: np.ndarray) -> None:
        self._design, self._alpha = design, alpha
        self.heavy, light = split_columns(design, alpha, columns)
        self._rows_of_light, self._light = columns_as_rows(design.matrix, light)
        self._gram = gram_product(self._rows_of_light)
        diagonal = column_sums(self._rows_of_light, np.zeros(len(light)))[1] + alpha
        filled = diagonal[diagonal > 0]
        self._scale = (
            np.maximum(diagonal, LEAST_ROW_SHARE * np.median(filled) if len(filled) else 1.0) ** -0.5
        )
        self._goal = _goal(alpha, self._scale)
        k, lead = len(self.heavy), int(design.centred)
        heavy = design.matrix[:, self.heavy] if k else sparse.csr_array((len(diagonal), 0))
        top = sparse.hstack([heavy, sparse.csr_array(design.root[:, None][:, :lead])], format="csr")
        self._border = sparse.vstack(
            [sparse.diags_array(self._scale) @ top, -sparse.eye_array(k, k + lead)], format="csr"
        )
        gram = (self._border.T @ self._border).toarray()
        self._factor = nudged_cholesky(gram, HEAVY_NUDGE)
        self.heavy_is_collinear = bool(
            (self._factor.diagonal() ** 2 < COLLINEAR_PIVOT * gram.diagonal()).any()
        )
        if k == 0:
            self._border = self._border.toarray()

    def _explained(self, values: np.ndarray) -> np.ndarray:
        return solve_cholesky(self._factor, self._border.T @ values)

    def _project(self, values: np.ndarray) -> np.ndarray:
        values -= self._border.dot(self._explained(values))
        return values

    def _product(self, values: np.ndarray) -> np.ndarray:
        n = len(self._scale)
        u = self._scale * values[:n]
        image = self._gram(u)
        u *= self._alpha
        image += u
        image *= self._scale
        return np.append(image, values[n:]) if len(values) > n else image

    def solve(self, y: np.ndarray, budget: int) -> Run:
        right = np.append(self._scale * y, np.zeros(len(self.heavy)))
        whole = float(linalg.norm(right)) or 1.0
        size = 0.0
        run = None
        left = np.inf
        unknowns = np.zeros_like(right)
        border_coef = np.zeros(self._border.shape[1])
        for attempt in range(ROUNDS + 1):
            for _ in range(3):  # Each sweep removes what rounding left of the last.
                change = self._explained(right)
                right = right - self._border.dot(change)
                border_coef += change
            size = size or max(float(linalg.norm(right)), 1e-12 * whole)
            before, left = left, linalg.norm(right) / size
            if run and (_is_finished(left, before, self._goal) or not budget or attempt == ROUNDS):
                break
            latest = conjugate_gradients(self._product, right, size, budget, self._project, self._goal)
            run = latest.after(run)
            budget -= latest.iterations
            unknowns += latest.x
            right = right - self._product(latest.x)
        assert run is not None
        coef = np.zeros(len(self._design.norms))
        coef[self._light] = self._rows_of_light @ (self._scale * unknowns[: len(y)])
        coef[self.heavy] = border_coef[: len(self.heavy)]
        return replace(run, x=coef, residual=left)


def split_columns(design: Centred, alpha: float, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The few of `columns` that are far longer than a typical row, and the rest."""
    squares, n = design.norms[columns] ** 2, len(design.root)
    most = min(MOST_HEAVY, n // 4, len(columns) - 1)
    if most < 1:
        return columns[:0], columns
    cut = np.partition(squares, -most - 1)[-most - 1]
    typical = np.minimum(squares, cut).sum() / n + alpha
    heavy = squares > max(cut, HEAVY_RATIO * typical)
    return columns[heavy], columns[~heavy]
