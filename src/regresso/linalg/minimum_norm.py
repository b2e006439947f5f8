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
        self._n_features = n_features
        self._basis = basis
        self._norms = norms[basis]
        self._groups: list[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]] = []
        for positions, others in _connected_blocks(combinations != 0):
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


def _connected_blocks(links: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each connected block of a boolean matrix."""
    linked = links.any(axis=1)
    if not linked.any():
        return []
    # A column that reaches every linked row makes one block, as with one text column's levels or a wide X.
    # Building the graph would then slow the benchmark `table-ridge-100`, and outlast the QR of a wide X.
    if links[linked].all(axis=0).any():
        return [(np.flatnonzero(linked), np.flatnonzero(links.any(axis=0)))]
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    # The graph has a node for each row and then for each column, and only the rows' nodes list their edges.
    n_rows = len(links)
    size = sum(links.shape)
    rows, columns = links.nonzero()
    starts = rows.searchsorted(np.arange(size + 1))
    graph = csr_array((np.ones(len(rows)), n_rows + columns, starts), shape=(size, size))
    _, labels = connected_components(graph, directed=False)
    return [
        (np.flatnonzero(labels[:n_rows] == label), np.flatnonzero(labels[n_rows:] == label))
        for label in np.unique(labels[:n_rows][linked])
    ]
