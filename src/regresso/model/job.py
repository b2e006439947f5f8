"""Opening a fit: which columns play which role, the rows to learn from, and what will learn from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from regresso.data.duplicates import merge_copies
from regresso.data.prepare import Prepared, prepare
from regresso.data.rows import Rows
from regresso.errors import DataError, RegressoError, counted, suggest
from regresso.learners.formula.builder import formula_checks
from regresso.learners.formula.learn import learn_formula
from regresso.learners.learned import Learner
from regresso.learners.options import LINEAR_MODELS, Loss, Options
from regresso.predictors.transform import TargetTransform
from regresso.runtime.parts import Runner
from regresso.tables import ReadOptions, Source, open_table, scan
from regresso.terms.formula import Formula, parse


@dataclass
class Job:
    """Validation uses `rows`, in which copies are merged, and the last fit `final_rows`.

    `formula` is the user's, or the one that a linear model amounts to.
    """

    target: str
    options: Options
    prepared: Prepared
    rows: Rows
    final_rows: Rows
    formula: Formula | None
    learn: Learner


def _roles(
    source: Source, target: str | None, text: str | None, dropped: list[str], options: Options
) -> tuple[str, list[str], Formula | None]:
    """The target, the predictors and the parsed formula."""
    for name in dropped + options.roles:
        if name not in source.names:
            raise DataError(f"There is no column `{name}` in {source.label}. {suggest(name, source.names)}")
    # The automatic model gives each group a shrunken level, so that no other term takes a group's luck for a law.
    uses_group = (options.model in ("auto", "blend") and text is None) or not options.held_out_group
    reserved = [*dropped, *filter(None, [options.weights, None if uses_group else options.group])]
    formula = None if text is None else parse(text, source.names, reserved)
    target = formula.target if formula else str(target)
    predictors = (
        formula.columns() if formula else [name for name in source.names if name not in (target, *reserved)]
    )
    if clashes := ({target} & {*options.roles, *dropped}) | (set(dropped) & set(predictors)):
        raise RegressoError(f"`{min(clashes)}` is given two roles that cannot go together; name it once.")
    return target, predictors, formula


def learner_of(
    prepared: Prepared, target: str, options: Options, formula: Formula | None = None
) -> tuple[Learner, Formula | None]:
    """Compiled code is imported only for the models that need it."""
    known = {column.name: column for column in prepared.known}
    if formula or options.model in LINEAR_MODELS:
        formula = formula or Formula.linear(
            target, [name for name in known if name != options.held_out_group]
        )
        return partial(learn_formula, formula, known, options), formula
    if options.model == "auto":
        from regresso.learners.auto.learn import learn_auto

        return partial(learn_auto, known, options), None
    from regresso.learners.ensembles.learn import learn_blend, learn_single_member

    return partial(learn_blend if options.model == "blend" else learn_single_member, known, options), None


def open_job(
    data: Any,
    target: str | None,
    text: str | None,
    drop: Iterable[str],
    options: Options,
    reading: Mapping[str, Any],
    runner: Runner | None = None,
) -> Job:
    """Given a `runner`, a long table stays with it, if the model can be fitted by passes."""
    if (target is None) == (text is None):
        raise RegressoError(
            "Give either a target column or a formula, such as `--target price` or `--formula 'y ~ x'`."
        )
    source = open_table(data, ReadOptions.of(reading))
    target, predictors, formula = _roles(
        source, target, text, [drop] if isinstance(drop, str) else list(drop), options
    )
    options.check_against(formula)
    names = dict.fromkeys([target, *predictors, *options.roles])
    table = scan(source, names, numeric=filter(None, [target, options.weights]), runner=runner)
    transform, checks = (
        TargetTransform.named(formula.transform if formula else None),
        formula_checks(formula, table.heading) if formula else [],
    )
    streamed = runner is not None and options.can_stream
    prepared = prepare(
        table, target, predictors, options, transform, checks, choose=formula is None, streamed=streamed
    )
    learn, formula = learner_of(prepared, target, options, formula)
    rows = merge_copies(prepared.rows)
    # A fit that tunes nothing gives the textbook answer for the rows as they are.
    untuned = (
        formula is not None
        and not formula.penalised
        and (options.model not in ("ridge", "lasso") or options.penalty is not None)
    )
    as_given = untuned or options.loss.name != "squared"
    if copies := prepared.rows.count - rows.count:
        treatment = (
            "were validated together with their originals"
            if as_given
            else "count as extra weight on their originals"
        )
        prepared.notes.append(f"Exact duplicates ({counted(copies, 'row')}) {treatment}.")
    return Job(target, options, prepared, rows, prepared.rows if as_given else rows, formula, learn)


def job_from_keywords(
    data: Any,
    target: str | None,
    formula: str | None = None,
    drop: Iterable[str] = (),
    loss: str = "squared",
    **rest: Any,
) -> Job:
    """For a function that takes all of `fit`'s options."""
    chosen = {name: rest.pop(name) for name in Options.__dataclass_fields__ if name in rest}
    return open_job(data, target, formula, drop, Options(loss=Loss.parse(loss), **chosen), rest)
