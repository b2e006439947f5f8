"""Sharing coefficients among collinear columns so that their norm, in the user's units, is least."""

import numpy as np
from scipy import linalg


class MinimumNorm:
    """Maps `b`, fitted on the basis columns alone, to the shortest `coef` with `[I, combinations] @ coef = b`.

    Each group of columns that depend on each other is solved apart, so rounding cannot cross groups.
    """

    def __init__(
        self,
        n_features: int,
        basis: np.ndarray,
        dependent: np.ndarray,
        combinations: np.ndarray,
        norms: np.ndarray,
    ) -> None:
        self._n_features, self._basis, self._norms = n_features, basis, norms[basis]
        self._groups: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []
        for positions, others in _linked(combinations != 0):
            columns = np.concatenate([basis[positions], dependent[others]])
            relations = np.vstack([np.eye(len(positions)), combinations[np.ix_(positions, others)].T])
            # Longest rows first, with pivoting, makes QR accurate row by row (Cox and Higham 1998).
            order = np.argsort(-norms[columns], kind="stable")
            Q, R, pivots = linalg.qr(
                relations[order] * self._norms[positions], mode="economic", pivoting=True
            )
            self._groups.append((positions[pivots], columns[order], Q, R))

    @property
    def groups(self) -> list[np.ndarray]:
        """The sets of columns that depend on each other."""
        return sorted((np.sort(columns) for _, columns, _, _ in self._groups), key=lambda group: group[0])

    def whiten(self, b: np.ndarray) -> np.ndarray:
        """Coordinates `z` for the columns of `b` such that `norm(z)` is the norm of the shortest `coef`."""
        z = b.copy()
        for positions, _, _, R in self._groups:
            z[positions] = linalg.solve_triangular(R, b[positions] * self._norms[positions, None], trans="T")
        return z

    def unwhiten(self, z: np.ndarray) -> np.ndarray:
        b = z.copy()
        for positions, _, _, R in self._groups:
            b[positions] = R.T @ z[positions] / self._norms[positions, None]
        return b

    def expand(self, z: np.ndarray) -> np.ndarray:
        """`coef` over all columns, from whitened coordinates."""
        coef = np.zeros((self._n_features, z.shape[1]))
        coef[self._basis] = z
        for positions, columns, Q, _ in self._groups:
            coef[columns] = Q @ z[positions]
        return coef


def _linked(links: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each connected block of a boolean matrix."""
    blocks = []
    waiting = links.any(axis=1)
    while waiting.any():
        rows = frontier = np.arange(len(links)) == waiting.argmax()
        columns = np.zeros(links.shape[1], dtype=bool)
        while frontier.any():
            reached = links[frontier].any(axis=0) & ~columns
            frontier = links[:, reached].any(axis=1) & ~rows
            rows, columns = rows | frontier, columns | reached
        blocks.append((rows.nonzero()[0], columns.nonzero()[0]))
        waiting &= ~rows
    return blocks
