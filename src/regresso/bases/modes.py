"""Priors for terms: a basis recast as modes with independent variances, from smooth to rough.

A curve is a sum of a straight line, an integrated random walk, a random walk and, for a column of few
values, independent noise. Cosines make all of these diagonal at once, and so do their products.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from regresso.bases import Basis, Levels, Spline


@dataclass(frozen=True)
class Modes:
    """`matrix` maps modes to the basis's coefficients. Each component gives every mode a variance."""

    matrix: np.ndarray
    components: dict[str, np.ndarray]
    frequency: np.ndarray


def modes_of(basis: Basis, means: np.ndarray | None, alone: bool) -> Modes:
    """With `means`, those of the basis's columns, every mode averages zero: a pair holds no main effect."""
    if isinstance(basis, Spline):
        modes = _spline_modes(basis, alone)
    else:
        single = basis.size <= (2 if isinstance(basis, Levels) else 1)
        matrix = np.eye(basis.size)[:, -1:] if single and means is not None else np.eye(basis.size)
        ones = np.ones(matrix.shape[1])
        modes = Modes(matrix, {"line" if len(ones) == 1 else "free": ones}, ones)
    if means is None or not isinstance(basis, Spline | Levels):
        return modes
    return Modes(modes.matrix - means @ modes.matrix, modes.components, modes.frequency)


def _spline_modes(spline: Spline, alone: bool) -> Modes:
    size = spline.functions
    place = (np.arange(size) + 0.5) / size
    columns: list[tuple[np.ndarray, float, dict[str, float]]] = []
    if not spline.cyclic:
        centres = spline.centres
        columns.append(((centres - centres[0]) / (centres[-1] - centres[0]), 1.0, {"line": 1.0}))
    if not spline.cyclic and size > 3 and alone:
        # Cosines are flat at both ends; these two free the slopes there.
        columns += [
            (np.pi**2 / 2**1.5 * (place - 0.5) ** 2, 1.0, {"smooth": 1.0}),
            (place - 0.5, 1.0, {"smooth": 4.0}),
        ]
    for j in range(1, size if size > 2 else 1):
        turns = (j + 1) // 2 if spline.cyclic else j / 2
        is_sine = spline.cyclic and (j % 2 == 0 or j == size - 1)
        frequency = (np.sin(np.pi * turns / size) / np.sin(np.pi * (1 if spline.cyclic else 0.5) / size)) ** 2
        variances = {"smooth": frequency**-2, "rough": 1 / frequency} | (
            {"free": 1.0} if spline.degree == 1 else {}
        )
        columns.append(((np.sin if is_sine else np.cos)(2 * np.pi * turns * place), frequency, variances))
    matrix = np.zeros((spline.size, len(columns) + spline.missing))
    matrix[:size, : len(columns)] = np.array([column for column, _, _ in columns]).T
    if spline.missing:
        matrix[-1, -1] = 1.0
        columns.append((place, 1.0, {"missing": 1.0}))
    names = dict.fromkeys(name for _, _, variances in columns for name in variances)
    components = {name: np.array([variances.get(name, 0.0) for _, _, variances in columns]) for name in names}
    return Modes(matrix, components, np.array([frequency for _, frequency, _ in columns]))


def product_components(margins: list[Modes]) -> dict[str, np.ndarray]:
    """Variances for the products of the margins' modes."""
    if len(margins) == 1:
        return margins[0].components

    def combined(parts: list[np.ndarray], operation: np.ufunc = np.multiply) -> np.ndarray:
        return reduce(operation.outer, parts).ravel()

    def first(margin: Modes, *names: str) -> np.ndarray:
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
        # Equally rough in every direction, as a map is.
        curved = combined([first(margin, "rough") > 0 for margin in margins])
        components["pair map"] = curved * combined([margin.frequency for margin in margins], np.add) ** -1.5
    distinct = {variances.tobytes(): name for name, variances in components.items()}
    return {name: components[name] for name in distinct.values()}
