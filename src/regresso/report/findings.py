"""What a model shows, in plain words. Names stand between backticks, as they do in notes."""

import re
from collections.abc import Iterator

import numpy as np

from regresso.errors import counted, listing
from regresso.modelfile.record import ModelRecord
from regresso.predictors.additive import Additive
from regresso.present.summary import number
from regresso.present.views import CurveView, LevelsView, View

FEW_ROWS = 100
# Notes that warn; the others tell what was done. Saved models hold notes as text, so wordings are only added.
_WARNING = re.compile(
    r"the target away|too few rows|are undefined|ran out of|squared error comes from|depend on each other"
)


def is_warning(note: str) -> bool:
    return bool(_WARNING.search(re.sub("`[^`]*`", "", note)))


def _percent(share: float) -> str:
    """Never rounded up to all."""
    return f"{share:.0%}" if share < 0.99 else f"{share:.1%}" if share < 0.999 else "over 99.9%"


def verdict(record: ModelRecord) -> str:
    found, target = record.validation, record.target.name
    if not found:
        return "There were too few rows to test the model, so how well it predicts is unknown."
    scores, errors = found.scores, record.plot_data.errors
    if scores.r2 is None:
        return f"`{target}` had the same value in every row tested, so there was nothing to explain."
    gain = 1 - scores.rmse / found.baseline_rmse if found.baseline_rmse else 0.0
    against = f"{_percent(gain)} smaller than" if gain >= 0.005 else "no smaller than"
    text = (
        f"On rows that it had not seen, the model misses `{target}` by {number(scores.mae, 3)} on average. "
        f"Its RMSE is {against} that of always guessing the mean."
    )
    if errors and errors.sizes:
        half, most = (number(size, 3) for size in errors.sizes)
        text += f" Half of the predictions came within {half} of the truth, and nine in ten within {most}."
    return text


def figures(record: ModelRecord) -> list[tuple[str, str]]:
    """The headline numbers, each with its label."""
    if not (found := record.validation):
        return []
    scores = found.scores
    r2 = "undefined" if scores.r2 is None else f"{scores.r2:.{3 if scores.r2 < 0.999 else 5}f}"
    return [
        (r2.replace("-", "−"), "R², the share of variation explained"),
        (number(scores.mae, 3), "average miss (MAE)"),
        (number(scores.rmse, 3), f"RMSE, give or take {number(scores.rmse_stderr, 2)}"),
        (number(found.baseline_rmse, 3), "RMSE of guessing the mean"),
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
        low, high = np.interp([0.02, 0.98], progress, view.data.bins[0].points)
        inner = effect[(low <= view.at) & (view.at <= high)]
        effect = inner if len(inner) > 1 else effect
    effect = effect[np.isfinite(effect)]
    if len(effect) < 2 or not (travel := np.abs(np.diff(effect)).sum()):
        return "flat over most rows"
    if abs(effect[-1] - effect[0]) > 0.75 * travel:
        return f"{'higher' if effect[-1] > effect[0] else 'lower'} {'over time' if view.is_date else 'as it rises'}"
    for turn, words in [(effect.max(), "rises, then falls"), (effect.min(), "falls, then rises")]:
        if abs(2 * turn - effect[0] - effect[-1]) > 0.85 * travel:
            return words
    return "goes up and down"


def doubts(record: ModelRecord) -> list[str]:
    """Those particular to this model first."""
    return [
        *filter(is_warning, record.notes),
        *_of_fit(record),
        *_of_columns(record),
        *_of_errors(record),
        "These are associations in the data: changing a column need not change the target. "
        "Predictions for new levels, or beyond the ranges seen, are guesses, and are flagged as such.",
    ]


def _of_fit(record: ModelRecord) -> Iterator[str]:
    found, statistics, curve = record.validation, record.statistics, record.learning
    if record.loss.startswith("quantile"):
        yield (
            f"The model predicts a quantile ({record.loss}), not the mean. "
            "It errs to one side on purpose, and the scores above count that against it."
        )
    elif found and found.scores.rmse > 0.97 * found.baseline_rmse:
        yield "The model does hardly better than guessing the mean, if at all. Its terms may be chance."
    is_told = any("squared error comes from" in note for note in record.notes)
    if statistics.rows < FEW_ROWS:
        yield f"With only {counted(statistics.rows, 'row')}, both the model and its scores are rough."
    elif found and found.scores.rmse_stderr > 0.12 * found.scores.rmse and not is_told:
        yield "The RMSE is uncertain: it rests on a few large misses, or differs much from one test to the next."
    if record.outliers:
        yield (
            f"The fit gave little weight to {counted(len(record.outliers), 'outlying row')}, "
            "and will not predict rows like those."
        )
    if found and 3 * (statistics.dof or 0) > statistics.rows > 2:
        yield (
            f"The model spends {number(statistics.dof, 3)} degrees of freedom on {counted(statistics.rows, 'row')}, "
            "so single terms are poorly determined."
        )
    if curve and len(curve.values) > 1 and curve.values[-1] > 0.7 * statistics.rows:
        before, last = curve.validation_rmse[-2:]
        if before - last > max(0.05 * last, 2 * curve.validation_stderr[-1]):
            yield "The error was still falling as rows were added: more data would probably help."


def _of_columns(record: ModelRecord) -> Iterator[str]:
    for group in record.plot_data.alike[:3]:
        yield (
            f"The columns {listing(group, 6)} move almost in step. The model can trade one for another, "
            "so trust their joint effect more than any one of them."
        )
    inflation = zip(record.coefficients.terms, record.coefficients.inflation)
    tangled = [
        term for term, factor in inflation if factor and factor > 10 and not re.search(r"[\^:\[]", term)
    ]
    if len(tangled) > 1 and not record.plot_data.alike:
        yield f"The other terms nearly determine {listing(tangled, 6)}, so those coefficients are unstable."
    predictor = record.predictor
    tails = [t for e in predictor.effects for t in e.tails] if isinstance(predictor, Additive) else []
    if any(tail.limit > 1e299 for tail in tails):
        yield "Forecasts continue the recent trend in a straight line. The further ahead, the less that is worth."


def _of_errors(record: ModelRecord) -> Iterator[str]:
    errors = record.plot_data.errors
    if not errors or not (profile := errors.profile) or len(profile.at) < 4:
        return
    spread, quarter = profile.high - profile.low, len(profile.at) // 4
    small, large = spread[:quarter].mean(), spread[-quarter:].mean()
    if 0 < 2.5 * min(small, large) < max(small, large):
        sides = ("highest", "lowest") if large > small else ("lowest", "highest")
        yield (
            f"Errors are about {max(small, large) / min(small, large):,.0f} times as large for the {sides[0]} "
            f"predictions as for the {sides[1]}, so the average miss suits neither."
        )
    # Where 90% of a stretch's errors have one sign, the fit is off there.
    lopsided = int(((profile.low > 0) | (profile.high < 0)).sum())
    is_exact = record.validation and (record.validation.scores.r2 or 0) > 1 - 1e-12
    if 4 * lopsided >= len(profile.at) and not record.loss.startswith("quantile") and not is_exact:
        yield "Over part of the range, predictions are nearly always too high or too low; see the residuals."
