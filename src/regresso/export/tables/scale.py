"""How the tables' values combine into a total, and the last steps from that total to the prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from regresso.export.tables.points import refined
from regresso.predictors.transform import LARGEST_EXPONENT, TargetTransform
from regresso.present.rounding import roundest

# What undoes each transform once the total is known, if anything. The total of a log or logit is a product.
STEPS = {"sqrt": "square", "logit": "odds"}
PRODUCTS = ("log", "logit")
# A table of the last step starts with this many points, and has at most the second number.
FIRST_POINTS, MOST_POINTS = 9, 150
# It may miss by this share of the prediction. For a sum, or near zero, the share is of a typical prediction.
TOLERANCE = 5e-4
# Constants stand for the last step if they match it to this share, at so many totals.
SAME, CHECKED_TOTALS = 1e-10, 2000


@dataclass(frozen=True)
class Scale:
    """The total is a product of factors, or a sum of amounts. A factor is `exp(unit * value)`.

    The prediction is read from the `table` of totals if there is one, and is otherwise `step(total) + added`.
    It stays from `floor` to `ceiling`. `correction` is what the base was multiplied by to give a mean.
    """

    multiplies: bool
    unit: float = 1.0
    correction: float = 1.0
    step: str | None = None
    added: float = 0.0
    table: tuple[np.ndarray, np.ndarray] | None = None
    ceiling: float | None = None
    floor: float | None = None

    def shown(self, values: Any) -> Any:
        """From the scale on which terms add, to factors or amounts."""
        return np.exp(np.minimum(values * self.unit, LARGEST_EXPONENT)) if self.multiplies else values

    def predict(self, z: np.ndarray) -> np.ndarray:
        """What a reader gets, if the terms add up to `z`."""
        y = self.shown(z) * self.correction
        if self.table:
            totals, values = self.table
            at = np.clip(np.searchsorted(totals, y), 1, len(totals) - 1)
            y = values[at] + (y - totals[at]) * (np.diff(values) / np.diff(totals))[at - 1]
        elif self.step:
            y = np.square(np.maximum(y, 0)) if self.step == "square" else y / (1 + y)
        return np.clip(y + self.added, self.floor, np.inf if self.ceiling is None else self.ceiling)


def scale_of(transform: TargetTransform, usual: np.ndarray) -> Scale:
    """Constants if they reproduce the transform, and otherwise a table. `usual` are sums of the terms."""
    uncapped = replace(transform, ceiling=None, lowest=None, highest=None)
    function, unit = transform.function, transform.unit
    ceiling = min(
        (limit for limit in (transform.ceiling, transform.highest) if limit is not None), default=None
    )
    multiplies = function in PRODUCTS
    knots = transform.spline.knots if transform.spline else np.zeros(0)
    reached = np.append(usual, knots)
    margin = np.ptp(reached) / 2 or 1.0
    z = np.linspace(reached.min() - margin, reached.max() + margin, CHECKED_TOTALS)
    constant = float(transform.correction[0]) if transform.correction is not None and multiplies else 0.0
    added = transform.noise if function == "sqrt" else -transform.shift
    exact, typical = uncapped.predict(z), float(np.median(np.abs(uncapped.predict(usual))))
    simple = multiplies, unit, 1 + constant, STEPS.get(function), added
    if np.allclose(Scale(*simple).predict(z), exact, SAME, SAME * typical):
        return Scale(*simple, ceiling=ceiling, floor=transform.lowest)

    shown = Scale(multiplies, unit).shown

    def curve(totals: np.ndarray) -> np.ndarray:
        return uncapped.predict(np.log(totals) / unit if multiplies else totals)[:, None]

    near, step = np.linspace(z[0], z[-1], FIRST_POINTS, retstep=True)
    # The outer points lie beyond every corner, so that the lines through them go on as the model does.
    near = np.r_[z[0] - step, near, z[-1] + step]
    points = np.unique(roundest(shown(near - step / 4), shown(near), shown(near + step / 4), False))
    least = (typical / 10 if multiplies else float(np.std(uncapped.predict(usual)))) or 1.0
    points = refined(
        curve,
        points,
        shown(np.append(knots, z[:: CHECKED_TOTALS // MOST_POINTS])),
        shown(usual),
        lambda y: TOLERANCE * np.maximum(np.abs(y) * (function != "identity"), least),
        MOST_POINTS,
    )
    return Scale(
        multiplies, unit, table=(points, curve(points)[:, 0]), ceiling=ceiling, floor=transform.lowest
    )
