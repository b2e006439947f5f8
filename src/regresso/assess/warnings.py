"""Pointing out what should make a user doubt the error: a leak, or a few wild rows."""

import numpy as np

from regresso.assess.intervals import HeldOut
from regresso.data.rows import Rows
from regresso.errors import counted, listing
from regresso.modelfile.results import TermSummary, Validation

ADVICE = "If it is not known when you predict, drop it."


def _ranks(values: np.ndarray) -> np.ndarray:
    _, members, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[members]
    return (ranks - ranks.mean()) / (ranks.std() or 1.0)


def leak_notes(
    rows: Rows,
    kinds: dict[str, str],
    terms: list[TermSummary],
    validation: Validation | None,
    time: str | None,
) -> list[str]:
    """With a single predictor, a near-perfect fit is a calibration and no surprise."""
    if len(kinds) < 2 or rows.count < 20 or validation is None or (validation.scores.r2 or 0) < 0.8:
        return []
    sample, notes = rows.sample(3000), []
    for name, kind in kinds.items():
        present = ~np.isnan(sample.inputs[name])
        if name == time or kind == "date" or present.sum() < max(20, sample.count / 2):
            continue
        x, y = sample.inputs[name][present], _ranks(sample.target[present])
        if kind == "text":
            _, members, counts = np.unique(x, return_inverse=True, return_counts=True)
            means = (np.bincount(members, y) / counts)[members]
            agreement = (
                1 - np.sum((y - means) ** 2) / max(len(y) - len(counts), 1e-9)
                if 3 * len(counts) < len(y)
                else 0.0
            )
        else:
            agreement = np.mean(_ranks(x) * y) ** 2
        if agreement > 0.99:
            notes.append(f"`{name}` alone almost gives the target away. {ADVICE}")
    if not notes and (validation.scores.r2 or 0) > 0.9999:
        leading = [term.name for term in terms if term.importance > 0.02 * terms[0].importance]
        notes.append(
            f"Together, {listing(leading)} almost give the target away. {ADVICE.replace('it is', 'one is')}"
        )
    return notes


def wild_row_notes(rows: Rows, held: HeldOut | None) -> list[str]:
    """A note if at most three rows of many make up most of the validated error."""
    if held is None or len(held.rows) < 50 or rows.times is not None:
        return []
    errors = np.abs(rows.target[held.rows] - held.predictions)
    if errors.max() <= 1e-6 * np.ptp(rows.target) or not errors.max():
        return []
    shares = np.square(errors / errors.max()) * rows.shares()[held.rows]
    worst = np.argsort(-shares)[:3]
    worst = worst[shares[worst] > 0.1 * shares.sum()]
    if shares[worst].sum() < 0.6 * shares.sum():
        return []
    return [
        f"{shares[worst].sum() / shares.sum():.0%} of the squared error comes from {counted(len(worst), 'row')}, "
        f"the worst with a target near {float(f'{rows.target[held.rows[worst[0]]]:.2g}'):,g}. "
        "Check the data, or use the huber loss."
    ]
