"""How much each term, or each column of a model without terms, moves the predictions."""

import numpy as np

from regresso.bases import Fourier, Levels, Line, Spline
from regresso.data.rows import Rows
from regresso.learners.learned import Details
from regresso.modelfile.results import TermSummary
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import root_mean_square


def shape_of(effects: list[Effect]) -> str:
    """A term's kind, in a word or two."""
    basis, *others = (factor.basis for factor in effects[0].term.factors)
    if others or basis.arity > 1:
        return "interaction"
    if isinstance(basis, Levels):
        return f"{len(basis.values) + basis.missing:,} levels"
    if isinstance(basis, Fourier) or (isinstance(basis, Spline) and basis.cyclic):
        return "cycle"
    straight = isinstance(basis, Line) or (isinstance(basis, Spline) and basis.functions == 2)
    return "line" if straight and len(effects) == 1 else "curve"


def _by_term(predictor: Additive, details: Details, rows: Rows) -> list[TermSummary]:
    sample = rows.sample(int(np.clip(5_000_000 // (1 + len(predictor.effects)), 500, 10_000)))
    return [
        TermSummary(
            name, shape_of(predictor.named[name]), root_mean_square(shares - sample.shares() @ shares, sample.weights),
            details.freedom.get(name), details.bands.get(name),
        )
        for name, shares in predictor.explain(sample.inputs, sample.count)[1].items()
    ]  # fmt: skip


def _by_column(predictor: Predictor, rows: Rows) -> list[TermSummary]:
    """Shuffling a column moves a purely additive effect by sqrt(2) times its deviation."""
    names = predictor.columns()
    sample = rows.sample(int(np.clip(20_000 // (1 + len(names)), 100, 1000)))
    order, before = (
        np.random.default_rng(rows.seed).permutation(sample.count),
        predictor.predict(sample.inputs, sample.count),
    )

    def moved(name: str) -> float:
        after = predictor.predict({**sample.inputs, name: sample.inputs[name][order]}, sample.count)
        return root_mean_square(after - before, sample.weights) / 2**0.5

    return [TermSummary(name, "column", moved(name)) for name in names]


def term_summaries(predictor: Predictor, details: Details, rows: Rows) -> list[TermSummary]:
    """Most important first."""
    found = (
        _by_term(predictor, details, rows) if isinstance(predictor, Additive) else _by_column(predictor, rows)
    )
    return sorted(found, key=lambda term: -term.importance)
