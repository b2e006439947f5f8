"""What the user asked for, and which columns that gives which role."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from regresso.data.roles import Roles
from regresso.errors import DataError, RegressoError, suggest
from regresso.learners.catalogue import CURVE, Entry, check_options, entry_for
from regresso.learners.options import Options, objective_for
from regresso.modelfile.record import ModelRecord
from regresso.tables import Source
from regresso.terms.curve_formula import calls_named_curve, parse_curve
from regresso.terms.formula import Formula
from regresso.terms.parameters import bounds_of, starts_of
from regresso.terms.parser import parse


def _names(given: Iterable[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(() if given is None else given)


@dataclass(frozen=True)
class Request:
    """What the user asked for, other than the table. Exactly one of `target` and `formula` is given.

    A refit keeps the terms and the columns' types of an `earlier` model.
    """

    target: str | None
    formula: str | None
    drop: list[str]
    options: Options
    reading: Mapping[str, Any]
    earlier: ModelRecord | None = None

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
        chosen |= {"start": starts_of(chosen.get("start")), "bounds": bounds_of(chosen.get("bounds"))}
        for role in ("weights", "time", "exposure", "by"):
            if isinstance(given := chosen.get(role), list | tuple) and len(given) == 1:
                chosen[role] = given = given[0]
            if not isinstance(given, str | None):
                raise RegressoError(
                    f"`{role}` is the name of one column of the table, and this is of type {type(given).__name__}. "
                    "Add the values to the table as a column, and name that."
                )
        if "known_errors" in chosen:
            raise RegressoError("There is no option `known_errors`. Did you mean `sigma`?")
        if (sigma := rest.pop("sigma", None)) is not None:
            if chosen.get("weights") or not isinstance(sigma, str):
                raise RegressoError(
                    "`sigma` names a column of standard deviations, and takes the place of `weights`."
                )
            chosen |= {"weights": sigma, "known_errors": True}
        if "second_group" in chosen:
            raise RegressoError("There is no option `second_group`. Give `group` a list of two.")
        if len(groups := _names(chosen.get("group"))) > 2:
            raise RegressoError("`group` is one column, or two.")
        chosen |= {"group": None} | dict(zip(["group", "second_group"], groups))
        markers = rest.get("missing")
        if isinstance(markers, str | list | tuple) and any(
            own in ("drop", "raise") for own in _names(markers)
        ):
            raise RegressoError(
                '`missing` lists the spellings of an empty cell. To drop rows that have one, use `incomplete="drop"`.'
            )
        if "objective" in chosen:
            raise RegressoError("There is no option `objective`. Did you mean `loss`?")
        options = Options(objective=objective_for(loss, chosen.get("family"), chosen.get("link")), **chosen)
        return cls(target, formula, list(_names(drop)), options, rest)

    def __post_init__(self) -> None:
        if (self.target is None) == (self.formula is None):
            raise RegressoError(
                "Give either a target column or a formula, such as `--target price` or `--formula 'y ~ x'`."
            )

    def keywords(self) -> dict[str, Any]:
        """The options that are not at their defaults, other than the loss, as plain data that `of` takes."""
        options, default = self.options, Options()
        found = {
            field.name: getattr(options, field.name) for field in fields(Options) if field.name != "objective"
        }
        found = {name: value for name, value in found.items() if value != getattr(default, name)}
        if found.pop("known_errors", False):
            found["sigma"] = found.pop("weights")
        if second := found.pop("second_group", None):
            found["group"] = options.group, second
        starts = ",".join(f"{name}={value!r}" for name, value in options.start)
        bounds = ",".join(f"{name}={low!r}:{high!r}" for name, (low, high) in options.bounds)
        return found | {name: text for name, text in [("start", starts), ("bounds", bounds)] if text}

    @property
    def entry(self) -> Entry:
        is_curve = bool(self.options.start or (self.formula and calls_named_curve(self.formula)))
        return entry_for(self.options.model, self.formula is not None, is_curve)


def with_groups_split(request: Request, source: Source) -> Request:
    """`firm,year` names two groups, unless a column has that very name."""
    group = request.options.group
    if (
        not isinstance(group, str)
        or group in source.names
        or request.options.second_group
        or group.count(",") != 1
    ):
        return request
    first, second = (name.strip() for name in group.split(","))
    return replace(request, options=replace(request.options, group=first, second_group=second))


def columns_of(source: Source, request: Request) -> tuple[Roles, list[str], Formula | None]:
    """The roles, the predictors and the parsed formula."""
    options, dropped = request.options, request.drop
    roles = Roles(
        "", options.weights, options.time, options.group, options.exposure, options.second_group, options.by
    )
    roles = replace(roles, may_fill=request.entry is not CURVE)
    others, by = roles.others, [options.by] if options.by else []
    for name in (*dropped, *others, *by, *options.directions):
        if name not in source.names:
            raise DataError(f"There is no column `{name}` in {source.label}. {suggest(name, source.names)}")
    reserved = [
        *dropped,
        *roles.amounts,
        *by,
        *([] if request.entry.models_groups else options.held_out_groups),
    ]
    formula: Formula | None = None
    if request.formula is not None and request.entry is CURVE:
        formula = parse_curve(request.formula, source.names, options.start, options.bounds)
    elif options.bounds:
        # Its parameters would otherwise be reported as missing columns.
        check_options(request.entry, options, None)
    elif request.formula is not None:
        formula = parse(request.formula, source.names, reserved)
    target = formula.target if formula else source.find(str(request.target)) or str(request.target)
    predictors = (
        formula.columns() if formula else [name for name in source.names if name not in (target, *reserved)]
    )
    clashes = ({target} & {*others, *dropped, *by, *predictors}) | ({*dropped, *by} & set(predictors))
    if clashes := clashes | (set(by) & {*dropped, *others}):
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
    return replace(roles, target=target, known_errors=options.known_errors), predictors, formula
