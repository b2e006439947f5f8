"""Cheap tests for structure that a fit has left in its residuals. Gains are rough log Bayes factors."""

import weakref

import numpy as np

from regresso.data.rows import Rows
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.penalised import PenalisedFit
from regresso.runtime.threads import parallel_map, serial_blas, spans

Margin = tuple[Variable, int]

PROBES = 6
SHAPES = 3


class Screen:
    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._cells: dict[Margin, tuple[np.ndarray, int]] = {}

    def _binned(self, margin: Margin) -> tuple[np.ndarray, int]:
        if margin not in self._cells:
            codes, count = margin[0].cells(self.rows, margin[1])
            self._cells[margin] = codes.astype(np.uint16), count
        return self._cells[margin]

    def look_at(self, fit: PenalisedFit) -> None:
        self._fit = weakref.proxy(fit)  # A fit that the search has replaced must give up its memory.
        self._weights = np.ones(self.rows.count) if fit.weights is None else fit.weights
        residuals = fit.target - fit.fitted
        self._residuals = residuals / (np.mean(self._weights * residuals**2) ** 0.5 or 1.0)

    def cell_gains(self, grids: list[list[Margin]], explained: list[float]) -> np.ndarray:
        """Do the cells of each grid differ in mean residual? `explained` of their degrees of freedom are spent."""
        from regresso.learners.auto.screen_kernel import cell_gains

        places: dict[Margin, int] = {}
        groups = np.zeros((len(grids), 3), dtype=np.intp)
        for group, grid in zip(groups, grids):
            group[: len(grid)] = [places.setdefault(margin, len(places) + 1) for margin in grid]
        codes = np.zeros((len(places) + 1, self.rows.count), dtype=np.uint16)
        for margin, place in places.items():
            codes[place] = self._binned(margin)[0]
        sizes = np.array([1, *(self._binned(margin)[1] for margin in places)])
        scores, mix = self._weights * self._residuals, 0.3
        stats = np.column_stack([scores, (1 - mix) * self._weights + mix * scores**2, self._weights])
        spent, gains = np.array(explained, dtype=float), np.zeros(len(grids))
        parallel_map(
            lambda at: cell_gains(codes, sizes, groups[at], spent[at], stats, gains[at]),
            spans(len(grids), self.rows.count),
        )
        return gains

    def discount(self, grid: list[Margin]) -> None:
        """Take a grid's shrunken cell means out of the residuals, so that the same pattern is not found twice."""
        codes, sizes = zip(*map(self._binned, grid))
        cells = np.ravel_multi_index(codes, sizes)
        sums, weights = np.bincount(cells, self._weights * self._residuals), np.bincount(cells, self._weights)
        filled = weights > 0
        variance = max((sums[filled] ** 2 / weights[filled] - 0.7).sum() / weights.sum(), 1e-9)
        self._residuals = self._residuals - (sums / (weights + 1 / variance))[cells]

    def _shapes(self, variable: Variable, effect: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Orthonormal summaries of a variable: its fitted effect, then its two slowest waves."""
        codes, count = self._binned((variable, 32))
        place = (codes[chosen] + 0.5) / (count - 1)
        if variable.kind == "levels":
            waves = [
                codes[chosen] == code
                for code in np.argsort(-np.bincount(codes, minlength=2), kind="stable")[:2]
            ]
        elif variable.kind == "cycle":
            waves = [np.cos(2 * np.pi * place), np.sin(2 * np.pi * place)]
        else:
            waves = [np.cos(np.pi * place), np.cos(2 * np.pi * place)]
        shapes, weights = (
            np.array([np.ones(len(chosen)), effect / (np.abs(effect).max() or 1.0), *waves]),
            self._weights[chosen],
        )
        for at, shape in enumerate(shapes):
            shape -= (shapes[:at] @ (weights * shape)) @ shapes[:at] / weights.sum()
            length = np.average(shape**2, weights=weights) ** 0.5
            shape *= 1 / length if length > 0.02 else 0.0
        return shapes[1:]

    def product_gains(
        self, variables: list[Variable], effects: list[np.ndarray], chosen: np.ndarray
    ) -> np.ndarray:
        """For all pairs at once: do products of the two variables' shapes predict the residuals?

        Where columns are correlated, the model can mimic most of a product. Noise sent through the model
        shows how much is left to be seen.
        """
        fit, p = self._fit, len(variables)
        shapes = np.vstack(
            [self._shapes(v, effect, chosen) for v, effect in zip(variables, effects)], dtype=np.float32
        )

        def products(residuals: np.ndarray) -> np.ndarray:
            return np.square((shapes * (self._weights * residuals)[chosen].astype(np.float32)) @ shapes.T)

        def by_pair(squares: np.ndarray) -> np.ndarray:
            return (
                squares.reshape(p, SHAPES, p, SHAPES)
                .transpose(1, 3, 0, 2)
                .reshape(-1, p, p)
                .astype(np.float64)
            )

        # Signs that depend on the residuals' order alone keep the result the same for shuffled rows.
        ranks = np.argsort(np.argsort(self._residuals))
        signs = np.random.default_rng(self.rows.seed).choice([-1.0, 1.0], (PROBES, self.rows.count))[:, ranks]
        with serial_blas():
            found = by_pair(products(self._residuals))
            null = by_pair(
                np.mean([products(fit.unexplained(self._residuals * sign)) for sign in signs], axis=0)
            )
        null = (null + null.mean(axis=0) * (null > 0)) / 2 + 1e-9 * len(chosen)
        gains = np.zeros((p, p))
        for variance in 4.0 ** np.arange(-1, 7) / len(chosen):
            signal = variance * null
            gains = np.maximum(
                gains, (found / null * signal / (1 + signal) - np.log1p(signal)).sum(axis=0) / 2
            )
        return gains * (self.rows.count / len(chosen))
