"""A column as it is, or standardised."""

import numpy as np

from regresso.linalg.designs.terms import Values
from regresso.records import Record, require


class Line(Record, frozen=True, tag="line"):
    """`(x - centre) / scale`, with `x` first held within `limits`."""

    centre: float = 0.0
    scale: float = 1.0
    limits: tuple[float, float] | None = None

    size = width = arity = 1

    def __post_init__(self) -> None:
        require(self.scale > 0, "a line's scale is not positive")

    def evaluate(self, x: np.ndarray) -> Values:
        x = x if self.limits is None else np.clip(x, *self.limits)
        return Values((x if (self.centre, self.scale) == (0, 1) else (x - self.centre) / self.scale)[None])
