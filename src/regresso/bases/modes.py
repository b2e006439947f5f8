"""Priors for terms: a basis recast as modes with independent variances, from smooth to rough.

A curve is a sum of a straight line, an integrated random walk, a random walk and, for a column of few
values, independent noise. Cosines make all of these diagonal at once, and so do their products.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np


@dataclass(frozen=True)
class Modes:
    """`matrix` maps modes to the basis's coefficients. Each component gives every mode a variance.

    `frequency` is each mode's squared frequency, relative to that of the slowest wave.
    """

    matrix: np.ndarray
    components: dict[str, np.ndarray]
    frequency: np.ndarray

    @classmethod
    def independent(cls, matrix: np.ndarray) -> "Modes":
        """The columns of `matrix` as modes that share one variance."""
        ones = np.ones(matrix.shape[1])
        return cls(matrix, {"line" if len(ones) == 1 else "free": ones}, ones)

    def centred(self, means: np.ndarray | None) -> "Modes":
        """Each mode less its average. The basis's columns have these `means`, and must sum to 1 in every row."""
        if means is None:
            return self
        return Modes(self.matrix - means @ self.matrix, self.components, self.frequency)


def product_components(margins: list[Modes]) -> dict[str, np.ndarray]:
    """Variances for the products of the margins' modes."""
    if len(margins) == 1:
        return margins[0].components

    def combined(parts: list[np.ndarray], operation: np.ufunc = np.multiply) -> np.ndarray:
        return reduce(operation.outer, parts).ravel()

    def first(margin: Modes, *names: str) -> np.ndarray:
        """The first of these components that the margin has."""
        chosen = next(
            margin.components[name] for name in (*names, "free", "line") if name in margin.components
        )
        return chosen + margin.components.get("missing", 0.0)

    components = {
        "pair line": combined([first(margin, "line", "smooth") for margin in margins]),
        "pair smooth": combined([first(margin, "smooth") for margin in margins]),
        "pair rough": combined([first(margin, "rough") for margin in margins]),
    }
    if sum("rough" in margin.components for margin in margins) > 1:
        # This component is isotropic: equally rough in every direction, as terrain on a map is.
        curved = combined([first(margin, "rough") > 0 for margin in margins])
        components["pair map"] = curved * combined([margin.frequency for margin in margins], np.add) ** -1.5
    # Components that coincide could not be told apart by REML, so only one of them is kept.
    distinct = {variances.tobytes(): name for name, variances in components.items()}
    return {name: components[name] for name in distinct.values()}
