"""Rows that lie alone at the end of a curve and go against it, as an unfinished mansion does against price.

Such rows have the end of the curve to themselves, so the fit follows them and their residuals show nothing. They
are judged by where the rows further in were heading instead, and get little weight if that is far from them.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial

import numpy as np

from regresso.bases.tails import Gap
from regresso.data.rows import Response, Rows
from regresso.learners.auto.variables import Variable, strengths
from regresso.learners.terms.model_term import ModelTerm
from regresso.learners.terms.smooth import SmoothFit
from regresso.runtime.threads import map_pieces

# Up to so many rows at each end are few enough to doubt, given this many rows for each of them.
FEW, ROWS_FOR_EACH = 5, 12
# A row is remote if it lies this share of the other rows' range beyond them.
REMOTE = 0.1
# A curve's heading is taken from the outer part of its range, on at least so many rows of a sample of this size.
OUTER_SHARE, LEAST_OUTER_ROWS, SAMPLE_ROWS = 0.4, 30, 25_000
# A slope or a bend counts as real from so many standard errors, and a row as odd from the second figure.
REAL, ODD = 3, 4
# A parabola has reached its top if that is within this share of the range beyond the edge. It may then go on with
# so many times its bend.
TOP_SHARE, BEND_MARGIN = 0.1, 1.5
# Turns are looked for among the means of so many equal stretches.
STRETCHES = 6
# Beyond the other rows, the curve may be off by this share of its distance from the odd ones.
DOUBT = 0.5
# Of very many variables, the ends of so many of the strongest are judged, and as many more that reach furthest.
MOST_JUDGED = 20
# So many rows stay in the cache while each of their columns is read.
PIECE_ROWS = 32_768


@dataclass(frozen=True)
class OddRow:
    """It is known by its `target` and its `value` of a variable, which find it in any part of the table.

    The other rows end at `edge`, and head for somewhere at this `distance` from it, on the scale where terms add.
    """

    variable: Variable
    value: float
    target: float
    edge: float
    distance: float
    trust: float


@dataclass(frozen=True)
class OddRows:
    rows: tuple[OddRow, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[tuple[float, float]]:
        return {(row.value, row.target) for row in self.rows}

    def weights(self, rows: Rows, weights: np.ndarray | None) -> np.ndarray | None:
        if not self:
            return weights
        weights = np.ones(rows.count) if weights is None else weights.copy()
        near = np.isin(rows.target, [row.target for row in self.rows]).nonzero()[0]
        kept = np.ones(len(near))
        for row in self.rows:
            values = row.variable.expression.evaluate(rows.inputs, near)
            kept[(values == row.value) & (rows.target[near] == row.target)] = row.trust
        weights[near] *= kept
        return weights

    def gaps(self, variable: Variable) -> tuple[Gap, ...]:
        """Out there, the curve rests on no row that was trusted, and the others could yet be right."""
        gaps = []
        for edge in {row.edge for row in self.rows if row.variable == variable}:
            own = [row for row in self.rows if (row.variable, row.edge) == (variable, edge)]
            last = max((row.value for row in own), key=lambda value: abs(value - edge))
            variance = (DOUBT * max(row.distance for row in own)) ** 2
            gaps.append(Gap(min(edge, 2 * last - edge), max(edge, 2 * last - edge), variance))
        return tuple(gaps)

    def doubting(self, response: Response) -> Response:
        def doubted(rows: Rows) -> tuple[np.ndarray, np.ndarray | None]:
            target, weights = response(rows)
            return target, self.weights(rows, weights)

        return doubted


@dataclass(frozen=True)
class _End:
    """One end of a variable. `sign` turns its values so that they grow towards that end."""

    variable: Variable
    sign: int

    def place(self, rows: Rows, chosen: slice = slice(None)) -> np.ndarray:
        return self.sign * self.variable.expression.evaluate(rows.inputs, chosen)


def _outermost(x: np.ndarray, fence: float) -> np.ndarray:
    """The positions of the greatest few values past the `fence`, and of one more."""
    past = (x > fence).nonzero()[0]
    return past[np.argsort(-x[past], kind="stable")[: FEW + 1]]


def _rows_at(fences: dict[_End, float], rows: Rows) -> Rows:
    def past(piece: slice) -> np.ndarray:
        is_past = [end.place(rows, piece) > fence for end, fence in fences.items()]
        return piece.start + np.any(is_past, axis=0).nonzero()[0]

    found = map_pieces(past, rows.count, PIECE_ROWS, len(fences))
    outer = rows.take(np.concatenate([np.empty(0, dtype=np.intp), *found]))
    chosen = [_outermost(end.place(outer), fence) for end, fence in fences.items()]
    return outer.take(np.unique(np.concatenate(chosen)))


def _polynomials(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, far: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Orthonormal ones up to a cubic, at zero and at `far`; the scores of `y`, which are real, and the noise."""
    root, unit = np.sqrt(weights), np.ptp(x)
    Q, R = np.linalg.qr(np.vander(x / unit, 4, increasing=True) * root[:, None])
    scores, ahead = Q.T @ (root * y), np.vander(np.append(0.0, far / unit), 4, increasing=True)
    noise = np.square(root * y - Q @ scores).sum() / (len(x) - 4)
    return ahead[:, :3] @ np.linalg.pinv(R[:3, :3]), scores[:3], np.square(scores) > REAL**2 * noise, noise


def _heading(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, is_outer: np.ndarray, far: np.ndarray
) -> np.ndarray:
    """The least and greatest value that `y` might have at each of `far`, the variance of those, and the noise's.

    `x` ends at zero. The curve may level off there, keep its slope or a real bend, or follow a real slope ever
    more steeply. It may go on as a parabola if it is one, and turn again if it has turned before.
    """
    reach, scores, is_real, noise = _polynomials(x[is_outer], y[is_outer], weights[is_outer], far)
    line = reach[:, :2] @ scores[:2]
    bent = line[1:] + 2 * is_real[2] * scores[2] * reach[1:, 2]
    steeper = np.where(is_real[1], np.copysign(np.inf, line[1:] - line[0]), line[1:])
    courses = [line[0], line[1:], bent, steeper]
    # A real slope is known to be no less than level, however unsure its size.
    variance = noise * np.square(reach[[0] * len(far) if is_real[1] else slice(1, None), :2]).sum(axis=1)
    reach, scores, is_real, _ = _polynomials(x, y, weights, far)
    parabola, turns = reach @ scores, _turns(x, y, weights, noise)
    # The bend of a curve that only flattens foretells no fall, so the parabola must be level by the edge.
    if is_real[2] and not is_real[3]:
        bend, slope = np.polyfit(x, y, 2, w=np.sqrt(weights))[:2]
        if abs(slope) < abs(bend) * 2 * TOP_SHARE * np.ptp(x) or bend * slope > 0:
            courses.append(line[0] + BEND_MARGIN * (parabola[1:] - parabola[0]))
    courses += [y.min(), y.max()] if turns else []
    every = np.broadcast_arrays(*courses)
    return np.array(np.broadcast_arrays(np.min(every, axis=0), np.max(every, axis=0), variance, noise))


def _turns(x: np.ndarray, y: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> bool:
    """Do the means of some stretches of `x` clearly both rise and fall?"""
    stretches = np.minimum((x - x.min()) * (STRETCHES / np.ptp(x)), STRETCHES - 1).astype(np.intp)
    sums, sizes = np.bincount(stretches, weights * y), np.bincount(stretches, weights)
    means, variances = sums[sizes > 0] / sizes[sizes > 0], noise / sizes[sizes > 0]
    changes = np.triu(np.subtract.outer(means, means) / np.sqrt(np.add.outer(variances, variances) + 1e-300))
    return bool(min(changes.max(), -changes.min()) > ODD)


def _fences(variables: list[Variable], fit: SmoothFit, rows: Rows) -> dict[_End, tuple[float, float]]:
    """For each end that may have remote rows: the value that only a few of `rows` pass, and the range short of it."""
    fences, training = {}, fit.problem.training
    for variable in variables:
        x = variable.expression.evaluate(rows.inputs)
        if len(x := x[~np.isnan(x)]) < FEW * ROWS_FOR_EACH:
            continue
        low, high = np.partition(x, [FEW, -FEW - 1])[[FEW, -FEW - 1]].tolist()
        least, most = variable.distribution(training).values[[0, -1]]
        for sign, fence, extreme in [(-1, -low, -least), (1, high, most)]:
            if extreme - fence > REMOTE * (high - low) > 0:
                fences[_End(variable, sign)] = fence, high - low
    return fences


def _judged(curves: list[Variable], fit: SmoothFit) -> list[Variable]:
    """An odd row either bends a strong curve, or lies so far out that it flattens one."""
    if len(curves) <= 2 * MOST_JUDGED:
        return curves

    def reach(variable: Variable) -> float:
        spread = variable.distribution(fit.problem.training)
        return max(spread.values[-1] - spread.mean, spread.mean - spread.values[0]) / spread.deviation

    sizes = strengths(fit, curves)
    chosen = {v for key in (sizes.__getitem__, reach) for v in sorted(curves, key=key)[-MOST_JUDGED:]}
    return [v for v in curves if v in chosen]


def odd_rows(fit: SmoothFit, variables: list[Variable], response: Response) -> OddRows:
    """Among all rows of the fit's table. The `response` is the fit's own, before any row was doubted."""
    training = fit.problem.training
    layers: dict[Hashable, list[ModelTerm]] = {}
    for term in fit.problem.terms:
        layers.setdefault(term.identity, []).append(term)
    curves = [v for v in variables if (v,) in layers and v.can_bend(training)]
    sample = training.rows(SAMPLE_ROWS)
    fences = _fences(_judged(curves, fit), fit, sample)
    if not fences:
        return OddRows()
    at_ends = partial(_rows_at, {end: fence for end, (fence, _) in fences.items()})
    outer = training.reduce(at_ends, lambda a, b: at_ends(Rows.joined([a, b])))
    if not outer.count:
        return OddRows()

    def effect(variable: Variable, rows: Rows, at: np.ndarray) -> np.ndarray:
        return sum(t.term.values(rows.inputs, at).combine(fit.coef_of(t)) for t in layers[variable,])  # type: ignore[return-value]

    (residuals, own_residuals), (weights, own_weights) = (
        np.split(values, [sample.count])
        for values in fit.residuals_on(response)(Rows.joined([sample, outer]))
    )
    # For each outer row: how far it lies above the lowest and the highest course, their variance, and the noise's.
    found = np.outer([1.0, 1.0, 0.0, 0.0], own_residuals)
    causes: dict[int, list[tuple[float, _End, float]]] = {}
    for end, (fence, span) in fences.items():
        far, x = end.place(outer), end.place(sample)
        remote = _outermost(far, fence)
        edge = fence if len(remote) <= FEW else float(far[remote[-1]])
        remote, inner = remote[far[remote] > edge + REMOTE * span], (x <= edge).nonzero()[0]
        if not len(remote):
            continue
        x = x[inner] - edge
        is_outer = x >= min(-OUTER_SHARE * span, np.partition(x, -LEAST_OUTER_ROWS)[-LEAST_OUTER_ROWS])
        if not ((x[is_outer].min() < x) & (x < x.max())).any():
            continue
        y, own = residuals[inner] + effect(end.variable, sample, inner), effect(end.variable, outer, remote)
        low, high, variance, noise = _heading(x, y, weights[inner], is_outer, far[remote] - edge)
        found[:3, remote] += [own - low, own - high, variance]
        found[3, remote] = np.maximum(found[3, remote], noise)
        for at, beyond in zip(remote.tolist(), (far[remote] - edge) / span):
            causes.setdefault(at, []).append((beyond, end, edge))
    distances, noise, odd = np.abs(np.clip(0, found[1], found[0])), found[3] / own_weights, []
    for at in (at for at in causes if distances[at] ** 2 > ODD**2 * (found[2, at] + noise[at]) > 0):
        _, end, edge = max(causes[at], key=lambda cause: cause[0])
        value = float(end.sign * end.place(outer)[at])
        # At this weight a row's pull on the curve, its weight times its distance, fades with that distance.
        trust = float(noise[at] / distances[at] ** 2) ** 2
        odd.append(
            OddRow(end.variable, value, float(outer.target[at]), end.sign * edge, float(distances[at]), trust)
        )
    return OddRows(tuple(odd))
