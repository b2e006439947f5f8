"""A design with its targets and weights, and the blocked, threaded passes over them."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from regresso.errors import DataError
from regresso.linalg.designs.design import DenseDesign, Design, RowIndex, as_design, pilot_shift
from regresso.linalg.designs.device import DeviceDesign
from regresso.linalg.moments import Moments, total
from regresso.runtime.devices import HOST, Array, to_host
from regresso.runtime.threads import parallel_map, pieces

Result = TypeVar("Result")

PILOT_ROWS = 64
# A pass is repeated about the true means if centring its products would cancel more than this factor.
MOST_CANCELLATION = 64.0


def check_weights(weights: Any, n_rows: int, name: str = "sample_weight") -> np.ndarray | None:
    """Float64 weights that are finite, not negative and not all zero."""
    if weights is None:
        return None
    values = np.asarray(to_host(weights), dtype=np.float64)
    if values.ndim == 0:
        values = np.full(n_rows, values)
    if values.shape != (n_rows,):
        raise DataError(f"{name} has shape {values.shape}, but one weight per row, ({n_rows},), is needed.")
    least, most = values.min(), values.max()
    if not np.isfinite(least + most):
        DenseDesign(values[:, None]).require_finite(name)
    if least < 0:
        row = int(np.argmax(values < 0))
        raise DataError(
            f"{name} has a negative weight ({values[row]:g} at row {row}); weights must be 0 or more."
        )
    if most == 0:
        raise DataError(f"Every weight in {name} is zero; at least one must be positive.")
    return values


class Data(ABC):
    """What a solver needs if it makes only passes. `count` rows have a positive weight, and `weight` is its sum.

    The work of a pass may be sent to another machine: it must use the part that it is given, never the whole.
    """

    n_rows: int
    n_features: int
    n_targets: int
    count: int

    @abstractmethod
    def reduce(
        self, work: Callable[["Dataset"], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        """Merge the results of `work` on every part."""

    @abstractmethod
    def map(self, change: Callable[["Dataset"], "Dataset"], n_features: int | None = None) -> "Data":
        """The same rows with another design, target or weights. Give `n_features` if the columns change.

        Rows in one place are changed once, and rows in parts anew in every pass.
        """

    @abstractmethod
    def moments(self) -> Moments: ...

    @abstractmethod
    def fold_moments(self, labels: np.ndarray, n_folds: int) -> list[Moments]:
        """The moments of each fold in one pass; `labels` gives each row's fold."""

    @abstractmethod
    def restricted(self, rows: np.ndarray) -> "Data":
        """The same storage with only `rows` counting; a row that is listed twice counts twice."""

    @abstractmethod
    def with_targets(self, chosen: np.ndarray) -> "Data":
        """The same rows with only the targets that a mask marks."""

    @cached_property
    def weight(self) -> float:
        return self.reduce(lambda part: float(part.count if part.weights is None else part.weights.sum()))

    @cached_property
    def pilot(self) -> np.ndarray:
        """A shift near the mean of each column of `[X, y]`."""
        return self.reduce(lambda part: part.pilot, lambda first, _: first)

    def require_finite(self) -> None:
        self.reduce(lambda part: part.require_finite())

    def sum_blocks(
        self, work: Callable[["Dataset", RowIndex], np.ndarray], size: int | None = None
    ) -> np.ndarray:
        """The sum of `work` over all blocks of all parts."""

        def of_part(part: "Dataset") -> np.ndarray:
            return np.asarray(
                sum(part.map_blocks(lambda blocks: to_host(sum(work(part, rows) for rows in blocks)), size))
            )

        return self.reduce(of_part)


class Dataset(Data):
    """Rows in one place. Those of weight zero are never read, so they act as if deleted whatever they hold.

    `start` is the position of its first row, if it is a part of something longer. If the design is on a
    device, `y` may be there too; the weights choose the rows, so they are always a NumPy array.
    A likelihood family adds each row's `offset` to its fitted value. Moments and least squares ignore it.
    """

    def __init__(
        self,
        X: Any,
        y: Array,
        weights: np.ndarray | None = None,
        start: int = 0,
        *,
        offset: np.ndarray | None = None,
    ) -> None:
        self.design, self.start = as_design(X), start
        self._y = y[:, None] if y.ndim == 1 else y
        self.weights = weights
        self.offset = offset
        self.n_rows, self.n_features = self.design.shape
        self.n_targets = self._y.shape[1]
        self.count = self.n_rows if weights is None else int(np.count_nonzero(weights))

    @cached_property
    def targets(self) -> np.ndarray:
        return to_host(self._y)

    @cached_property
    def target_design(self) -> Design:
        """The targets, on the same device as the features."""
        if (device := self.design.device) is HOST:
            return DenseDesign(self.targets)
        return DeviceDesign(device.put(self._y) if isinstance(self._y, np.ndarray) else self._y, device)

    def local_targets(self, rows: RowIndex, shift: np.ndarray | None = None) -> Array:
        """`y[rows]` in float64, less the targets' part of `shift`."""
        targets = self.target_design.local_block(rows)
        return targets if shift is None else targets - self.design.device.put(shift[self.n_features :])

    @cached_property
    def _local_weights(self) -> Array:
        return self.design.device.put(self.weights)

    def local_weights(self, rows: RowIndex) -> Array:
        return None if self.weights is None else self.design.device.take(self._local_weights, rows)

    def local_roots(self, rows: RowIndex) -> Array:
        return None if self.weights is None else self.design.device.xp.sqrt(self.local_weights(rows))

    def restricted(self, rows: np.ndarray) -> "Dataset":
        times = np.bincount(rows, minlength=self.n_rows).astype(np.float64)
        weights = times if self.weights is None else times * self.weights
        return self.with_weights(check_weights(weights, self.n_rows, "a training fold"))

    def with_weights(self, weights: np.ndarray | None) -> "Dataset":
        return Dataset(self.design, self._y, weights, self.start, offset=self.offset)

    def with_design(self, X: Any) -> "Dataset":
        return Dataset(X, self._y, self.weights, self.start, offset=self.offset)

    def with_targets(self, chosen: np.ndarray) -> "Dataset":
        if chosen.all():
            return self
        return Dataset(
            self.design,
            self.targets[:, chosen],
            self.weights,
            self.start,
            offset=self.offset,
        )

    def used_rows(self) -> RowIndex:
        return slice(0, self.n_rows) if self.weights is None else np.flatnonzero(self.weights)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, times its weight."""
        return values if self.weights is None else values * self.weights

    def root_weights(self, rows: RowIndex) -> np.ndarray | None:
        return None if self.weights is None else np.sqrt(self.weights[rows])

    def require_finite(self) -> None:
        self.design.require_finite("X", self.start)
        self.target_design.require_finite("y", self.start)
        if self.offset is not None:
            DenseDesign(self.offset[:, None]).require_finite("offset", self.start)

    def _blocks(self, span: slice, size: int, chosen: np.ndarray | None = None) -> Iterator[RowIndex]:
        """The rows of `span` that count, and are `chosen`, in blocks; slices where they are adjacent."""
        if self.weights is not None and self.count < self.n_rows:
            positive = self.weights[span] > 0
            chosen = positive if chosen is None else chosen & positive
        if chosen is None:
            yield from pieces(span, size)
            return
        stride = size * max(1, len(chosen) // max(int(np.count_nonzero(chosen)), 1))
        for piece in pieces(slice(0, len(chosen)), stride):
            found = np.flatnonzero(chosen[piece]) + (span.start + piece.start)
            for rows in (found[part] for part in pieces(slice(0, len(found)), size)):
                yield slice(int(rows[0]), int(rows[-1]) + 1) if rows[-1] - rows[0] < len(rows) else rows

    def _block_rows(self) -> int:
        size = min(self.design.block_rows, max(1024, 2**20 // (self.n_targets + 1)))
        return max(64, size - size % 64)

    def _spans(self, order: int = 0) -> list[slice]:
        return self.design.spans(self.n_rows, self.design.cells_per_row + self.n_targets, order)

    def map_blocks(
        self, work: Callable[[Iterator[RowIndex]], Result], size: int | None = None, order: int = 0
    ) -> list[Result]:
        """Give each thread's `work` its share of the blocks, and return one result per thread.

        `size` suits a processor's cache, so a device takes more. `order` is that of the matrices that `work` holds.
        """
        rows = max(size or 0, self._block_rows()) if size is None or self.design.device is not HOST else size
        return parallel_map(lambda span: work(self._blocks(span, rows)), self._spans(order))

    def reduce(
        self, work: Callable[["Dataset"], Result], merge: Callable[[Result, Result], Result] = operator.add
    ) -> Result:
        return work(self)

    def map(self, change: Callable[["Dataset"], "Dataset"], n_features: int | None = None) -> "Dataset":
        return change(self)

    @cached_property
    def pilot(self) -> np.ndarray:
        stride = (self.n_rows // PILOT_ROWS) | 1
        rows: RowIndex = slice(0, self.n_rows, stride)
        if self.weights is not None and self.count < self.n_rows:
            firsts = [
                at + int(self.weights[at : at + stride].argmax()) for at in range(0, self.n_rows, stride)
            ]
            rows = np.array(firsts)[self.weights[firsts] > 0]
        with np.errstate(invalid="ignore", over="ignore"):
            if (
                type(self.design) is DenseDesign and self.n_features < PILOT_ROWS
            ):  # One sort is quicker than two.
                return pilot_shift(
                    np.concatenate([self.design.array[rows], self.targets[rows]], axis=1, dtype=float)
                )
            return np.concatenate([self.design.pilot(rows), self.target_design.pilot(rows)])

    def moments(self) -> Moments:
        return self.fold_moments(None, 1)[0]

    def fold_moments(self, labels: np.ndarray | None, n_folds: int) -> list[Moments]:
        folds = self._moments_about(self.pilot, labels, n_folds)
        with np.errstate(invalid="ignore", over="ignore"):
            whole = total(folds)
            squares = whole.cross.diagonal()
            drifted = whole.weight * whole.offset**2 > MOST_CANCELLATION * squares
            drifted[: self.n_features] &= self.design.shiftable
        if not math.isfinite(squares.max()):
            self.require_finite()
        elif drifted.any():
            return self._moments_about(np.where(drifted, whole.mean, whole.shift), labels, n_folds)
        return folds

    def _moment_rows(self, views: bool) -> int:
        """Long blocks spare Python calls and passes over a large product. `views` cost no memory; copies stay small."""
        size = self._block_rows()
        if views:
            return size * (8 if self.n_features > 256 else min(8, 1 + self.n_rows // (32 * size)))
        return size * (min(4, 1 + self.n_rows // (96 * size)) if isinstance(self.design, DenseDesign) else 1)

    def _moments_about(self, shift: np.ndarray, labels: np.ndarray | None, n_folds: int) -> list[Moments]:
        size = self._moment_rows(
            self.design.is_native and labels is None and self.weights is None and self.x_shift(shift) is None
        )

        def of_span(span: slice) -> list[Moments]:
            choices = [None] if labels is None else (labels[span] == fold for fold in range(n_folds))
            return [self._reduce(self._blocks(span, size, chosen), shift) for chosen in choices]

        by_span = parallel_map(of_span, self._spans(len(shift)))
        if len(by_span) == 1:
            return by_span[0]
        with np.errstate(invalid="ignore", over="ignore"):
            return [total(list(parts)) for parts in zip(*by_span)]

    def x_shift(self, shift: np.ndarray) -> np.ndarray | None:
        """The features' part of `shift`, or None if it is all zero and blocks need no copy."""
        return shift[: self.n_features] if np.count_nonzero(shift[: self.n_features]) else None

    def side(self, rows: RowIndex, shift: np.ndarray, scale: Array, last: Array = None) -> Array:
        """The rows `[y - shift, 1].T`, each column times its `scale`, on the design's device.

        The `last` block's side may be overwritten: for a narrow design, fresh memory costs a fifth of the pass.
        """
        device, targets = self.design.device, self.target_design.local_block(rows)
        if isinstance(last, np.ndarray) and scale is None and last.shape[1] == len(targets):
            np.subtract(targets.T, shift[self.n_features :, None], out=last[:-1])
            return last
        centred = targets.T - device.put(shift[self.n_features :, None])
        side = device.stack([centred, device.ones(1, targets.shape[0])])
        if scale is not None:
            side *= scale
        return side

    def _reduce(self, blocks: Iterator[RowIndex], shift: np.ndarray) -> Moments:
        p, x_shift, width = self.n_features, self.x_shift(shift), len(shift)
        sums: list[Array] = []
        count, side = 0, None
        with np.errstate(invalid="ignore", over="ignore"):
            for rows in blocks:
                scale = self.local_roots(rows)
                side = self.side(rows, shift, scale, side)
                found = [
                    *self.design.cross_products(rows, x_shift, scale, side),
                    self.design.device.product(side, side.T),
                ]
                for position in range(len(sums)):
                    found[position] += sums[position]
                sums, count = found, count + side.shape[1]
            if not count:
                return Moments(0, 0.0, shift, np.zeros(width), np.zeros((width, width)), p)
            square, mixed, corner = map(to_host, sums)
            border = np.concatenate([mixed, corner], axis=1)
            weight = float(border[-1, -1])
            offset = border[-1, :-1] / weight
            spread = offset * weight**0.5
            cross = spread[:, None] * -spread
            cross[:p, :p] += square
            cross[p:] += border[:-1, :-1]
            cross[:p, p:] = cross[p:, :p].T
            return Moments(count, weight, shift, offset, cross, p)
