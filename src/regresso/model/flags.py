"""Which rows a model is not entitled to be sure about, and why."""

from collections.abc import Iterator

import numpy as np

from regresso.data.schema import UNSEEN
from regresso.learners.catalogue import saved_entry
from regresso.modelfile.record import ModelRecord
from regresso.terms.expression import Inputs

FLOAT32_ROUNDING, LIMIT_ROUNDING = 1e-7, 1e-9
# A row at the very edge of a gap is as good as among the training rows.
LEAST_DEPTH = 0.1


def flag_masks(record: ModelRecord, inputs: Inputs, predictions: np.ndarray) -> dict[str, np.ndarray]:
    """Each flag that some row raises, with the rows that raise it."""
    masks: dict[str, np.ndarray] = {}
    for flag, mask in _candidates(record, inputs, len(predictions)):
        if mask.any():
            masks[flag] = masks.get(flag, False) | mask
    if record.predictor.curve:
        is_complete = ~np.isnan([inputs[name] for name in record.predictor.columns()]).any(axis=0)
        masks |= (
            {"curve undefined": undefined} if (undefined := np.isnan(predictions) & is_complete).any() else {}
        )
    ceiling = record.predictor.transform.ceiling
    if ceiling is not None and (capped := predictions >= ceiling).any():
        masks["prediction capped"] = capped
    # Only a textbook fit passes these limits; any other stops at them.
    lowest, highest = record.limits if saved_entry(record.learner).fits_formula else (None, None)
    if (
        lowest is not None
        and (below := predictions < lowest - LIMIT_ROUNDING * np.fmax.reduce(np.abs(predictions))).any()
    ):
        masks[f"prediction below {lowest:g}"] = below
    if highest is not None and (above := predictions > highest + LIMIT_ROUNDING * abs(highest)).any():
        masks[f"prediction above {highest:g}"] = above
    return masks


def _candidates(record: ModelRecord, inputs: Inputs, n_rows: int) -> Iterator[tuple[str, np.ndarray]]:
    factors = record.predictor.factors()
    categories = {factor.arguments[0]: factor.basis for factor in record.predictor.level_factors()}
    curves = (factor for factor in factors if factor.basis.shape != "levels")
    # An offset is exact wherever it goes.
    offset = record.predictor.additive.offset if record.predictor.additive else None
    curves = (factor for factor in curves if factor.arguments[0] is not offset)
    numeric = {name for factor in curves for argument in factor.arguments for name in argument.columns()}
    for column in record.columns:
        x = inputs[column.name]
        if not column.gaps:
            yield f"missing {column.name}", np.isnan(x)
        if column.range and column.name in numeric:
            # A float32 copy of the training extreme is not out of range.
            slack = FLOAT32_ROUNDING * max(map(abs, column.range)) * (x.dtype == np.float32)
            yield f"{column.name} below training range", x < np.float64(column.range[0] - slack)
            yield f"{column.name} above training range", x > np.float64(column.range[1] + slack)
        if column.levels:
            yield f"unseen level in {column.name}", x == UNSEEN
    readable = record.predictor.readable_part
    if readable and readable.holes:
        for hole, is_inside in zip(readable.holes, readable.in_holes(inputs, n_rows)):
            yield f"unseen combination of {hole.term.name}", is_inside
    for factor in factors:
        if len((argument := factor.arguments[0]).columns()) > 1 and (span := factor.basis.bounds):
            x = argument.evaluate(inputs)
            yield f"{argument} outside training range", (x < span[0]) | (x > span[1])
    for effect in readable.effects if readable else ():
        argument = effect.term.arguments[0]
        if effect.seldom_missing:
            yield f"missing {argument}", np.isnan(argument.evaluate(inputs))
        for gap in effect.gaps:
            yield (
                f"{argument} in a gap of the training data",
                gap.depth(argument.evaluate(inputs)) > LEAST_DEPTH,
            )
    for argument, levels in categories.items():
        x = argument.evaluate(inputs)
        yield f"unseen level in {argument}", (levels.positions(x) < 0) & ~np.isnan(x)
    for argument in {
        argument: None for factor in factors for argument in factor.arguments if argument.arguments
    }:
        yield f"{argument} undefined", argument.undefined(inputs)


def flag_texts(masks: dict[str, np.ndarray], n_rows: int) -> list[str]:
    texts = np.full(n_rows, "", dtype=object)
    for flag, mask in masks.items():
        texts[mask] += np.where(texts[mask] == "", flag, f"; {flag}").astype(object)
    return texts.tolist()
