"""What a model shows, in plain words. Names stand between backticks, as they do in notes."""

from collections.abc import Iterator

import numpy as np

from regresso.errors import counted, listing
from regresso.modelfile.record import ModelRecord
from regresso.present.horizons import baseline_in_words, duration
from regresso.present.summary import number
from regresso.present.views import CurveView, LevelsView, View
from regresso.terms.term import Term

# These thresholds choose the wording. Each trades a caveat missed against one given needlessly.
# With fewer rows than this, both the model and its scores are called rough.
FEW_ROWS = 100
# A smaller gain over predicting the mean would be printed as 0%.
LEAST_GAIN = 0.005
# A model whose RMSE is above this share of the mean's is said to do hardly better.
WEAK_RMSE_RATIO = 0.97
# The RMSE is called uncertain when its standard error is above this share of it.
UNCERTAIN_RMSE = 0.12
# With fewer rows than this for each degree of freedom, single terms are called poorly determined.
LEAST_ROWS_PER_DOF = 3
# A learning curve speaks for the full fit only if it reaches this share of the rows.
LEARNING_COVERAGE = 0.7
# Its last step must lower the error by this share, and by two standard errors, to count as still falling.
LEARNING_GAIN = 0.05
# The customary variance inflation factor above which a coefficient is called unstable.
HIGH_INFLATION = 10
# Only this many groups of correlated columns are named, so that other caveats are not crowded out.
MOST_CORRELATED_GROUPS = 3
# Errors are called uneven when their spread differs by this factor between the outer quarters of the predictions.
UNEVEN_SPREAD = 2.5
# Above this R² the errors are only rounding, so their signs mean nothing.
EXACT_R2 = 1 - 1e-12
# A curve is put into words between these quantiles of the rows, as its sparse ends are the least certain.
DESCRIBED_QUANTILES = (0.02, 0.98)
# It is called monotone if its net change is this share of all its rises and falls.
MONOTONE_SHARE = 0.75
# It is said to turn once if going to one extreme and back accounts for this share of them.
ONE_TURN_SHARE = 0.85


def _percent(share: float) -> str:
    """Never rounded up to all."""
    return f"{share:.0%}" if share < 0.99 else f"{share:.1%}" if share < 0.999 else "over 99.9%"


def verdict(record: ModelRecord) -> str:
    found = record.validation
    target = record.target.name
    if not found:
        return "The model was not tested on rows that it had not seen, so how well it predicts is unknown."
    scores = found.scores
    errors = record.plot_data.errors
    if scores.r2 is None:
        return f"`{target}` had the same value in every row tested, so there was nothing to explain."
    gain = 1 - scores.rmse / found.baseline_rmse if found.baseline_rmse else 0.0
    against = f"{_percent(gain)} smaller than" if gain >= LEAST_GAIN else "no smaller than"
    text = (
        f"On rows that it had not seen, the model misses `{target}` by {number(scores.mae, 3)} on average. "
        f"Its RMSE is {against} that of {baseline_in_words(record, 'always guessing the mean')}."
    )
    if ahead := found.forecast:
        text += f" These are forecasts up to {duration(record, ahead.scored_horizon)} ahead."
    if errors and errors.sizes:
        half, most = (number(size, 3) for size in errors.sizes)
        text += f" Half of the predictions came within {half} of the truth, and nine in ten within {most}."
    return text


def figures(record: ModelRecord) -> list[tuple[str, str]]:
    """The headline numbers, each with its label."""
    known = record.analysis.figures.get("reduced_chi_squared") if record.analysis else None
    own = (
        []
        if known is None
        else [(number(known, 3), "χ² for each degree of freedom; about 1 fits the known errors")]
    )
    if not (found := record.validation):
        return own
    scores = found.scores
    r2 = "undefined" if scores.r2 is None else f"{scores.r2:.{3 if scores.r2 < 0.999 else 5}f}"
    if (loss := found.loss) and not found.forecast:
        own.append(
            (
                number(loss.mean, 3),
                f"{record.objective.measure}, against {number(loss.baseline, 3)} for a constant",
            )
        )
    return [
        # R² compares with the mean, which any forecast of a wandering series beats.
        *[(r2.replace("-", "−"), "R², the share of variation explained")] * (not found.forecast),
        (number(scores.mae, 3), "average miss (MAE)"),
        (number(scores.rmse, 3), f"RMSE, give or take {number(scores.rmse_stderr, 2)}"),
        (number(found.baseline_rmse, 3), f"RMSE of {baseline_in_words(record, 'guessing the mean')}"),
        *own,
    ]


def shape_in_words(view: View) -> str:
    """How the target moves with a term, where most rows are."""
    if isinstance(view, LevelsView):
        high, low = (view.labels[int(at)] for at in (view.effect.argmax(), view.effect.argmin()))
        return f"highest for {high}, lowest for {low}"
    if not isinstance(view, CurveView):
        return "acting together"
    effect = view.effect
    if view.data and view.data.rows.any():
        progress = np.append(0, np.cumsum(view.data.rows)) / view.data.rows.sum()
        low, high = np.interp(DESCRIBED_QUANTILES, progress, view.data.bins[0].points)
        inner = effect[(low <= view.at) & (view.at <= high)]
        effect = inner if len(inner) > 1 else effect
    effect = effect[np.isfinite(effect)]
    if len(effect) < 2 or not (travel := np.abs(np.diff(effect)).sum()):
        return "flat over most rows"
    if abs(effect[-1] - effect[0]) > MONOTONE_SHARE * travel:
        return f"{'higher' if effect[-1] > effect[0] else 'lower'} {'over time' if view.is_date else 'as it rises'}"
    for turn, words in [(effect.max(), "rises, then falls"), (effect.min(), "falls, then rises")]:
        if abs(2 * turn - effect[0] - effect[-1]) > ONE_TURN_SHARE * travel:
            return words
    return "goes up and down"


def caveats(record: ModelRecord) -> list[str]:
    """Reasons to distrust the model. Those particular to it come first."""
    return [
        *(note.text for note in record.notes if note.is_warning),
        *_of_fit(record),
        *_of_columns(record),
        *_of_errors(record),
        "These are associations in the data: changing a column need not change the target. "
        "Predictions for new levels, or beyond the ranges seen, are guesses, and are flagged as such.",
    ]


def _of_fit(record: ModelRecord) -> Iterator[str]:
    found = record.validation
    statistics = record.statistics
    curve = record.learning
    is_median = record.objective.quantile == 0.5
    if record.objective.quantile and not is_median:
        yield (
            f"The model predicts a quantile ({record.objective.name}), not the mean. "
            "It errs to one side on purpose, and the scores above count that against it."
        )
    elif found and found.forecast:
        if found.scores.rmse > WEAK_RMSE_RATIO * found.baseline_rmse:
            yield f"The forecast does hardly better than {baseline_in_words(record)}, if at all."
    elif found and found.loss:
        # Rare events leave most of their deviance unexplained, however good the model.
        is_family = record.objective.is_family
        if (
            found.loss.mean > (1 if is_family else WEAK_RMSE_RATIO) * found.loss.baseline
            and not record.outlier_count
        ):
            constant = "mean" if is_family else "median"
            yield f"The model does hardly better than guessing the {constant}, if at all. Its terms may be chance."
    elif found and found.scores.rmse > WEAK_RMSE_RATIO * found.baseline_rmse:
        yield "The model does hardly better than guessing the mean, if at all. Its terms may be chance."
    is_told = any(note.kind == "wild rows" for note in record.notes)
    if statistics.rows < FEW_ROWS:
        yield f"With only {counted(statistics.rows, 'row')}, both the model and its scores are rough."
    elif found and found.scores.rmse_stderr > UNCERTAIN_RMSE * found.scores.rmse and not is_told:
        yield "The RMSE is uncertain: it rests on a few large misses, or differs much from one test to the next."
    if record.outlier_count:
        yield (
            f"The fit gave little weight to {counted(record.outlier_count, 'outlying row')}, "
            "and will not predict rows like those."
        )
    if found and not found.forecast and LEAST_ROWS_PER_DOF * (statistics.dof or 0) > statistics.rows > 2:
        yield (
            f"The model spends {number(statistics.dof, 3)} degrees of freedom on {counted(statistics.rows, 'row')}, "
            "so single terms are poorly determined."
        )
    if curve and len(curve.values) > 1 and curve.values[-1] > LEARNING_COVERAGE * statistics.rows:
        before, last = curve.errors.validation[-2:]
        if before - last > max(LEARNING_GAIN * last, 2 * curve.errors.stderr[-1]):
            yield "The error was still falling as rows were added: more data would probably help."


def _is_collinear_by_design(term: Term) -> np.ndarray:
    """For each column, whether it is a level, a product or a power. High inflation is usual for those."""
    if len(term.factors) > 1 or term.has_levels or any(argument.uses("^") for argument in term.arguments):
        return np.ones(term.size, dtype=bool)
    return term.factors[0].basis.degrees > 1


def _inflated(record: ModelRecord) -> list[str]:
    """The labels of plain coefficients with a high variance inflation factor."""
    additive = record.predictor.additive
    found = record.coefficients
    if additive is None or not found.inflation:
        return []
    expected = [flag for effect in additive.effects for flag in _is_collinear_by_design(effect.term)]
    # Fits that give inflation factors report one coefficient for each column, after the intercept if there is one.
    first = len(found.terms) - len(expected)
    if first not in (0, 1):
        return []
    columns = zip(found.terms[first:], found.inflation[first:], expected)
    return [
        label for label, factor, is_expected in columns if (factor or 0) > HIGH_INFLATION and not is_expected
    ]


def _of_columns(record: ModelRecord) -> Iterator[str]:
    for group in record.plot_data.alike[:MOST_CORRELATED_GROUPS]:
        yield (
            f"The columns {listing(group, 6)} move almost in step. The model can trade one for another, "
            "so trust their joint effect more than any one of them."
        )
    inflated = _inflated(record)
    if len(inflated) > 1 and not record.plot_data.alike:
        yield f"The other terms nearly determine {listing(inflated, 6)}, so those coefficients are unstable."
    additive = record.predictor.additive
    if additive and any(tail.is_unbounded for effect in additive.effects for tail in effect.tails):
        yield "Forecasts continue the recent trend in a straight line. The further ahead, the less that is worth."


def _of_errors(record: ModelRecord) -> Iterator[str]:
    errors = record.plot_data.errors
    if not errors or not (profile := errors.profile) or len(profile.at) < 4:
        return
    spread = profile.high - profile.low
    quarter = len(profile.at) // 4
    small, large = spread[:quarter].mean(), spread[-quarter:].mean()
    if 0 < UNEVEN_SPREAD * min(small, large) < max(small, large):
        sides = ("highest", "lowest") if large > small else ("lowest", "highest")
        yield (
            f"Errors are about {max(small, large) / min(small, large):,.0f} times as large for the {sides[0]} "
            f"predictions as for the {sides[1]}, so the average miss suits neither."
        )
    # Where 90% of the errors at a point of the profile have one sign, the fit is biased there.
    lopsided = int(((profile.low > 0) | (profile.high < 0)).sum())
    is_exact = record.validation and (record.validation.scores.r2 or 0) > EXACT_R2
    if 4 * lopsided >= len(profile.at) and record.objective.quantile in (None, 0.5) and not is_exact:
        yield "Over part of the range, predictions are nearly always too high or too low; see the residuals."
