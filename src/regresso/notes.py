"""What a fit tells its user: what was done to the data, and what to distrust. Each sentence is written here."""

from collections.abc import Iterable
from typing import Literal, get_args

from regresso.errors import counted, listing
from regresso.records import Record

MOST_NAMED = 12
# Why a group has no fit.
TOO_FEW_ROWS, TOO_LARGE = "There are too few rows.", "The numbers are too large to multiply."
WarningKind = Literal[
    "not validated",
    "leak",
    "wild rows",
    "wild values",
    "collinear",
    "undefined errors",
    "uneven noise",
    "not converged",
    "separation",
    "weak instruments",
    "undetermined",
    "known errors",
    "groups",
]
Kind = Literal[
    "reading",
    "skipped rows",
    "left out",
    "duplicates",
    "sample",
    "tuning",
    "refit",
    "privacy",
    "other",
    WarningKind,
]


class Note(Record, frozen=True, eq=True):
    """Code goes by the `kind`. The `text` is for people, with names between backticks."""

    kind: Kind
    text: str

    @property
    def is_warning(self) -> bool:
        return self.kind in get_args(WarningKind)


def without_target(count: int, target: str) -> Note:
    return Note("skipped rows", f"Skipped {counted(count, 'row')} without `{target}`.")


def without_weight(count: int, has_exposure: bool) -> Note:
    return Note(
        "skipped rows", f"Skipped {counted(count, 'row')} of {'exposure or ' * has_exposure}weight zero."
    )


def incomplete(count: int, gaps: list[tuple[str, int]]) -> Note:
    """`gaps` counts the rows that lack each column."""
    causes = ", ".join(f"`{name}` in {rows:,}" for name, rows in gaps[:MOST_NAMED]) + ", ..." * (
        len(gaps) > MOST_NAMED
    )
    return Note("skipped rows", f"Dropped {counted(count, 'incomplete row')}. Missing: {causes}.")


def left_out(names: Iterable[str], reason: str) -> Note:
    return Note("left out", f"Left out {listing(names)}: {reason}.")


def without_effect(names: Iterable[str]) -> Note:
    return Note("left out", f"Dropped {listing(names)}: no sign of an effect on the prediction.")


def duplicates(count: int, merged: bool) -> Note:
    treatment = (
        "count as extra weight on their originals"
        if merged
        else "were validated together with their originals"
    )
    return Note("duplicates", f"Exact duplicates ({counted(count, 'row')}) {treatment}.")


def uneven_noise(ratio: float, has_intervals: bool) -> Note:
    return Note(
        "uneven noise",
        f"The noise is {ratio:.1f} times as large for some predictions as for others, but these standard errors"
        + " and intervals" * has_intervals
        + " assume one size. Use `--stderr hc3`, weights, or the log of the target.",
    )


def sampled(count: int) -> Note:
    return Note("sample", f"All rows were fitted. Terms and intervals were chosen on a sample of {count:,}.")


def chosen_degree(degree: int, term: str) -> Note:
    return Note("tuning", f"Cross-validation chose degree {degree} for `{term}`.")


def chosen_penalty(model: str, penalty: float) -> Note:
    return Note(
        "tuning",
        f"The {model} penalty is {penalty:.4g}, on standardised columns. "
        "Shrunken coefficients have no standard errors.",
    )


def blend_shares(shares: Iterable[tuple[str, float]]) -> Note:
    return Note(
        "tuning", f"The blend is {', '.join(f'{share:.0%} {name}' for name, share in shares if share)}."
    )


def holds_rows() -> Note:
    return Note(
        "privacy",
        "This model predicts from the training rows, so its file holds them. Guard it as you do the data.",
    )


def holds_targets() -> Note:
    return Note("privacy", "Leaves of this forest hold single rows, so its file gives away training targets.")


def too_few_to_validate() -> Note:
    return Note("not validated", "There are too few rows to validate the model.")


def not_validated_by_default() -> Note:
    return Note("other", "The model was not validated. For its error on new rows, give `folds`.")


def not_validated(has_intervals: bool) -> Note:
    rest = "" if has_intervals else " It has no prediction intervals."
    return Note(
        "not validated", f"Validation was turned off, so the model's error on new rows is unknown.{rest}"
    )


def worse_than_validated() -> Note:
    return Note(
        "not validated",
        "The model on all rows fits them worse than the validated ones did, so the reported error may be too low.",
    )


def leaks_alone(name: str) -> Note:
    return Note(
        "leak", f"`{name}` alone almost gives the target away. If it is not known when you predict, drop it."
    )


def leak_together(names: Iterable[str]) -> Note:
    return Note(
        "leak",
        f"Together, {listing(names)} almost give the target away. If one is not known when you predict, drop it.",
    )


def wild_rows(share: float, count: int, worst: float, may_be_tail: bool) -> Note:
    """A robust loss would discard the total of an amount whose tail is real, so there it is not advised."""
    advice = "Check that they are real." if may_be_tail else "Check the data, or use the huber loss."
    rounded = float(f"{worst:.2g}")  # The file must not hold a training value.
    return Note(
        "wild rows",
        f"{share:.0%} of the squared error comes from {counted(count, 'row')}, "
        f"the worst with a target near {rounded:,g}. {advice}",
    )


def odd_rows(count: int, names: Iterable[str]) -> Note:
    return Note(
        "wild rows",
        f"Gave little weight to {counted(count, 'row')} with extreme {listing(dict.fromkeys(names))} and a target "
        "that goes against the other rows. If such rows are to be expected, use `keep_extremes`.",
    )


def far_values(name: str, values: Iterable[str], rows: int, others: tuple[float, float]) -> str:
    return (
        f"`{name}` is {' or '.join(values)} in {counted(rows, 'row')}, "
        f"far outside its other values (about {others[0]:.3g} to {others[1]:.3g})."
    )


def wild_set_aside(far: str) -> Note:
    return Note("wild values", f"{far} That was read as missing; if it is real, use `keep_extremes`.")


def wild_kept(far: str) -> Note:
    return Note(
        "wild values", f"{far} That was fitted as given; if it is no real value, list it in `missing`."
    )


def collinear(names: Iterable[str]) -> Note:
    return Note(
        "collinear", f"{listing(names)} depend on each other, so they share their effect by minimum norm."
    )


def absorbed(names: Iterable[str], effects: list[str]) -> Note:
    reason = (
        f"the fixed effects of {listing(effects)} absorb all that varies there"
        if effects
        else "nothing varies there"
    )
    return Note("collinear", f"Left out {listing(names)}: {reason}.")


def dependent(names: Iterable[str]) -> Note:
    return Note(
        "collinear",
        f"Left out {listing(names)}: the columns before, and any fixed effects, leave nothing there.",
    )


def failed_groups(column: str, labels: list[str], reason: str) -> Note:
    return Note(
        "groups",
        f"No fit, and so no predictions, for {counted(len(labels), 'level')} of `{column}`: {listing(labels)}. "
        f"{reason}",
    )


def in_groups(note: Note, labels: list[str]) -> Note:
    return Note(note.kind, f"In {listing(labels, 5)}: {note.text}")


def more_in_groups(count: int) -> Note:
    return Note("groups", f"The groups have {counted(count, 'more warning')}, in `model.group(level).notes`.")


def dropped_in_groups(names: Iterable[str], count: int) -> Note:
    return Note(
        "collinear",
        f"In {counted(count, 'group')}, some of {listing(names)} are constant or depend on each other, as "
        "where a level is lacking. They have no estimate there.",
    )


def singletons(count: int) -> Note:
    return Note(
        "skipped rows",
        f"Did not count {counted(count, 'row')} that a fixed effect fits exactly (singletons).",
    )


def empty_levels(count: int, target: str) -> Note:
    return Note(
        "skipped rows",
        f"Did not count {counted(count, 'row')} of levels in which `{target}` is always 0. They are predicted as 0.",
    )


def weak_instruments(name: str, strength: float, needed: float) -> Note:
    return Note(
        "weak instruments",
        f"The instruments of `{name}` are weak: the first-stage F is {strength:.3g}, under {needed:g}. "
        "Its estimate leans towards that of least squares, and its interval and p-value cannot be trusted.",
    )


def singular_effects(names: Iterable[str]) -> Note:
    return Note(
        "tuning",
        f"The random effects of {listing(names)} are singular: a variance is 0, or a correlation is 1 or -1. "
        "The rows may not support so many.",
    )


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.12g}"


def refitted(rows: int, sampled: int | None, size: float, shift: float, error: float) -> Note:
    return Note(
        "refit",
        f"Kept the terms of a model of {counted(rows, 'row')}. On {f'{sampled:,} of ' if sampled else ''}these "
        "rows its "
        f"predictions moved by {_rounded(size)} (root mean square), and by {'+' * (shift > 0)}{_rounded(shift)} on "
        f"average; the new model's error on those is {_rounded(error)}.",
    )


def moved_terms(moves: Iterable[tuple[str, float]], parts: str = "terms") -> Note:
    named = ", ".join(f"`{name}` by {_rounded(size)}" for name, size in moves)
    return Note("refit", f"The {parts} that moved most: {named}.")


def moved_coefficients(moves: list[tuple[str, float, float]], count: int) -> Note:
    named = ", ".join(f"`{name}` from {old:.4g} to {new:.4g}" for name, old, new in moves)
    return Note(
        "refit",
        f"{counted(count, 'coefficient')} moved by over two standard "
        f"errors{', most of all' * (count > len(moves))}: {named}.",
    )


def rebased(names: Iterable[str]) -> Note:
    return Note(
        "refit", f"The first level of {listing(names)} has changed, so the coefficients do not compare."
    )


def lost_terms(names: Iterable[str]) -> Note:
    return Note("refit", f"These rows say nothing of {listing(names)}, which the model no longer has.")


def changed_levels(name: str, added: list[str], gone: list[str]) -> Note:
    parts = [f"gained {listing(added)}"] * bool(added) + [f"lost {listing(gone)}"] * bool(gone)
    return Note("refit", f"The levels of `{name}` {' and '.join(parts)}.")


def few_clusters(count: int) -> Note:
    return Note(
        "undefined errors",
        f"With only {count} clusters, standard errors are rough, and tests reject too often.",
    )


def repaired_clusters() -> Note:
    return Note(
        "undefined errors",
        "Clustering both ways gave a negative variance, so no combination of the coefficients was left with less than "
        "the mean of its two one-way variances.",
    )


def other_reference(name: str, usual: str, own: str) -> Note:
    return Note("collinear", f"`{name}` lacks the level `{usual}`, so its coefficients compare with `{own}`.")


def separation(names: Iterable[str], rows: int) -> Note:
    return Note(
        "separation",
        f"{listing(names) or 'The intercept'} can fit {counted(rows, 'row')} perfectly, as their targets are all at a "
        "limit such as 0. The data give the direction of that effect but not its size, and it has no standard error.",
    )


def one_sided(levels: Iterable[str], end: int) -> Note:
    return Note(
        "separation",
        f"Every target of {listing(levels)} is {end}, so the data show only that the mean there is near {end}.",
    )


def chosen_family(name: str, link: str, reason: str) -> Note:
    return Note("tuning", f"Chose the {name} family with a {link} link, as {reason}.")


def difference(name: str, instead: str) -> Note:
    return Note(
        "tuning",
        f"`{instead}` stands in for `{name}`: the two columns move together, and their own curves would cancel.",
    )


def held_at_zero(names: Iterable[str]) -> Note:
    return Note(
        "tuning", f"Held {listing(names)} at zero, as the data lean against the direction that was asked for."
    )


def undefined_errors(method: str) -> Note:
    return Note(
        "undefined errors",
        f"{method.capitalize()} standard errors are undefined: "
        "too few rows or groups, or a row decides a coefficient alone.",
    )


def small_scale(loss: str) -> Note:
    return Note(
        "undefined errors",
        f"The scale of the {loss} loss is far below the size of the residuals, so standard errors are undefined "
        "and curves may be too rough. Give the loss a scale in the target's units.",
    )


def not_converged() -> Note:
    return Note("not converged", "The solver ran out of iterations, so the coefficients are approximate.")


def curve_not_converged(names: Iterable[str]) -> Note:
    return Note(
        "not converged",
        f"The fit did not converge: {listing(names)} kept moving. The data may not show that part of the curve, "
        "such as a plateau. Try another `start`, `bounds` or a simpler curve.",
    )


def no_plateau(name: str, others: Iterable[str]) -> Note:
    return Note(
        "not converged",
        f"The data never reach a plateau, so the fit did not converge: {listing([name, *others])} run off. "
        f"Extend the range, fix `{name}` with `bounds`, or fit a curve that does not level off.",
    )


def pole(column: str, place: float) -> Note:
    return Note(
        "undetermined",
        f"The curve is infinite where `{column}` is {place:.4g}, inside the range of the data, so predictions near "
        "there are wild. Unless that is meant, keep the parameters from it with `bounds`.",
    )


def confounded(names: Iterable[str]) -> Note:
    return Note(
        "collinear",
        f"{listing(names)} cannot be told apart: other values give the same curve, so they have no standard errors. "
        "Fix one with `bounds`, or write the curve with fewer parameters.",
    )


def without_slope(names: Iterable[str]) -> Note:
    return Note(
        "undetermined",
        f"The curve does not change with {listing(names)} at the values found, so the data do not determine that. "
        "Try another `start`.",
    )


def open_interval(names: Iterable[str], side: str) -> Note:
    return Note(
        "undetermined",
        f"The data set no {side} limit on {listing(names)}: far {'higher' if side == 'upper' else 'lower'} values "
        "fit almost as well. Trust the interval, and not the standard error.",
    )


def at_bound(names: Iterable[str]) -> Note:
    return Note("tuning", f"A bound holds {listing(names)}, and the standard errors do not allow for that.")


def unlike_errors(ratio: float) -> Note:
    cause = (
        "the model misses something, or the errors are understated"
        if ratio > 1
        else "the errors are overstated"
    )
    return Note(
        "known errors",
        f"The residuals are {ratio:.3g} times as large as `sigma` implies, so {cause}. "
        "Standard errors follow `sigma`; give `weights` instead to have them follow the residuals.",
    )


def series(keys: list[str], count: int) -> Note:
    what = "combination" if len(keys) > 1 else "level"
    return Note("other", f"Took each {what} of {listing(keys)} as a series, which makes {count:,}.")


def rows_for_series(count: int) -> Note:
    return Note(
        "sample", f"The forecast is from {counted(count, 'row')}: the latest, or a sample if times have many."
    )


def shocks(spikes: int, steps: int, largest: str) -> Note:
    said = [f"{counted(spikes, 'passing value')} far from the rest"] * bool(spikes)
    said += [f"{counted(steps, 'lasting step')} ({'the largest ' * (steps > 1)}at {largest})"] * bool(steps)
    return Note("other", f"Kept out of the trend: {' and '.join(said)}.")


def _of_series(names: list[str]) -> str:
    return f"The series {listing(names)} end{'s' * (len(names) == 1)}" if names else "The series ends"


def series_ended(names: list[str]) -> Note:
    return Note(
        "other",
        f"{_of_series(names)} in a long run of zeros. The forecast takes that to be for good, and is zero.",
    )


def series_paused(names: list[str]) -> Note:
    return Note(
        "other", f"{_of_series(names)} at zero. The forecast takes that to be a closure that will pass."
    )


def negatives_passed_over(count: int) -> Note:
    return Note(
        "other",
        f"Passed over {counted(count, 'negative value')} of the target, which is otherwise an amount or zero.",
    )


def odd_last_value(time: str, count: int, series: int) -> Note:
    where = f" in {count:,} of the series" * (series > 1)
    return Note(
        "other",
        f"The last value ({time}) is far from those before it{where}, as when a period is incomplete. "
        "The forecast takes it to be passing.",
    )
