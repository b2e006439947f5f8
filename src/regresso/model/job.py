"""Opening a fit: which columns play which role, the rows to learn from, and what will learn from them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from regresso import notes
from regresso.data.census import Check
from regresso.data.duplicates import merge_copies
from regresso.data.prepare import Prepared, prepare
from regresso.data.roles import Roles
from regresso.data.training import Training
from regresso.errors import DataError, RegressoError, suggest
from regresso.learners.catalogue import Entry, check_options, entry_for, tunes_penalty
from regresso.learners.formula.checks import formula_checks
from regresso.learners.learned import Learner
from regresso.learners.options import Options, objective_for
from regresso.learners.task import Task
from regresso.objectives.family import Family
from regresso.runtime.parts import Runner
from regresso.tables import ReadOptions, Source, Table, open_table, scan
from regresso.terms.formula import Formula, parse


def _names(given: Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)


@dataclass(frozen=True)
class Request:
    """What the user asked for, other than the table. Exactly one of `target` and `formula` is given."""

    target: str | None
    formula: str | None
    drop: list[str]
    options: Options
    reading: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        target: str | None,
        formula: str | None = None,
        drop: Iterable[str] = (),
        loss: Any = "squared",
        **rest: Any,
    ) -> "Request":
        """From the keywords of `regresso.fit`."""
        chosen = {field.name: rest.pop(field.name) for field in fields(Options) if field.name in rest}
        chosen |= {name: _names(chosen[name]) for name in ("increasing", "decreasing") if name in chosen}
        if "objective" in chosen:
            raise RegressoError("There is no option `objective`. Did you mean `loss`?")
        options = Options(objective=objective_for(loss, chosen.get("family"), chosen.get("link")), **chosen)
        return cls(target, formula, list(_names(drop)), options, rest)

    def __post_init__(self) -> None:
        if (self.target is None) == (self.formula is None):
            raise RegressoError(
                "Give either a target column or a formula, such as `--target price` or `--formula 'y ~ x'`."
            )

    @property
    def entry(self) -> Entry:
        return entry_for(self.options.model, self.formula is not None)


@dataclass
class Job:
    """Validation uses `training`, in which copies of a row are merged, and the last fit uses `final_training`."""

    request: Request
    task: Task
    prepared: Prepared
    training: Training
    final_training: Training

    @property
    def learn(self) -> Learner:
        return self.request.entry.learner(self.task)


def _columns(source: Source, request: Request) -> tuple[Roles, list[str], Formula | None]:
    """The roles, the predictors and the parsed formula."""
    options, dropped = request.options, request.drop
    others = [name for name in (options.weights, options.exposure, options.time, options.group) if name]
    for name in (*dropped, *others, *options.directions):
        if name not in source.names:
            raise DataError(f"There is no column `{name}` in {source.label}. {suggest(name, source.names)}")
    unused_group = None if request.entry.models_groups else options.held_out_group
    reserved = [*dropped, *filter(None, [options.weights, options.exposure, unused_group])]
    formula = None if request.formula is None else parse(request.formula, source.names, reserved)
    target = formula.target if formula else str(request.target)
    predictors = (
        formula.columns() if formula else [name for name in source.names if name not in (target, *reserved)]
    )
    if clashes := ({target} & {*others, *dropped}) | (set(dropped) & set(predictors)):
        raise RegressoError(f"`{min(clashes)}` is given two roles that cannot go together; name it once.")
    if options.weights and options.weights == options.exposure:
        raise RegressoError(
            f"`{options.weights}` is the exposure, which already weights the rows; name it once."
        )
    fixed = formula.offset.columns() if formula and formula.offset else []
    for name in options.directions:
        if name not in predictors or name in (options.time, options.group, options.exposure, *fixed):
            raise RegressoError(
                f"`{name}` cannot be increasing or decreasing: it must be a predictor, "
                "and not the time, the group, the exposure or part of an offset."
            )
    return Roles(target, options.weights, options.time, options.group, options.exposure), predictors, formula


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


def _wild_columns(request: Request, roles: Roles, predictors: list[str]) -> dict[str, list[str]]:
    """Where to look for wild values, and where to set them aside. Terms that the user chose fit the rows as given."""
    options = request.options
    names = [name for name in (roles.target, *predictors) if name not in (*roles.amounts, roles.group)]
    doubted = [] if options.keep_extremes else names
    # A robust loss deals with wild targets itself, and names their rows. A family that was asked for says that
    # the tail is real.
    cleaned = [name for name in doubted if name != roles.target or options.objective.is_quadratic]
    return {"doubted": doubted, "cleaned": [] if request.entry.fits_formula else cleaned}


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


def open_job(data: Any, request: Request, runner: Runner | None = None) -> Job:
    """Given a `runner`, a long table stays with it, if the model can be fitted by passes."""
    entry, options = request.entry, request.options
    source = open_table(data, ReadOptions.of(request.reading))
    roles, predictors, formula = _columns(source, request)
    check_options(entry, options, formula)
    if formula and (exposure := _exposure_in(formula, options)):
        options, roles, formula = (
            replace(options, exposure=exposure),
            replace(roles, exposure=exposure),
            replace(formula, offset=None),
        )
        predictors = formula.columns()
    names = dict.fromkeys([roles.target, *predictors, *roles.others])
    table = scan(source, names, numeric=[roles.target, *roles.amounts], runner=runner)
    prepared = prepare(
        table,
        roles,
        predictors,
        _checks(table.heading, roles, options, formula),
        seed=options.seed,
        choose=formula is None,
        may_stream=runner is not None and entry.streams,
        **_wild_columns(request, roles, predictors),
    )
    merged, as_given = merge_copies(prepared.training), _is_fitted_as_given(entry, options, formula)
    if (copies := prepared.training.count - merged.count) and not (as_given and options.folds == "none"):
        prepared.notes.append(notes.duplicates(copies, merged=not as_given))
    task = Task(roles.target, prepared.schemas, options, formula, prepared.unit_weight or 1.0)
    return Job(request, task, prepared, merged, prepared.training if as_given else merged)
