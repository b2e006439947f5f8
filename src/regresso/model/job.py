"""Opening a fit: the rows to learn from, and what will learn from them."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from regresso import notes
from regresso.data.census import Check
from regresso.data.derived import with_column
from regresso.data.duplicates import merge_copies
from regresso.data.prepare import Prepared, prepare
from regresso.data.roles import Roles
from regresso.data.rows import Rows
from regresso.data.schema import ColumnSchema
from regresso.data.training import Training
from regresso.errors import DataError
from regresso.learners.catalogue import Entry, check_options, tunes_penalty
from regresso.learners.forecast.keys import combined
from regresso.learners.forecast.panel import Panel, keys_in
from regresso.learners.formula.binding import bound_to_schemas, bound_to_table, with_truths
from regresso.learners.formula.builder import Builder
from regresso.learners.formula.checks import formula_checks, require_kinds
from regresso.learners.learned import Learner
from regresso.learners.options import Options, objective_for
from regresso.learners.task import Task
from regresso.model.request import Request, columns_of, with_groups_split
from regresso.modelfile.record import ModelRecord
from regresso.objectives.family import Family
from regresso.runtime.parts import Runner
from regresso.tables import ReadOptions, Scan, Source, Table, merge_spellings, open_table, scan
from regresso.terms.formula import Formula, Piece


@dataclass
class Job:
    """Validation uses `training`, in which copies of a row are merged, and the last fit uses `final_training`."""

    request: Request
    task: Task
    prepared: Prepared
    training: Training
    final_training: Training

    @cached_property
    def panel(self) -> Panel | None:
        """The rows as series, if they have a time."""
        if not (name := self.task.options.time):
            return None
        time = self.task.schemas.get(name) or ColumnSchema(name, self.prepared.heading.types[name])
        return Panel.of(self.training, time, self.task.schemas, self.task.options.group)

    @property
    def learn(self) -> Learner:
        return self.request.entry.learner(self.task)

    @property
    def learn_again(self) -> Learner | None:
        """For a refit of the automatic model: the learner that keeps its terms."""
        earlier = self.request.earlier
        if not (earlier and earlier.predictor.additive) or self.request.entry.fits_formula:
            return None
        from regresso.learners.refitting import learn_again

        return partial(
            learn_again,
            earlier.predictor.additive,
            earlier.timeline is not None,
            _in_family_of(earlier, self.task),
        )


def _in_family_of(earlier: ModelRecord, task: Task) -> Task:
    """The family that the automatic model chose stays, though its power or theta is estimated again."""
    found, options = earlier.objective, task.options
    if not options.chooses_family:
        return task
    name = found.name.partition(":")[0] if found.is_family else "normal"
    objective = objective_for("squared", name, found.link if found.is_family else None)
    return replace(task, options=replace(options, family=name, objective=objective))


def _with_degrees_of(earlier: ModelRecord, formula: Formula) -> Formula:
    """A degree that cross-validation chose is part of the term."""
    degrees = {curve.term: curve.chosen for curve in earlier.curves if curve.setting == "degree"}
    open_ones = formula.open_polynomials

    def fixed(piece: Piece) -> Piece:
        degree = degrees.get(str(piece)) if piece in open_ones else None
        return replace(piece, options=(("degree", degree),)) if degree else piece

    return formula.rewritten(lambda part: part, fixed) if open_ones else formula


def _checks(table: Table, roles: Roles, options: Options, formula: Formula | None) -> list[Check]:
    for name in options.directions:
        if table.columns[name].kind == "text":
            raise DataError(
                f"`{name}` holds text, which has no order, so it cannot be increasing or decreasing."
            )
    checks, family = formula_checks(formula, table) if formula else [], options.objective
    if isinstance(family, Family):
        per = f" per unit of `{roles.exposure}`" * bool(roles.exposure)
        problem = f"the {family.name} family needs a target that is {family.target_range}{per}."
        check = Check.of_column(table.source, roles.target, family.outside, problem)
        checks.append(replace(check, wrong=lambda columns: family.outside(roles.target_of(columns))))
    return checks


def _is_fitted_as_given(entry: Entry, options: Options, formula: Formula | None) -> bool:
    """A fit that tunes no penalty gives the textbook answer for the rows as they are. A robust one names rows."""
    is_textbook = (
        entry.fits_formula and not (formula and formula.penalised) and not tunes_penalty(entry, options)
    )
    return is_textbook or not options.objective.predicts_mean


def _wild_columns(
    request: Request, roles: Roles, predictors: list[str], formula: Formula | None
) -> dict[str, list[str]]:
    """Where to look for wild values, and where to set them aside. Terms that the user chose fit the rows as given."""
    options = request.options
    keys = (
        [name for grouping in formula.groupings for x in grouping for name in x.columns()] if formula else []
    )
    labels = roles.group, roles.second_group, roles.by, *keys
    names = [name for name in (roles.target, *predictors) if name not in (*roles.amounts, *labels)]
    doubted = [] if options.keep_extremes else names
    # A robust loss deals with wild targets itself, and names their rows. A family that was asked for says that
    # the tail is real.
    cleaned = [name for name in doubted if name != roles.target or options.objective.is_quadratic]
    return {"doubted": doubted, "cleaned": [] if request.entry.fits_formula else cleaned}


def _series_of(options: Options, rows: Rows, schemas: list[ColumnSchema]) -> np.ndarray:
    assert rows.times is not None
    keys = keys_in(rows, str(options.time), {schema.name: schema for schema in schemas}, options.group)
    return combined((rows.inputs[name] for name in keys), rows.count)


def _exposure_in(formula: Formula, options: Options) -> str | None:
    """For counts under a log link, `offset(log(years))` is the same fit as an exposure, and is reported as one."""
    family, offset = options.objective, formula.offset
    is_counted = isinstance(family, Family) and family.name.startswith(("poisson", "negative-binomial"))
    if (
        not (is_counted and offset and offset.operation == "log")
        or options.exposure
        or options.link == "identity"
    ):
        return None
    return None if offset.arguments[0].name == options.weights else offset.arguments[0].name or None


def _scanned(
    source: Source,
    roles: Roles,
    predictors: list[str],
    formula: Formula | None,
    complete: list[str],
    runner: Runner | None,
    earlier: ModelRecord | None,
) -> tuple[Scan, Formula | None]:
    """The table with its target, and the formula with the numbers that it takes from it."""
    targets = formula.response.columns() if formula and formula.response else [roles.target]
    numeric = [*roles.amounts] if formula and formula.response else [roles.target, *roles.amounts]
    names = dict.fromkeys([*targets, *predictors, *roles.others])
    known = (
        {own.name: own.type for own in (earlier.target, *earlier.columns) if own.name in names}
        if earlier
        else {}
    )
    table = scan(source, names, numeric=numeric, known=known, runner=runner)
    table = merge_spellings(table, targets[0])
    if formula is None:
        return table, None
    formula = with_truths(formula, table.heading)
    require_kinds(formula, table.heading)
    counted = replace(roles, target=targets[0]).needing([*targets[1:], *complete], table.heading)
    formula = bound_to_table(formula, table, counted)
    return with_column(table, roles.target, formula.response) if formula.response else table, formula


def open_job(data: Any, request: Request, runner: Runner | None = None) -> Job:
    """Given a `runner`, a long table stays with it, if the model can be fitted by passes."""
    source = data if isinstance(data, Source) else open_table(data, ReadOptions.of(request.reading))
    request = with_groups_split(request, source)
    entry, options = request.entry, request.options
    roles, predictors, formula = columns_of(source, request)
    check_options(entry, options, formula)
    formula = _with_degrees_of(request.earlier, formula) if formula and request.earlier else formula
    is_estimated = options.by or (formula and (formula.absorbed or formula.endogenous))
    if options.folds is None and is_estimated and not entry.needs_validation:
        options = replace(options, folds="none")
    drops = (options.incomplete or ("drop" if entry.tests_coefficients else "fill")) == "drop"
    if formula and (exposure := _exposure_in(formula, options)):
        options, roles = replace(options, exposure=exposure), replace(roles, exposure=exposure)
        formula = replace(formula, offset=None)
        complete, predictors = predictors * drops, formula.columns()
    else:
        complete = predictors * drops
    if drops and entry.tests_coefficients:  # As in R, a row needs its weight and its cluster too.
        complete = [*complete, *(name for name in roles.others if name != roles.time)]
    if options.by:
        predictors, complete = [*predictors, options.by], [*complete, options.by]
    # Each of Newton's steps with absorbed effects needs the last one's fit of every row.
    needs_rows = formula and formula.absorbed and not options.objective.is_quadratic
    table, formula = _scanned(source, roles, predictors, formula, complete, runner, request.earlier)
    prepared = prepare(
        table,
        roles,
        predictors,
        _checks(table.heading, roles, options, formula),
        seed=options.seed,
        choose=formula is None,
        may_stream=runner is not None and entry.streams and not needs_rows,
        complete=complete,
        series_of=partial(_series_of, options) if options.time else None,
        **_wild_columns(request, roles, predictors, formula),
    )
    if formula := formula and bound_to_schemas(formula, prepared.schemas):
        Builder(formula, prepared.schemas, prepared.training).require_references()
    return job_of(
        request, Task(roles.target, prepared.schemas, options, formula, prepared.unit_weight or 1.0), prepared
    )


def job_of(request: Request, task: Task, prepared: Prepared) -> Job:
    options, merged = task.options, prepared.training
    as_given = _is_fitted_as_given(request.entry, options, task.formula)
    if not (options.by or (as_given and options.folds == "none")):
        merged = merge_copies(merged)
    if copies := prepared.training.count - merged.count:
        prepared.notes.append(notes.duplicates(copies, merged=not as_given))
    return Job(request, task, prepared, merged, prepared.training if as_given else merged)
