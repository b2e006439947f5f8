"""Cheap tests for structure that a fit has left in its residuals. Gains are rough log Bayes factors."""

import weakref

import numpy as np

from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.smooth import SmoothFit
from regresso.runtime.threads import parallel_map, serial_blas, spans

Margin = tuple[Variable, int]

# So many sets of random signs show what products noise alone would give.
PROBES = 6
# Each variable is summed up in this many shapes, which are computed on this many bins.
SHAPES, SHAPE_BINS = 3, 32
# A shape with less than this left, once the earlier ones are taken out of it, would be mostly rounding.
LEAST_SHAPE = 0.02
# A row's variance is taken as this share of its own squared residual and the rest average, which keeps one wild
# row from making its cell look significant.
OWN_VARIANCE_SHARE = 0.3
# What noise adds to a filled cell's squared mean, in units of its variance, given that the fit has taken some.
CELL_NOISE = 0.7
# The prior variances at which a product's Bayes factor is tried, times the number of rows.
PRODUCT_VARIANCES = 4.0 ** np.arange(-1, 7)


class Screen:
    """Looks at one fit after another on the same rows, and bins each variable only once."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self._cells: dict[Margin, tuple[np.ndarray, int]] = {}

    def _binned(self, margin: Margin) -> tuple[np.ndarray, int]:
        if margin not in self._cells:
            codes, count = margin[0].cells(self.training, margin[1])
            self._cells[margin] = codes.astype(np.uint16), count
        return self._cells[margin]

    def look_at(self, fit: SmoothFit) -> None:
        self._fit = weakref.proxy(fit)  # A fit that the search has replaced must give up its memory.
        self._weights = fit.working_sample.weighted(np.ones(self.training.sample.count))
        residuals = fit.working_residuals
        self._residuals = residuals / (
            (fit.problem.design_effect * np.mean(self._weights * residuals**2)) ** 0.5 or 1.0
        )

    def effect(self, term: ModelTerm, rows: Rows) -> np.ndarray:
        """The values of one of the fit's terms."""
        return term.term.values(rows.inputs).combine(self._fit.coef_of(term))

    def cell_gains(self, grids: list[list[Margin]], explained: list[float]) -> np.ndarray:
        """Do the cells of each grid differ in mean residual? `explained` of their degrees of freedom are spent."""
        from regresso.learners.auto.screen_kernel import cell_gains

        places: dict[Margin, int] = {}
        groups = np.zeros((len(grids), 3), dtype=np.intp)
        for group, grid in zip(groups, grids):
            group[: len(grid)] = [places.setdefault(margin, len(places) + 1) for margin in grid]
        codes = np.zeros((len(places) + 1, self.training.sample.count), dtype=np.uint16)
        for margin, place in places.items():
            codes[place] = self._binned(margin)[0]
        sizes = np.array([1, *(self._binned(margin)[1] for margin in places)])
        scores, mix = self._weights * self._residuals, OWN_VARIANCE_SHARE
        stats = np.column_stack([scores, (1 - mix) * self._weights + mix * scores**2, self._weights])
        spent, gains = np.array(explained, dtype=float), np.zeros(len(grids))
        parallel_map(
            lambda at: cell_gains(codes, sizes, groups[at], spent[at], stats, gains[at]),
            spans(len(grids), self.training.sample.count),
        )
        return gains

    def discount(self, grid: list[Margin]) -> None:
        """Take a grid's shrunken cell means out of the residuals, so that the same pattern is not found twice."""
        codes, sizes = zip(*map(self._binned, grid))
        cells = np.ravel_multi_index(codes, sizes)
        sums, weights = np.bincount(cells, self._weights * self._residuals), np.bincount(cells, self._weights)
        filled = weights > 0
        variance = max((sums[filled] ** 2 / weights[filled] - CELL_NOISE).sum() / weights.sum(), 1e-9)
        self._residuals = self._residuals - (sums / (weights + 1 / variance))[cells]

    def _shapes(self, variable: Variable, effect: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Orthonormal summaries of a variable: its fitted effect, then its two slowest waves."""
        codes, count = self._binned((variable, SHAPE_BINS))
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
            length = (weights @ shape**2 / weights.sum()) ** 0.5
            shape *= 1 / length if length > LEAST_SHAPE else 0.0
        return shapes[1:]

    def product_gains(
        self, variables: list[Variable], effects: list[np.ndarray], chosen: np.ndarray
    ) -> np.ndarray:
        """For all pairs at once: do products of the two variables' shapes predict the residuals?

        Where columns are correlated, the model can mimic most of a product. Noise sent through the model
        shows how much is left to be seen.
        """
        fit, p = self._fit, len(variables)

        def products(residuals: np.ndarray) -> np.ndarray:
            return np.square((shapes * (self._weights * residuals)[chosen].astype(np.float32)) @ shapes.T)

        def by_pair(squares: np.ndarray) -> np.ndarray:
            return (
                squares.reshape(p, SHAPES, p, SHAPES)
                .transpose(1, 3, 0, 2)
                .reshape(-1, p, p)
                .astype(np.float64)
            )

        # Signs that depend on the residuals' order alone keep the result the same for shuffled rows and any seed.
        ranks = np.argsort(np.argsort(self._residuals))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (PROBES, self.training.sample.count))[:, ranks]
        with serial_blas():
            shapes = np.vstack(
                [self._shapes(v, effect, chosen) for v, effect in zip(variables, effects)], dtype=np.float32
            )
            found = by_pair(products(self._residuals))
            null = by_pair(
                np.mean([products(fit.unexplained(self._residuals * sign)) for sign in signs], axis=0)
            )
        null = (null + null.mean(axis=0) * (null > 0)) / 2 + 1e-9 * len(chosen)
        gains = np.zeros((p, p))
        for variance in PRODUCT_VARIANCES / len(chosen):
            signal = variance * null
            gains = np.maximum(
                gains, (found / null * signal / (1 + signal) - np.log1p(signal)).sum(axis=0) / 2
            )
        return gains * (self.training.sample.count / len(chosen))
