"""Rows that lie alone at the end of a curve and go against it, as an unfinished mansion does against price.

Such rows have the end of the curve to themselves, so the fit follows them and their residuals show nothing. They
are judged by where the rows further in were heading instead, and get little weight if that is far from them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from regresso.data.rows import Response, Rows
from regresso.learners.auto.variables import Variable
from regresso.learners.terms.smooth import SmoothFit

# Up to so many rows at each end are few enough to doubt, given this many rows for each of them.
FEW, ROWS_FOR_EACH = 5, 12
# A row is remote if it lies this share of the other rows' range beyond them.
REMOTE = 0.1
# A curve's heading is taken from the outer part of its range, on at least so many rows of a sample of this size.
OUTER_SHARE, LEAST_OUTER_ROWS, SAMPLE_ROWS = 0.4, 30, 25_000
# A slope or a bend counts as real from so many standard errors, and a row as odd from the second figure.
REAL, ODD = 3, 4


@dataclass(frozen=True)
class OddRows:
    """Each is known by its target and its value of a variable, which finds it in any part of the table."""

    variables: tuple[Variable, ...] = ()
    values: tuple[float, ...] = ()
    targets: tuple[float, ...] = ()
    trust: tuple[float, ...] = ()

    def __len__(self) -> int:
        return len(self.trust)

    def weights(self, rows: Rows, weights: np.ndarray | None) -> np.ndarray | None:
        if not self:
            return weights
        weights = np.ones(rows.count) if weights is None else weights.copy()
        near = np.isin(rows.target, self.targets).nonzero()[0]
        kept = np.ones(len(near))
        for variable, value, target, trust in zip(self.variables, self.values, self.targets, self.trust):
            kept[
                (variable.expression.evaluate(rows.inputs, near) == value) & (rows.target[near] == target)
            ] = trust
        weights[near] *= kept
        return weights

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

    def place(self, rows: Rows) -> np.ndarray:
        return self.sign * self.variable.expression.evaluate(rows.inputs)


def _outermost(x: np.ndarray, fence: float) -> np.ndarray:
    """The positions of the greatest few values past the `fence`, and of one more."""
    past = (x > fence).nonzero()[0]
    return past[np.argsort(-x[past], kind="stable")[: FEW + 1]]


def _rows_at(fences: dict[_End, float], rows: Rows) -> Rows:
    chosen = [_outermost(end.place(rows), fence) for end, fence in fences.items()]
    return rows.take(np.unique(np.concatenate(chosen)))


def _heading(x: np.ndarray, y: np.ndarray, weights: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The least and greatest value that `y` might have at each of `far`, the variance of those, and the noise's.

    `x` ends at zero. The curve may level off there, keep its slope or a real bend, or follow a real slope ever
    more steeply.
    """
    root, unit = np.sqrt(weights), np.ptp(x)
    Q, R = np.linalg.qr(np.vander(x / unit, 3, increasing=True) * root[:, None])
    scores, ahead = Q.T @ (root * y), np.vander(np.append(0.0, far / unit), 3, increasing=True)
    noise = np.square(root * y - Q @ scores).sum() / (len(x) - 3)
    is_real = np.square(scores) > REAL**2 * noise
    reach = ahead @ np.linalg.pinv(R)
    line = reach[:, :2] @ scores[:2]
    bent = line[1:] + 2 * is_real[2] * scores[2] * reach[1:, 2]
    steeper = np.where(is_real[1], np.copysign(np.inf, line[1:] - line[0]), line[1:])
    courses = np.broadcast_arrays(line[0], line[1:], bent, steeper)
    # A real slope is known to be no less than level, however unsure its size.
    variance = noise * np.square(reach[[0] * len(far) if is_real[1] else slice(1, None), :2]).sum(axis=1)
    return np.array(np.broadcast_arrays(np.min(courses, axis=0), np.max(courses, axis=0), variance, noise))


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


def odd_rows(fit: SmoothFit, variables: list[Variable], response: Response) -> OddRows:
    """Among all rows of the fit's table. The `response` is the fit's own, before any row was doubted."""
    training, total = fit.problem.training, fit.sum_of_terms()
    layers = {
        v: [t for t in fit.problem.terms if t.identity == (v,)] for v in variables if v.can_bend(training)
    }
    sample, chosen = training.rows(SAMPLE_ROWS), training.positions(SAMPLE_ROWS)
    fences = _fences([v for v in layers if layers[v]], fit, sample)
    if not fences:
        return OddRows()
    at_ends = partial(_rows_at, {end: fence for end, (fence, _) in fences.items()})
    outer = training.reduce(at_ends, lambda a, b: at_ends(Rows.joined([a, b])))
    if not outer.count:
        return OddRows()

    def effect(variable: Variable, rows: Rows, at: np.ndarray) -> np.ndarray:
        return sum(t.term.values(rows.inputs, at).combine(fit.coef_of(t)) for t in layers[variable])  # type: ignore[return-value]

    target, weights = response(training.sample)
    residuals, weights = (
        (target - fit.fitted)[chosen],
        np.ones(len(chosen)) if weights is None else weights[chosen],
    )
    target, own_weights = response(outer)
    # For each outer row: how far it lies above the lowest and the highest course, their variance, and the noise's.
    found = np.outer([1.0, 1.0, 0.0, 0.0], target - total(outer))
    reasons: dict[int, list[tuple[float, Variable]]] = {}
    for end, (fence, span) in fences.items():
        far, x = end.place(outer), end.place(sample)
        remote = _outermost(far, fence)
        edge = fence if len(remote) <= FEW else far[remote[-1]]
        remote, inner = remote[far[remote] > edge + REMOTE * span], (x <= edge).nonzero()[0]
        if not len(remote):
            continue
        start = min(edge - OUTER_SHARE * span, np.partition(x[inner], -LEAST_OUTER_ROWS)[-LEAST_OUTER_ROWS])
        inner = inner[x[inner] >= start]
        if len(np.unique(x[inner])) < 3:
            continue
        y, own = residuals[inner] + effect(end.variable, sample, inner), effect(end.variable, outer, remote)
        low, high, variance, noise = _heading(x[inner] - edge, y, weights[inner], far[remote] - edge)
        found[:3, remote] += [own - low, own - high, variance]
        found[3, remote] = np.maximum(found[3, remote], noise)
        for at, beyond in zip(remote.tolist(), (far[remote] - edge) / span):
            reasons.setdefault(at, []).append((beyond, end.variable))
    noise = found[3] / (1.0 if own_weights is None else own_weights)
    squares = np.square(np.clip(0, found[1], found[0]))
    odd = [at for at in reasons if squares[at] > ODD**2 * (found[2, at] + noise[at]) > 0]
    causes = [max(reasons[at], key=lambda reason: reason[0])[1] for at in odd]
    values = [float(v.expression.evaluate(outer.inputs)[at]) for v, at in zip(causes, odd)]
    # At this weight a row's pull on the curve, its weight times its distance, fades with that distance.
    trust = (noise[odd] / squares[odd]) ** 2
    return OddRows(tuple(causes), tuple(values), tuple(outer.target[odd].tolist()), tuple(trust.tolist()))
