"""A column as it is, or standardised."""

from typing import TYPE_CHECKING

import numpy as np

from regresso.bases.base import BaseBasis, Shape
from regresso.linalg.designs.terms import Values
from regresso.records import require

if TYPE_CHECKING:
    from regresso.graph import Node


class Line(BaseBasis, frozen=True, tag="line"):
    """`(x - centre) / scale`, with `x` first held within `limits`."""

    centre: float = 0.0
    scale: float = 1.0
    limits: tuple[float, float] | None = None

    size = width = 1

    def __post_init__(self) -> None:
        require(self.scale > 0, "a line's scale is not positive")

    @property
    def shape(self) -> Shape:
        return "line"

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.limits

    @property
    def is_unscaled(self) -> bool:
        return self.scale == 1

    def evaluate(self, x: np.ndarray) -> Values:
        x = x if self.limits is None else np.minimum(np.maximum(x, self.limits[0]), self.limits[1])
        return Values((x if (self.centre, self.scale) == (0, 1) else (x - self.centre) / self.scale)[None])

    def labels(self, *names: str) -> list[str]:
        return list(names)

    def conversion(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array([1 / self.scale]), np.array([-self.centre / self.scale])

    def export_columns(self, *arguments: "Node") -> "list[Node]":
        from regresso.graph import clip

        x = arguments[0] if self.limits is None else clip(arguments[0], *self.limits)
        return [(x - self.centre) / self.scale]
