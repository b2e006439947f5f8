"""How much each term, or each column of a model without terms, moves the predictions."""

from collections.abc import Callable

import numpy as np

from regresso.data.rows import Rows
from regresso.modelfile.results import Band, TermSummary
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.ensemble import Predictor
from regresso.validation.scores import root_mean_square

# Every term is evaluated on a sample. It shrinks as terms grow many, to hold about this many values in all.
TERM_CELLS = 5_000_000
# The fewest and the most rows of that sample. More rows give steadier importances, and take longer.
TERM_ROWS = (500, 10_000)
# Without terms each column costs a prediction of the whole sample, so far fewer rows are predicted in all.
SHUFFLED_CELLS = 20_000
SHUFFLED_ROWS = (100, 1000)


def is_straight(effects: list[Effect]) -> bool:
    """Whether the term with these layers is a straight line in one argument."""
    factors = effects[0].term.factors
    return len(effects) == len(factors) == 1 and factors[0].basis.shape == "line"


def shape_of(effects: list[Effect]) -> str:
    """A term's kind, in a word or two for people to read."""
    term = effects[0].term
    basis = term.factors[0].basis
    if len(term.arguments) > 1:
        return "interaction"
    if basis.shape == "levels":
        return f"{len(basis.levels):,} levels"
    if basis.shape == "cycle":
        return "cycle"
    return "line" if is_straight(effects) else "curve"


def _by_term(
    predictor: Additive, freedom: dict[int, float], bands: dict[int, Band], sample: Callable[[int], Rows]
) -> list[TermSummary]:
    """A term's importance is the standard deviation of its contribution to predictions."""
    rows = sample(int(np.clip(TERM_CELLS // (1 + len(predictor.effects)), *TERM_ROWS)))
    shares = rows.shares()
    summaries = []
    for name, contribution in predictor.explain(rows.inputs, rows.count)[1].items():
        importance = root_mean_square(
            rows.as_totals(contribution - shares @ contribution), rows.weights_of_totals()
        )
        effects = predictor.named[name]
        term_id = effects[0].term_id
        summaries.append(
            TermSummary(name, shape_of(effects), importance, freedom.get(term_id), bands.get(term_id))
        )
    return summaries


def _by_column(predictor: Predictor, sample: Callable[[int], Rows], seed: int) -> list[TermSummary]:
    """Permutation importance. Shuffling a column moves a purely additive effect by sqrt(2) times its deviation."""
    names = predictor.columns()
    rows = sample(int(np.clip(SHUFFLED_CELLS // (1 + len(names)), *SHUFFLED_ROWS)))
    order = np.random.default_rng(seed).permutation(rows.count)
    before = predictor.predict(rows.inputs, rows.count)

    def moved(name: str) -> float:
        after = predictor.predict({**rows.inputs, name: rows.inputs[name][order]}, rows.count)
        moves = np.nan_to_num(after - before)  # A curve may be undefined for a combination that no row has.
        return root_mean_square(rows.as_totals(moves), rows.weights_of_totals()) / 2**0.5

    return [TermSummary(name, "column", moved(name)) for name in names]


def term_summaries(
    predictor: Predictor,
    freedom: dict[int, float],
    bands: dict[int, Band],
    sample: Callable[[int], Rows],
    seed: int,
) -> list[TermSummary]:
    """The most important first. `freedom` and `bands` are by a term's id, and `sample(n)` gives at most `n` rows."""
    if additive := predictor.additive:
        summaries = _by_term(additive, freedom, bands, sample)
    else:
        summaries = _by_column(predictor, sample, seed)
    return sorted(summaries, key=lambda term: -term.importance)
