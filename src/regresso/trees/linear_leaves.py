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
from regresso.trees.binning import Bins
from regresso.trees.limits import Limits, Targets
from regresso.trees.nodes import BY_LEVEL, LARGEST, LEAF, Nodes

CUTS = 16  # Tried at once; the search then narrows to the best one's neighbourhood.
SHORTLIST = 4  # Columns whose cuts are tried exactly.
LEAST_RIDGE = 1e-10
MARGIN = 1.0  # How far a leaf may predict beyond its rows' targets, as a share of their range.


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

    def extra(self, X: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        extra = np.einsum("ij,ij->i", np.nan_to_num(X - self.centres), self.slopes[leaves])
        return np.clip(extra, self.lows[leaves], self.highs[leaves])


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


class _Search:
    """The best split of one node. Its children are ridge fits to its residuals, so they shrink towards it."""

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
        self.whole = self.table.T @ self.table
        variances = self.whole.diagonal()[1:-1] / weights.sum()
        # A column that is constant here, to rounding, gets no slope.
        self.ridge = np.diag(
            np.r_[0.0, np.where(variances > 1e-20, max(alpha, LEAST_RIDGE * weights.sum()) * variances, 1.0)]
        )
        self.min_leaf, self.least_mass = max(limits.min_leaf, 3), max(least_mass, 1e-9 * weights.sum())

    def solve(self, grams: np.ndarray) -> np.ndarray:
        return np.linalg.solve(grams[..., :-1, :-1] + self.ridge, grams[..., :-1, -1:])[..., 0]

    def step(self, chosen: np.ndarray | slice) -> np.ndarray:
        """What the `chosen` rows add to the node's coefficients."""
        step = self.solve(self.table[chosen].T @ self.table[chosen])
        step[0] -= step @ self.mean
        return step

    @cached_property
    def scores(self) -> np.ndarray:
        """Each row's pull on the whitened coefficients."""
        root = np.linalg.cholesky(self.whole[:-1, :-1] + self.ridge)
        return self.table[:, :-1] @ np.linalg.inv(root).T * self.table[:, -1:]

    def promise(self, order: np.ndarray, ends: np.ndarray) -> float:
        """A score test's estimate of the best gain, which costs no solve."""
        ends = ends[_spread(ends)]
        pulls = np.add.reduceat(self.scores[order], np.r_[0, ends])[:-1].cumsum(axis=0)
        share = ends / len(order)
        return float(((pulls**2).sum(axis=1) / (share * (1 - share))).max())

    def best_cut(self, order: np.ndarray, ends: np.ndarray) -> tuple[float, int]:
        """The gain of the best of the cuts `order[:end]`, and that end."""
        table = self.table[order]
        while True:
            tried = _spread(ends)
            left = np.cumsum([table[a:b].T @ table[a:b] for a, b in pairwise(np.r_[0, ends[tried]])], axis=0)
            sides = np.stack([left, self.whole - left])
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
        keys = [codes]
        if is_categorical:
            # Levels may differ in height or in slope: order them by the first, and by their main difference.
            masses = np.maximum(np.bincount(codes, self.table[:, 0] ** 2), 1e-300)
            pulls = np.column_stack([np.bincount(codes, score) for score in self.scores.T])
            main = np.linalg.eigh(pulls.T @ (pulls / masses[:, None]))[1][:, -1]
            keys = [
                np.argsort(np.argsort(pull / masses)).astype(np.uint16)[codes]
                for pull in (pulls[:, 0], pulls @ main)
            ]
        elif not codes.all():
            keys.append(codes - np.uint16(1))  # Missing values wrap round to the end.
        for key in keys:
            order = np.argsort(key, kind="stable")
            ends = np.flatnonzero(np.diff(key[order])) + 1
            ends = ends[(ends >= self.min_leaf) & (ends <= len(order) - self.min_leaf)]
            if len(ends):
                yield order, ends

    def best_split(self, bins: Bins, rows: np.ndarray, columns: np.ndarray) -> _Split | None:
        """The split that gains most beyond what noise would, if any does."""
        n_rows, n_terms = len(rows), len(self.ridge)
        noise = self.whole[-1, -1] / max(n_rows - n_terms, 1)
        options = []
        for column in columns:
            for order, ends in self.orders(bins.codes[column, rows], bins.categorical[column]):
                # Akaike's charge for each new coefficient, and more for having searched the cuts.
                luck = 2 * n_terms + 2 * np.log(len(columns) * min(len(ends), 4 * CUTS) + 1)
                luck = noise * (luck + len(ends) * bins.categorical[column])
                options.append((self.promise(order, ends) - luck, luck, column, order, ends))
                options = sorted(options, key=lambda option: -option[0])[:SHORTLIST]
        best, most = None, 0.0
        for _, luck, column, order, ends in options:
            gain, end = self.best_cut(order, ends)
            if gain - luck > most:
                best, most = _Split(gain, int(column), np.zeros(n_rows, dtype=bool)), gain - luck
                best.goes_left[order[:end]] = True
        return best


def _spread(ends: np.ndarray) -> np.ndarray:
    return np.arange(len(ends)) if len(ends) <= CUTS else np.arange(CUTS) * (len(ends) - 1) // (CUTS - 1)


def _condition(node: _Node, bins: Bins, weights: np.ndarray, levels: list[int]) -> tuple[int, float]:
    """A node's split and value as `Nodes` stores them. Its children are put in the order that this needs."""
    column, is_categorical = node.column, bins.categorical[node.column]
    masses = [weights[child.rows].sum() for child in node.children]
    if is_categorical and masses[0] > masses[1]:
        node.children.reverse()
    left, right = (bins.codes[column, child.rows] for child in node.children)
    if is_categorical:
        at, listed = len(levels), np.unique(left[left > 0]).astype(int) - 1
        levels += [len(listed), *listed]
        return 4 * column + BY_LEVEL + bool(left.all()), at
    if not left.any():
        node.children.reverse()
    if not (left.any() and right.any()):
        return 4 * column + 1, LARGEST
    ranges = bins.ranges[bins.offsets[column] :]
    below, above = ranges[left.max(), 1], ranges[right[right > 0].min(), 0]
    missing_right = not right.all() or (left.all() and masses[0] <= masses[1])
    middle = below / 2 + above / 2
    return 4 * column + bool(missing_right), middle if middle < above else below


def grow_linear(
    X: np.ndarray, bins: Bins, targets: Targets, limits: Limits, alpha: float, seed: int
) -> tuple[Nodes, Slopes, np.ndarray]:
    """The tree, its leaves' slopes, and the squared error that the splits on each column removed."""
    numeric, n_columns = np.flatnonzero(~bins.categorical), X.shape[1]
    centres, scales = centres_and_scales(X, targets.weights)
    weights = targets.weights / targets.weights[targets.weights > 0].mean()
    least_gain = max(limits.leaf_price, limits.min_gain, 1e-14) * weights.sum()
    rng, tickets = np.random.default_rng(seed), count()
    waiting: list[tuple[float, int, _Node, int, list[_Node]]] = []

    def search(node: _Node) -> _Search:
        design = np.ones((len(node.rows), 1 + len(numeric)))
        design[:, 1:] = np.nan_to_num((X[np.ix_(node.rows, numeric)] - centres[numeric]) / scales[numeric])
        residuals = targets.values[node.rows] - design @ node.coef
        return _Search(
            design, residuals, weights[node.rows], alpha, limits, limits.min_weight_share * weights.sum()
        )

    def consider(node: _Node) -> None:
        if node.depth == limits.max_depth or len(node.rows) < max(
            limits.min_split, 2 * limits.min_leaf, len(node.coef) + 6
        ):
            return
        found = search(node)
        columns = np.sort(rng.permutation(n_columns)[: limits.tries])
        if (split := found.best_split(bins, node.rows, columns)) and split.gain >= least_gain:
            sides = split.goes_left, ~split.goes_left
            children = [
                _Node(node.rows[side], node.coef + found.step(side), node.depth + 1) for side in sides
            ]
            heapq.heappush(waiting, (-split.gain, next(tickets), node, split.column, children))

    root, gains = _Node(np.flatnonzero(weights), np.zeros(1 + len(numeric)), 0), np.zeros(n_columns)
    with serial_blas():
        root.coef = search(root).step(slice(None))
        consider(root)
        for _ in range((limits.max_leaves or len(X)) - 1):
            if not waiting:
                break
            loss, _, node, column, children = heapq.heappop(waiting)
            node.column, node.children = column, children
            gains[column] -= loss
            for child in children:
                consider(child)

    listing, conditions, slopes, bounds = [root], [], [], []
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
