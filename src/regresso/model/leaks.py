"""Pointing out a column that gives the target away."""

import numpy as np

from regresso.errors import listing
from regresso.model.learned import TermSummary
from regresso.model.rows import Rows
from regresso.model.validate import Validation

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
