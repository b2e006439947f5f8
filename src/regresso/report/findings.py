"""What a model shows, in plain words. Names stand between backticks, as they do in notes."""

import numpy as np

from regresso.errors import counted, listing
from regresso.modelfile.record import ModelRecord
from regresso.present.forecasts import LEVEL, ForecastView
from regresso.present.horizons import baseline_in_words, duration, has_fair_baseline
from regresso.present.profiles.leading import Leading
from regresso.present.wording import number
from regresso.report import scales
from regresso.report.caveats import WEAK_RMSE_RATIO

# A smaller gain over predicting the mean would be printed as 0%.
LEAST_GAIN = 0.005


def _percent(share: float) -> str:
    """Never rounded up to all."""
    return f"{share:.0%}" if share < 0.99 else f"{share:.1%}" if share < 0.999 else "over 99.9%"


def _share(r2: float | None) -> str:
    return "undefined" if r2 is None else f"{r2:.{3 if r2 < 0.999 else 5}f}".replace("-", "−")


def _against(gain: float) -> str:
    if gain < 1 - 1 / WEAK_RMSE_RATIO:
        return f"{number(1 - gain, 3)} times"
    return f"{_percent(gain)} smaller than" if gain >= LEAST_GAIN else "no smaller than"


def verdict(record: ModelRecord) -> str:
    found = record.validation
    target = record.target.name
    if not found:
        return "The model was not tested on rows that it had not seen, so how well it predicts is unknown."
    scores = found.scores
    errors = record.plot_data.errors
    if scores.r2 is None:
        return f"`{target}` had the same value in every row tested, so there was nothing to explain."
    if (
        (quantile := record.objective.quantile) not in (None, 0.5)
        and found.loss
        and found.share_below is not None
    ):
        gain = 1 - found.loss.mean / found.loss.baseline if found.loss.baseline else 0.0
        return (
            f"The model aims at the value of `{target}` that {100 * (quantile or 0):g}% of rows stay at or "
            f"below. Of rows that it had not seen, {found.share_below:.1%} did. "
            f"Its {record.objective.measure} is {_against(gain)} that of guessing one value for every row."
        )
    gain = 1 - scores.rmse / found.baseline_rmse if found.baseline_rmse else 0.0
    text = (
        f"On rows that it had not seen, the model misses `{target}` by {number(scores.mae, 3)} on average. "
        f"Its RMSE is {_against(gain)} that of {baseline_in_words(record, 'always guessing the mean')}."
    )
    if record.objective.is_family and found.loss and found.loss.baseline and not found.forecast:
        own = _against(1 - found.loss.mean / found.loss.baseline)
        text += (
            f" Its {record.objective.measure}, which suits this kind of target better, is {own} a constant's."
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
    population = record.plot_data.population
    mean = population.target if population else None
    scale = (
        []
        if mean is None
        else [(number(mean, 3).replace("-", "−"), f"average {record.target.name}, for scale")]
    )
    if not (found := record.validation):
        r2 = record.statistics.r2
        fitted = (
            []
            if r2 is None
            else [(_share(r2), "R², the share of variation explained, in the rows that were fitted")]
        )
        return scale + fitted + own
    scores = found.scores
    if (loss := found.loss) and not found.forecast:
        own.append(
            (
                number(loss.mean, 3),
                f"{record.objective.measure}, which the fit makes small; a constant gets {number(loss.baseline, 3)}",
            )
        )
    return [
        *scale,
        # R² compares with the mean, which any forecast of a wandering series beats.
        *[(_share(scores.r2), "R², the share of variation explained")] * (not found.forecast),
        (number(scores.mae, 3), "average miss (MAE)"),
        (
            number(scores.rmse, 3),
            f"RMSE, in which large misses count for more; give or take {number(scores.rmse_stderr, 2)}",
        ),
        *[(number(found.baseline_rmse, 3), f"RMSE of {baseline_in_words(record, 'guessing the mean')}")]
        * has_fair_baseline(record),
        *own,
    ]


def about_forecasts(views: list[ForecastView], count: int, is_grouped: bool) -> str:
    if not views:
        return ""
    text = f"The upright line marks the last known time. {LEVEL:.0%} of what comes should fall in the orange band."
    if count > 1:
        text += " The blue line is the model's account of the past." * (not views[0].is_exact)
        text += f" These are the {'first' if is_grouped else 'largest'} {len(views)} of {count:,} series." * (
            count > len(views)
        )
    if held := views[0].held:
        text += f" Usual values stand in for {listing(held, 6)}; give the real ones to `regresso forecast --data`."
    return text


def about_profiles(leading: Leading, has_bands: bool) -> str:
    record, views = leading.record, leading.columns
    average = scales.figures(np.array([leading.average]), 3)[0]
    remarks = {
        f"The average predicted `{record.target.name}` as one column varies and the rest stay as they were.": True,
        "Each group's line is over its own rows.": leading.key,
        "Columns that move almost in step with it move along.": any(view.companions for view in views),
        "A date's own chart is its trend, and each of its cycles has another.": any(
            v.variable.cycle for v in views
        ),
        f"Each row keeps its `{record.exposure}`, so these are totals and not rates.": record.exposure,
        f"The dashed line is the average of all predictions, {average}.": average,
        "Bands are 95% intervals for the average, and not for single rows.": has_bands,
        "Grey bars show where the rows are.": any(
            v.variable.is_counted and not v.variable.is_few for v in views
        )
        and not leading.key,
        "Each chart has its own scale.": True,
        f"Not drawn: {counted(leading.undrawn, 'other column')}.": leading.undrawn,
        "An earlier release saved this model, so the averages are rough.": not record.plot_data.population,
    }
    return " ".join(text for text, applies in remarks.items() if applies)
