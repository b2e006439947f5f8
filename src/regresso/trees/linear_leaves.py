"""Trees whose splits are chosen for the linear models on either side of them."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, pairwise

import numpy as np

from regresso.linalg.arrays import centres_and_scales
from regresso.records import Record, require
from regresso.runtime.threads import serial_blas
from regresso.trees.binning import MOST_BINS, Bins
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import Nodes
from regresso.trees.splits import BY_LEVEL, LARGEST, LEAF, MISSING_RIGHT

# Each cut costs two solves, so only this many are tried at once. The search then narrows to around the best.
CUTS = 16
# The columns with the best estimated gains have their cuts tried exactly. More would miss less, and take longer.
SHORTLIST = 4
# However small `alpha` is, the ridge is this share of the node's weight, so that collinear columns can be solved.
LEAST_RIDGE = 1e-10
# A standardised column with less variance than this in a node is constant there, but for rounding.
LEAST_VARIANCE = 1e-20
# A side's sums are found by subtraction, so one with less than this share of the weight is mostly rounding error.
LEAST_MASS_SHARE = 1e-9
# A smaller gain, as a share of the target's variance, could be rounding in a node that is fitted exactly.
LEAST_GAIN = 1e-14
# A line through two rows fits them exactly, so a leaf has at least three. A node is split only if it has enough
# rows for two such leaves beyond those that its own coefficients use up.
LEAST_LEAF_ROWS = 3
# A leaf may predict beyond its rows' targets by this share of their range, which allows a trend to go on a little.
MARGIN = 1.0


class Slopes(Record, frozen=True):
    """A leaf adds `(x - centres) @ slopes` to its value; a missing number counts as its column's centre.

    What it adds is held between its `lows` and `highs`, since its slopes say little far from its rows.
    """

    centres: np.ndarray
    slopes: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def __post_init__(self) -> None:
        require(self.centres.ndim == 1 and self.centres.size, "the leaves have no columns")
        require(self.slopes.shape[1:] == self.centres.shape, "a leaf has the wrong number of slopes")
        require(
            self.lows.shape == self.highs.shape == self.slopes.shape[:1],
            "a leaf has the wrong number of bounds",
        )

    def adjustment(self, X: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """What each row's leaf adds to its value."""
        added = np.einsum("ij,ij->i", np.nan_to_num(X - self.centres), self.slopes[leaves])
        return np.clip(added, self.lows[leaves], self.highs[leaves])


@dataclass
class _Split:
    gain: float
    column: int
    goes_left: np.ndarray


@dataclass
class _Node:
    """`coef` holds the intercept, then the slopes of the standardised numeric columns."""

    rows: np.ndarray
    coef: np.ndarray
    depth: int
    column: int = LEAF
    children: list["_Node"] = field(default_factory=list)


class _SplitFinder:
    """Finds the best split of one node. Its children are ridge fits to its residuals, so they shrink towards it.

    `table` holds the intercept, the centred columns and last the residuals, all times the roots of the weights.
    So the Gram matrix of any of its rows holds both sides of their normal equations.
    """

    def __init__(
        self,
        design: np.ndarray,
        residuals: np.ndarray,
        weights: np.ndarray,
        alpha: float,
        limits: Limits,
        least_mass: float,
    ) -> None:
        self.mean = np.r_[0.0, weights @ design[:, 1:] / weights.sum()]
        self.table = np.column_stack([design - self.mean, residuals]) * np.sqrt(weights)[:, None]
        self.gram = self.table.T @ self.table
        variances = self.gram.diagonal()[1:-1] / weights.sum()
        # A column that is constant here gets a ridge of 1, and so no slope. The intercept gets no ridge.
        strength = max(alpha, LEAST_RIDGE * weights.sum())
        self.ridge = np.diag(np.r_[0.0, np.where(variances > LEAST_VARIANCE, strength * variances, 1.0)])
        self.min_leaf = max(limits.min_leaf, LEAST_LEAF_ROWS)
        self.least_mass = max(least_mass, LEAST_MASS_SHARE * weights.sum())

    def solve(self, grams: np.ndarray) -> np.ndarray:
        """The ridge coefficients for each Gram matrix."""
        return np.linalg.solve(grams[..., :-1, :-1] + self.ridge, grams[..., :-1, -1:])[..., 0]

    def step(self, chosen: np.ndarray | slice) -> np.ndarray:
        """What the `chosen` rows add to the node's coefficients."""
        step = self.solve(self.table[chosen].T @ self.table[chosen])
        step[0] -= step @ self.mean
        return step

    @cached_property
    def scores(self) -> np.ndarray:
        """Each row's term in the gradient of the squared error, in coordinates where the Hessian is the identity."""
        root = np.linalg.cholesky(self.gram[:-1, :-1] + self.ridge)
        return self.table[:, :-1] @ np.linalg.inv(root).T * self.table[:, -1:]

    def estimated_gain(self, order: np.ndarray, ends: np.ndarray) -> float:
        """A score test's estimate of the best gain, which costs no solve."""
        ends = ends[_evenly_spaced(ends)]
        score_sums = np.add.reduceat(self.scores[order], np.r_[0, ends])[:-1].cumsum(axis=0)
        share = ends / len(order)
        return float(((score_sums**2).sum(axis=1) / (share * (1 - share))).max())

    def best_cut(self, order: np.ndarray, ends: np.ndarray) -> tuple[float, int]:
        """The gain of the best of the cuts `order[:end]`, and that end."""
        table = self.table[order]
        while True:
            tried = _evenly_spaced(ends)
            left = np.cumsum([table[a:b].T @ table[a:b] for a, b in pairwise(np.r_[0, ends[tried]])], axis=0)
            sides = np.stack([left, self.gram - left])
            allowed = (sides[..., 0, 0] >= self.least_mass).all(axis=0)
            sides[..., 0, 0] = np.maximum(sides[..., 0, 0], self.least_mass)
            gains = (self.solve(sides) * sides[..., :-1, -1]).sum(axis=(0, 2)) * allowed
            best = int(gains.argmax())
            narrowed = ends[tried[max(best - 1, 0)] : tried[min(best + 1, len(tried) - 1)] + 1]
            if len(tried) == len(ends):
                return float(gains[best]), int(ends[tried[best]])
            ends = narrowed

    def orders(self, codes: np.ndarray, is_categorical: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Ways to line the rows up by a column, each with the places where it may be cut."""
        codes = codes.astype(np.uint16) if codes.max() < MOST_BINS else codes
        keys = [codes]
        if is_categorical:
            # Levels may differ in intercept or in slope. One order is by intercept, and the other is along the
            # direction in which their scores differ most.
            masses = np.maximum(np.bincount(codes, self.table[:, 0] ** 2), 1e-300)
            score_sums = np.column_stack([np.bincount(codes, score) for score in self.scores.T])
            main = np.linalg.eigh(score_sums.T @ (score_sums / masses[:, None]))[1][:, -1]
            keys = [
                np.argsort(np.argsort(score_sum / masses)).astype(np.uint16)[codes]
                for score_sum in (score_sums[:, 0], score_sums @ main)
            ]
        elif not codes.all():
            keys.append(codes - np.uint16(1))  # Missing values wrap round to the end.
        for key in keys:
            order = np.argsort(key, kind="stable" if key.itemsize == 2 else None)  # Two bytes sort by radix.
            ends = np.flatnonzero(np.diff(key[order])) + 1
            ends = ends[(ends >= self.min_leaf) & (ends <= len(order) - self.min_leaf)]
            if len(ends):
                yield order, ends

    def best_split(self, bins: Bins, rows: np.ndarray, columns: np.ndarray) -> _Split | None:
        """The split that gains most beyond what noise would, if any does."""
        n_rows = len(rows)
        n_terms = len(self.ridge)
        noise = self.gram[-1, -1] / max(n_rows - n_terms, 1)
        options = []
        for column in columns:
            for order, ends in self.orders(bins.codes[column, rows], bins.categorical[column]):
                # Akaike's charge for each new coefficient, and more for having searched the cuts.
                chance_gain = 2 * n_terms + 2 * np.log(len(columns) * min(len(ends), 4 * CUTS) + 1)
                chance_gain = noise * (chance_gain + len(ends) * bins.categorical[column])
                options.append(
                    (self.estimated_gain(order, ends) - chance_gain, chance_gain, column, order, ends)
                )
                options = sorted(options, key=lambda option: -option[0])[:SHORTLIST]
        best = None
        most = 0.0
        for _, chance_gain, column, order, ends in options:
            gain, end = self.best_cut(order, ends)
            if gain - chance_gain > most:
                most = gain - chance_gain
                best = _Split(gain, int(column), np.zeros(n_rows, dtype=bool))
                best.goes_left[order[:end]] = True
        return best


def _evenly_spaced(ends: np.ndarray) -> np.ndarray:
    """The positions of up to `CUTS` of the `ends`, the first and last among them."""
    return np.arange(len(ends)) if len(ends) <= CUTS else np.arange(CUTS) * (len(ends) - 1) // (CUTS - 1)


def _condition(node: _Node, bins: Bins, weights: np.ndarray, levels: list[int]) -> tuple[int, float]:
    """A node's split and value as `Nodes` stores them. Its children are put in the order that this needs."""
    from regresso.trees.kernels.cuts import midway

    column = node.column
    is_categorical = bins.categorical[column]
    masses = [weights[child.rows].sum() for child in node.children]
    # The lighter side is listed and goes left, so levels that this node never met join the heavier.
    if is_categorical and masses[0] > masses[1]:
        node.children.reverse()
    left, right = (bins.codes[column, child.rows] for child in node.children)
    if is_categorical:
        at = len(levels)
        listed = np.unique(left[left > 0]).astype(int) - 1
        levels += [len(listed), *listed]
        return 4 * column + BY_LEVEL + bool(left.all()), at
    if not left.any():
        node.children.reverse()
    if not (left.any() and right.any()):  # One side has only missing values, which are in bin 0.
        return 4 * column + MISSING_RIGHT, LARGEST
    ranges = bins.ranges[bins.offsets[column] :]
    below, above = ranges[left.max(), -1], ranges[right[right > 0].min(), 0]
    missing_right = not right.all() or (left.all() and masses[0] <= masses[1])
    return 4 * column + bool(missing_right), midway.py_func(below, above)


def grow_linear(
    X: np.ndarray, bins: Bins, targets: Targets, limits: Limits, alpha: float, seed: int
) -> tuple[Nodes, Slopes, np.ndarray]:
    """The tree, its leaves' slopes, and the squared error that the splits on each column removed."""
    numeric = np.flatnonzero(~bins.categorical)
    n_columns = X.shape[1]
    centres, scales = centres_and_scales(X, targets.weights)
    weights = targets.weights / targets.weights[targets.weights > 0].mean()
    least_gain = max(limits.leaf_price, limits.min_gain, LEAST_GAIN) * weights.sum()
    rng = np.random.default_rng(seed)
    tie_breakers = count()
    # A heap of the leaves that are worth splitting, the largest gain first, with their columns and children.
    waiting: list[tuple[float, int, _Node, int, list[_Node]]] = []

    def finder_for(node: _Node) -> _SplitFinder:
        design = np.ones((len(node.rows), 1 + len(numeric)))
        design[:, 1:] = np.nan_to_num((X[np.ix_(node.rows, numeric)] - centres[numeric]) / scales[numeric])
        residuals = targets.values[node.rows] - design @ node.coef
        return _SplitFinder(
            design, residuals, weights[node.rows], alpha, limits, limits.min_weight_share * weights.sum()
        )

    def consider(node: _Node) -> None:
        """Add a leaf to `waiting`, if it may be split and a split gains enough."""
        least_rows = max(limits.min_split, 2 * limits.min_leaf, len(node.coef) + 2 * LEAST_LEAF_ROWS)
        if node.depth == limits.max_depth or len(node.rows) < least_rows:
            return
        finder = finder_for(node)
        columns = np.sort(rng.permutation(n_columns)[: limits.tries])
        if (split := finder.best_split(bins, node.rows, columns)) and split.gain >= least_gain:
            sides = split.goes_left, ~split.goes_left
            children = [
                _Node(node.rows[side], node.coef + finder.step(side), node.depth + 1) for side in sides
            ]
            heapq.heappush(waiting, (-split.gain, next(tie_breakers), node, split.column, children))

    root = _Node(np.flatnonzero(weights), np.zeros(1 + len(numeric)), 0)
    gains = np.zeros(n_columns)
    with serial_blas():
        root.coef = finder_for(root).step(slice(None))
        consider(root)
        for _ in range((limits.max_leaves or len(X)) - 1):
            if not waiting:
                break
            loss, _, node, column, children = heapq.heappop(waiting)
            node.column, node.children = column, children
            gains[column] -= loss
            for child in children:
                consider(child)

    # List the nodes breadth first, as `Nodes` stores them. The list grows while it is walked.
    listing = [root]
    conditions, slopes, bounds = [], [], []
    levels: list[int] = []
    for node in listing:
        if node.children:
            conditions.append(_condition(node, bins, weights, levels))
            listing += node.children
        else:
            conditions.append((LEAF, targets.centre + targets.scale * node.coef[0]))
            slopes.append(np.zeros(n_columns))
            slopes[-1][numeric] = targets.scale * node.coef[1:] / scales[numeric]
            seen = targets.scale * (targets.values[node.rows] - node.coef[0])
            bounds.append((seen.min() - MARGIN * np.ptp(seen), seen.max() + MARGIN * np.ptp(seen)))
    splits, values = zip(*conditions)
    nodes = Nodes(
        n_columns, np.array([len(listing)]), np.array(splits), np.array(values, float), np.array(levels, int)
    )
    return nodes, Slopes(centres, np.array(slopes), *np.array(bounds).T), gains
