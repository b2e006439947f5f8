"""The elastic net from cross products, by an active-set method that ends on the exact minimum.

With the signs of the active coefficients fixed the objective is quadratic, so one Newton step reaches its
minimum unless a coefficient meets zero on the way and leaves (Osborne, Presnell and Turlach 2000).
`R.T @ R` is the Hessian of the active columns, in the order `order`, and is updated as they come and go.
"""

from collections.abc import Callable

import numpy as np

from regresso.linalg.cholesky import leading_cholesky
from regresso.linalg.factor import EPS, triangular_condition
from regresso.linear.lasso.subproblem import Subproblem
from regresso.runtime.jit import kernel
from regresso.runtime.threads import map_pieces, pieces

# A gradient below this share of the terms that were summed for it is rounding.
ROUNDING = 32 * EPS
# A dependent column gets this pivot. Its Newton step is then a long one along the null direction,
# which ends where another coefficient meets zero: the exchange that a saturated fit needs.
LEAST_PIVOT = 1e-14
# A column counts as dependent on the active ones if they leave less than this share of its squares.
DEPENDENT_PIVOT = 1e4 * LEAST_PIVOT
# Cross products of columns with this condition still give ten digits.
TRUSTED_CONDITION = 1e3
# Growing means copying, so room trebles up to this many columns; past it, spare room is dear.
CHEAP_ROOM = 2000

vectorised = kernel(fastmath={"reassoc", "contract"})
inlined = kernel(fastmath={"reassoc", "contract"}, forceinline=True)


class GramSolver(Subproblem):
    name = "active set"

    def __init__(self, gram: np.ndarray, xy: np.ndarray, yy: float, positive: bool) -> None:
        self.gram, self.xy, self.yy, self.positive = np.ascontiguousarray(gram), xy.copy(), yy, positive
        self.coef, self.gradient = np.zeros(len(xy)), xy.copy()
        self._count = 0
        self._R, self._order = np.empty((0, 0)), np.empty(0, dtype=np.int64)
        # This is the ridge that `R` includes, or None if `R` is out of date.
        self._ridge: np.ndarray | None = np.zeros(len(xy))
        self._make_room()

    def _make_room(self) -> None:
        count, R, order, room = self._count, self._R, self._order, len(self.gram)
        self._R, self._order = np.empty((room, room)), np.empty(room, dtype=np.int64)
        self._R[:count, :count], self._order[:count] = R[:count, :count], order[:count]
        self._scratch = np.empty((6, room))

    def extend(self, products: Callable[[slice], np.ndarray], xy: np.ndarray, cost: float, most: int) -> None:
        """Take more columns, of `most` in all. `products` gives theirs with others, at `cost` each."""
        old, size = len(self.xy), len(self.xy) + len(xy)
        if size > len(self.gram):
            room = max(5 * size // 4, min(3 * size, CHEAP_ROOM), 256)
            room = min(room, most) | 1  # An odd stride spreads over the cache.
            gram, self.gram = self.gram, np.empty((room, room))
            self.gram[:old, :old] = gram[:old, :old]
            self._make_room()

        def fill(part: slice) -> None:
            self.gram[old:size, part] = found = products(part)
            earlier = found[:, : max(old - part.start, 0)].T
            self.gram[part.start : part.start + len(earlier), old:size] = earlier

        map_pieces(fill, size, 512, cost)
        self.gradient = np.append(self.gradient, xy - self.gram[old:size, :old] @ self.coef)
        self.xy, self.coef = np.append(self.xy, xy), np.append(self.coef, np.zeros(len(xy)))

    def keep(self, kept: np.ndarray) -> None:
        """Forget all but the `kept` columns, which ascend and include those in use."""
        for part in pieces(slice(0, len(kept)), 64):
            self.gram[part, : len(kept)] = self.gram[kept[part], : len(self.xy)].take(kept, axis=1)
        self._order[: self._count] = kept.searchsorted(self._order[: self._count])
        self.xy, self.coef, self.gradient = self.xy[kept], self.coef[kept], self.gradient[kept]

    def restart(self, coef: np.ndarray) -> None:
        size = len(coef)
        usable = (self.gram.diagonal()[:size] > 0) & ((coef > 0) | (not self.positive))
        self.coef, self._ridge = np.where(usable, coef, 0.0), None
        self.gradient = self.xy - self.gram[:size, :size] @ self.coef

    def _refactor(self, ridge: np.ndarray) -> None:
        """Factor the columns in use. Any that depend on those before them start again from zero."""
        while True:
            active = self.coef.nonzero()[0]
            self._count = count = len(active)
            if not count:
                return
            hessian = self.gram[active[:, None], active]
            hessian.flat[:: count + 1] += ridge[active]
            factor = leading_cholesky(hessian, LEAST_PIVOT)
            if len(factor) == count:
                self._R[:count, :count], self._order[:count] = factor, active
                return
            self.coef[active[len(factor) :]] = 0.0
            self.restart(self.coef)

    def minimise(self, l1: np.ndarray, ridge: np.ndarray, budget: int) -> tuple[int, bool]:
        if self._ridge is None or np.count_nonzero(ridge) or np.count_nonzero(self._ridge):
            self._refactor(ridge)
        self._ridge = ridge
        self._count, rounds, converged = _minimise(
            self.gram, self.xy, l1, ridge, self.positive, self.coef, self.gradient,
            self._R, self._order, self._count, budget, self._scratch,
        )  # fmt: skip
        return rounds, converged

    def is_ill_conditioned(self) -> bool:
        return triangular_condition(np.triu(self._R[: self._count, : self._count])) > TRUSTED_CONDITION

    def correct(self, gradient: np.ndarray) -> None:
        """Make `gradient`, found from the rows, hold at `coef`: one step of iterative refinement."""
        self.xy += gradient - self.gradient
        self.gradient = gradient.copy()


@inlined
def _subtract(times: float, x: np.ndarray, y: np.ndarray) -> None:
    for i in range(len(y)):
        y[i] -= times * x[i]


@inlined
def _subtract_four(
    a: float, b: float, c: float, d: float,
    u: np.ndarray, v: np.ndarray, w: np.ndarray, x: np.ndarray, y: np.ndarray,
) -> None:  # fmt: skip
    for i in range(len(y)):
        y[i] -= a * u[i] + b * v[i] + c * w[i] + d * x[i]


@inlined
def _dot(x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for i in range(len(y)):
        total += x[i] * y[i]
    return total


@vectorised
def _forward(R: np.ndarray, count: int, x: np.ndarray) -> None:
    """`x = inv(R.T) @ x`."""
    for first in range(0, count, 4):
        end = min(first + 4, count)
        for i in range(first, end):
            x[i] /= R[i, i]
            for t in range(i + 1, end):
                x[t] -= x[i] * R[i, t]
        if end < count:
            a, b, c, d = first, first + 1, first + 2, first + 3
            _subtract_four(
                x[a], x[b], x[c], x[d], R[a, end:], R[b, end:], R[c, end:], R[d, end:], x[end:count]
            )


@vectorised
def _remove(R: np.ndarray, count: int, position: int) -> None:
    """Delete a column of `R`, and rotate what is left back into a triangle."""
    for i in range(count):
        row = R[i, max(position, i - 1) : count]
        for t in range(len(row) - 1):
            row[t] = row[t + 1]
    for i in range(position, count - 1):
        upper, lower = R[i, i : count - 1], R[i + 1, i : count - 1]
        length = np.sqrt(upper[0] * upper[0] + lower[0] * lower[0])
        cos, sin = upper[0] / length, lower[0] / length
        for t in range(len(upper)):
            upper[t], lower[t] = cos * upper[t] + sin * lower[t], cos * lower[t] - sin * upper[t]


@vectorised
def _admit(
    gram: np.ndarray,
    l1: np.ndarray,
    ridge: np.ndarray,
    gradient: np.ndarray,
    R: np.ndarray,
    order: np.ndarray,
    count: int,
    noise: float,
    scratch: np.ndarray,
) -> int:
    """Append columns by their `excess`, passing over those that the ones before them already satisfy."""
    signs, slopes, step, column, excess = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    norms, first, refused = scratch[5], count, 0
    while count == first or refused < 4 + count - first:
        j = 0
        for other in range(len(l1)):
            if excess[other] > excess[j]:
                j = other
        if excess[j] <= 0:
            break
        excess[j] = 0.0
        for i in range(count):
            column[i] = gram[j, order[i]]
        _forward(R, count, column)
        sign = 1.0 if gradient[j] > 0 else -1.0
        slope, square = gradient[j] - l1[j] * sign, gram[j, j] + ridge[j]
        left = slope - _dot(column, step[:count])
        pivot = square - _dot(column, column[:count])
        dependent = pivot < DEPENDENT_PIVOT * square
        if left * sign <= 0 or (dependent and count > first):
            refused += 1
            continue
        for i in range(count):
            R[i, count] = column[i]
        if dependent:
            # Its pivot and its slope carry the rounding of every column in the combination that mimics it.
            combined_norm = norms[j]
            for i in range(count - 1, -1, -1):
                column[i] = (column[i] - _dot(R[i, i + 1 : count], column[i + 1 : count])) / R[i, i]
                combined_norm += abs(column[i]) * norms[order[i]]
            if abs(left) <= noise * combined_norm:
                continue
            pivot = max(pivot, LEAST_PIVOT * square, 4 * EPS * combined_norm * combined_norm)
        R[count, count] = np.sqrt(pivot)
        order[count], signs[count], slopes[count], step[count] = j, sign, slope, left / R[count, count]
        count += 1
        if dependent:
            break
    return count


@vectorised
def _advance(
    l1: np.ndarray,
    positive: bool,
    coef: np.ndarray,
    R: np.ndarray,
    order: np.ndarray,
    count: int,
    scratch: np.ndarray,
) -> int:
    """Take Newton steps, each until a coefficient meets zero and leaves, and so on until one is whole."""
    signs, slopes, step = scratch[0], scratch[1], scratch[2]
    while True:
        share, blocking = 1.0, -1
        for i in range(count - 1, -1, -1):
            step[i] = (step[i] - _dot(R[i, i + 1 : count], step[i + 1 : count])) / R[i, i]
            j = order[i]
            if (positive or l1[j] > 0) and -signs[i] * step[i] * share > abs(coef[j]):
                share, blocking = abs(coef[j] / step[i]), i
        for i in range(count):
            j = order[i]
            coef[j] += share * step[i]
            slopes[i] *= 1 - share
            if i == blocking or ((positive or l1[j] > 0) and coef[j] * signs[i] < 0):
                coef[j] = 0.0
        for i in range(count - 1, -1, -1):
            if coef[order[i]] == 0 and (blocking < 0 or signs[i] * step[i] < 0):
                _remove(R, count, i)
                count -= 1
                for t in range(i, count):
                    order[t], signs[t], slopes[t] = order[t + 1], signs[t + 1], slopes[t + 1]
        if blocking < 0:
            return count
        for i in range(count):
            step[i] = slopes[i]
        _forward(R, count, step)


@vectorised
def _minimise(
    gram: np.ndarray,
    xy: np.ndarray,
    l1: np.ndarray,
    ridge: np.ndarray,
    positive: bool,
    coef: np.ndarray,
    gradient: np.ndarray,
    R: np.ndarray,
    order: np.ndarray,
    count: int,
    budget: int,
    scratch: np.ndarray,
) -> tuple[int, int, bool]:
    signs, slopes, step, excess, norms = scratch[0], scratch[1], scratch[2], scratch[4], scratch[5]
    size, explained = len(xy), 0.0
    for j in range(size):
        norms[j] = np.sqrt(max(gram[j, j], 0.0))
        if norms[j] > 0:
            explained = max(explained, abs(xy[j]) / norms[j])
    for done in range(budget + 1):
        noise = explained
        for i in range(count):
            noise += abs(coef[order[i]]) * norms[order[i]]
        noise *= ROUNDING
        settled = optimal = True
        for j in range(size):
            strength = gradient[j] if positive else abs(gradient[j])
            excess[j] = (strength - l1[j]) / norms[j] - noise if norms[j] > 0 and coef[j] == 0 else 0.0
            optimal &= excess[j] <= 0
        for i in range(count):
            j = order[i]
            signs[i] = 1.0 if coef[j] > 0 else -1.0
            step[i] = slopes[i] = gradient[j] - ridge[j] * coef[j] - l1[j] * signs[i]
            settled &= abs(slopes[i]) <= 16 * noise * norms[j]
        # Always one round: on ill-conditioned columns even a gradient this small is worth a step.
        if done == budget or (done > 0 and settled and optimal):
            return count, done, settled and optimal
        before = count
        _forward(R, count, step)
        if not optimal and (settled or done > 0):
            count = _admit(gram, l1, ridge, gradient, R, order, count, noise, scratch)
            if settled and done > 0 and count == before:  # Every excess was only rounding.
                return count, done, True
        count = _advance(l1, positive, coef, R, order, count, scratch)
        for j in range(size):
            gradient[j] = xy[j]
        for i in range(count % 4):
            _subtract(coef[order[i]], gram[order[i]], gradient)
        for i in range(count % 4, count, 4):  # Four streams from memory arrive faster than one.
            a, b, c, d = order[i], order[i + 1], order[i + 2], order[i + 3]
            _subtract_four(coef[a], coef[b], coef[c], coef[d], gram[a], gram[b], gram[c], gram[d], gradient)
    return count, budget, False
