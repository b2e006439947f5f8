"""How a minimisation ended, and the way there."""

from dataclasses import dataclass, field

import numpy as np

# Positions are kept only for problems small enough to draw or read.
MOST_TRACED_VARIABLES = 20


@dataclass
class Trace:
    """One entry for the start and one for each iteration. `x` is empty past 20 variables."""

    fun: list[float] = field(default_factory=list)
    grad_norm: list[float] = field(default_factory=list)
    evaluations: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    x: list[np.ndarray] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.fun)

    def add(self, x: np.ndarray, fun: float, grad_norm: float, evaluations: int, seconds: float) -> None:
        self.fun.append(fun)
        self.grad_norm.append(grad_norm)
        self.evaluations.append(evaluations)
        self.seconds.append(seconds)
        if len(x) <= MOST_TRACED_VARIABLES:
            self.x.append(x)


@dataclass(frozen=True)
class Result:
    """`status` names the reason for stopping, and `message` explains it.

    | status | converged | |
    | --- | --- | --- |
    | gradient | yes | The gradient fell to the tolerance |
    | settled | yes | No step gains, and the slopes close by cancel: a kink, or the limit of rounding |
    | early | yes | The validation loss stopped falling (stochastic runs) |
    | stalled | no | Progress ceased elsewhere |
    | budget | no | Iterations, evaluations or time ran out, or the callback asked to stop |
    | not a minimum | no | A saddle or maximum, with `escape=False` |
    | diverged, unbounded, nan | no | `x` is the best finite point met |

    `kind` is what the curvature says of `x`, or None where it was not examined in full.
    """

    x: np.ndarray
    fun: float
    status: str
    message: str
    method: str
    grad_norm: float
    iterations: int
    evaluations: int
    kind: str | None = None
    trace: Trace = field(default_factory=Trace, repr=False)

    @property
    def converged(self) -> bool:
        return self.status in ("gradient", "settled", "early")
