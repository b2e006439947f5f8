"""Reasons to distrust a model, in plain words. Names stand between backticks, as they do in notes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from regresso.errors import counted, listing
from regresso.modelfile.plot_data import Profile
from regresso.modelfile.record import ModelRecord
from regresso.present.horizons import baseline_in_words
from regresso.present.wording import number
from regresso.terms.term import Term

# These thresholds choose the wording. Each trades a caveat missed against one given needlessly.
# With fewer rows than this, both the model and its scores are called rough.
FEW_ROWS = 100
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
# A count whose mean is under this is zero in over one row in twenty, and often in nine of ten.
FEW_EVENTS = 3
# The errors' percentiles do not describe them if their mean lies outside at this share of the profile's points.
STRAY_MEANS = 1 / 8
# Above this R² the errors are only rounding, so their signs mean nothing.
EXACT_R2 = 1 - 1e-12
# A quantile is called off target if the share below it is out by this much, and by three standard errors.
SHARE_SLACK = 0.02


def caveats(record: ModelRecord, alike: Sequence[Sequence[str]] = ()) -> list[str]:
    """Reasons to distrust the model. Those particular to it come first. Each group in `alike` moves in step."""
    return [
        *(note.text for note in record.notes if note.is_warning),
        *_of_fit(record),
        *_of_columns(record, alike),
        *_of_errors(record),
        "These are associations in the data: changing a column need not change the target. "
        "Predictions for new levels, or beyond the ranges seen, are guesses, and are flagged as such.",
    ]


def _of_quantile(record: ModelRecord, quantile: float) -> Iterator[str]:
    """Only a fit that does its own job may put its misses down to that job."""
    found, is_sound = record.validation, True
    if found and found.loss and not found.loss.mean <= WEAK_RMSE_RATIO * found.loss.baseline:
        is_sound, ratio = False, found.loss.mean / (found.loss.baseline or np.nan)
        how = f"{number(ratio, 2)} times as badly as" if ratio > 1 / WEAK_RMSE_RATIO else "hardly better than"
        yield f"By its own measure, the model does {how} guessing one value for every row. Do not rely on it."
    if found and found.share_below is not None:
        slack = max(SHARE_SLACK, 3 * (quantile * (1 - quantile) / found.scores.rows) ** 0.5)
        if found.share_below < quantile - slack or found.share_below > quantile + slack:
            is_sound = False
            yield f"{found.share_below:.0%} of unseen rows were at or below the prediction, not {100 * quantile:g}%."
    excuse = " It errs to one side on purpose, and the average miss and the RMSE count that against it."
    yield f"The model predicts a quantile ({record.objective.name}), not the mean." + excuse * bool(
        found and is_sound
    )


def _is_constant(record: ModelRecord) -> bool:
    return not any(term.importance > 0 for term in record.terms)


def _of_fit(record: ModelRecord) -> Iterator[str]:
    found = record.validation
    statistics = record.statistics
    curve = record.learning
    is_median = record.objective.quantile == 0.5
    chance = " Its terms may be chance." * (not _is_constant(record))
    if record.objective.quantile and not is_median:
        yield from _of_quantile(record, record.objective.quantile)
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
            yield f"The model does hardly better than guessing the {constant}, if at all.{chance}"
    elif found and found.scores.rmse > WEAK_RMSE_RATIO * found.baseline_rmse:
        yield f"The model does hardly better than guessing the mean, if at all.{chance}"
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
    terms = [effect.term for effect in additive.effects]
    # A column is also inflated by its own products and powers, unless it happens to be centred.
    uses = Counter(name for term in terms for name in term.columns())
    expected = [
        flag or any(uses[name] > 1 for name in term.columns())
        for term in terms
        for flag in _is_collinear_by_design(term)
    ]
    # Fits that give inflation factors report one coefficient for each column, after the intercept if there is one.
    first = len(found.terms) - len(expected)
    if first not in (0, 1):
        return []
    columns = zip(found.terms[first:], found.inflation[first:], expected)
    return [
        label for label, factor, is_expected in columns if (factor or 0) > HIGH_INFLATION and not is_expected
    ]


def _of_columns(record: ModelRecord, alike: Sequence[Sequence[str]]) -> Iterator[str]:
    for group in alike[:MOST_CORRELATED_GROUPS]:
        yield (
            f"The columns {listing(group, 6)} move almost in step. The model can trade one for another, "
            "so trust their joint effect more than any one of them."
        )
    inflated = _inflated(record)
    if len(inflated) > 1 and not alike:
        yield f"The other terms nearly determine {listing(inflated, 6)}, so those coefficients are unstable."
    additive = record.predictor.additive
    if additive and any(tail.is_unbounded for effect in additive.effects for tail in effect.tails):
        yield "Forecasts continue the recent trend in a straight line. The further ahead, the less that is worth."


def _is_lumpy(record: ModelRecord, profile: Profile) -> bool:
    """Where most targets are zero, the right prediction is too high for most rows, and by nearly the same amount."""
    if record.objective.is_family and profile.at.min() < FEW_EVENTS:
        return True
    is_stray = (profile.mean < profile.low) | (profile.mean > profile.high)
    return record.objective.predicts_mean and is_stray.mean() >= STRAY_MEANS


def _of_errors(record: ModelRecord) -> Iterator[str]:
    errors = record.plot_data.errors
    if not errors or not (profile := errors.profile) or len(profile.at) < 4:
        return
    # A constant's held-out predictions differ only by the rows that each left out, so they mirror the errors.
    if _is_constant(record) or _is_lumpy(record, profile):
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
