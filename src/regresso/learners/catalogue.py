"""The table of learners: where each one is, and what it can do. No other code goes by a learner's name."""

from dataclasses import dataclass
from functools import partial
from importlib import import_module

from regresso.errors import RegressoError, suggest
from regresso.learners.learned import Learner
from regresso.learners.options import Options
from regresso.learners.task import Task
from regresso.objectives.family import Family
from regresso.terms.formula import Formula


@dataclass(frozen=True)
class Entry:
    """`function` of `module` takes a `Task` and a `Training`. It is imported on use, as most need compiled code."""

    name: str
    title: str
    module: str
    function: str
    # The options that it takes, of those in `Options.given`.
    takes: tuple[str, ...] = ()
    # Is it made of sums over the rows, so that it can stream and run on a cluster?
    streams: bool = False
    # Does it fit a formula's terms as they are written? Then its coefficients are what a summary shows.
    fits_formula: bool = False
    # Does it give each held-out group a shrunken level, so that no other term takes a group's luck for a law?
    models_groups: bool = False
    # Is it made from its held-out predictions?
    needs_validation: bool = False

    @property
    def tests_coefficients(self) -> bool:
        """Are its terms given, and unshrunken, so that they can be tested? Then incomplete rows are dropped."""
        return "stderr" in self.takes

    def learner(self, task: Task) -> Learner:
        module, function = self.module, self.function
        if task.formula and task.formula.is_structured:
            kind = "mixed" if task.formula.random else "panel"
            module, function = f"structured.{kind}", f"learn_{kind}"
        return partial(getattr(import_module(f"regresso.learners.{module}"), function), task)


def _of_formula(name: str, title: str, function: str, *takes: str) -> Entry:
    return Entry(
        name, title, "formula.learn", function, (*takes, "one_se", "family"), streams=True, fits_formula=True
    )


_TEXTBOOK = ("loss", "stderr", "second group", "directions", "sigma")
FORMULA = _of_formula("formula", "Model", "learn_formula", *_TEXTBOOK)
CURVE = Entry(
    "curve", "Curve", "curves.learn", "learn_curve", ("loss", "stderr", "second group", "sigma", "start"),
    streams=True, fits_formula=True,
)  # fmt: skip
ENTRIES = (
    Entry(
        "auto", "Automatic model", "automatic", "learn_automatic",
        ("loss", "interactions", "family", "automatic family", "directions"), streams=True, models_groups=True,
    ),
    _of_formula("linear", "Linear model", "learn_formula", *_TEXTBOOK),
    _of_formula("ridge", "Ridge model", "learn_ridge", "penalty"),
    _of_formula("lasso", "Lasso model", "learn_lasso", "penalty"),
    Entry("tree", "Tree model", "ensembles.learn", "learn_single_member", ("directions",)),
    Entry("forest", "Forest model", "ensembles.learn", "learn_single_member", ("directions",)),
    Entry("knn", "Nearest-neighbour model", "ensembles.learn", "learn_single_member"),
    Entry("local", "Local model", "ensembles.learn", "learn_single_member"),
    Entry("gaussian", "Gaussian mixture model", "ensembles.learn", "learn_single_member"),
    Entry(
        "blend", "Blend model", "ensembles.learn", "learn_blend", ("interactions", "automatic family", "directions"),
        models_groups=True, needs_validation=True,
    ),
)  # fmt: skip
MODELS = {entry.name: entry for entry in ENTRIES}
DEFAULT = ENTRIES[0]
# Where each option that not all learners take may be used.
_GOES_WITH = {
    "loss": "A robust loss goes with the automatic or linear model, or a formula.",
    "family": "A family or link goes with the automatic, linear, ridge or lasso model, or a formula.",
    "automatic family": "Only the automatic model and the blend choose their family. Name one, such as `poisson`.",
    "directions": "`increasing` and `decreasing` go with the automatic, linear, tree, forest or blend model, "
    "or a formula without ridge or the lasso.",
    "interactions": "`interactions` goes with the automatic model or the blend. In a formula, write them as `a*b`.",
    "penalty": "`penalty` goes with the ridge or lasso model.",
    "one_se": "`one_se` goes with something to tune: `poly(x)`, or ridge or the lasso without a `penalty`.",
    "second group": "Two groups cluster the standard errors of the linear model or a formula. Other models take one.",
    "sigma": "`sigma` goes with the linear model, a curve, or a formula of plain terms.",
    "start": "`start` and `bounds` go with the formula of a curve, such as `y ~ top * x / (half + x)`, "
    "whose every parameter has a `start`.",
    "stderr": "`stderr` goes with the linear model, or a formula without ridge or the lasso.",
}


def saved_entry(name: str) -> Entry:
    """The entry that a model file names. A name that this release lacks gets one that claims nothing."""
    return {**MODELS, FORMULA.name: FORMULA, CURVE.name: CURVE}.get(name) or Entry(name, "Model", "", "")


def entry_for(model: str, has_formula: bool, is_curve: bool = False) -> Entry:
    if not isinstance(model, str) or model not in MODELS:
        raise RegressoError(f"There is no model `{model}`. {suggest(str(model), MODELS)}")
    entry = MODELS[model]
    if has_formula and entry is DEFAULT:
        return CURVE if is_curve else FORMULA
    if has_formula and is_curve:
        raise RegressoError(
            f"The formula of a curve is the whole model, so it cannot go with the {model} model."
        )
    if has_formula and not entry.fits_formula:
        raise RegressoError(
            f"The {model} model takes a target, not a formula. Use `drop` to choose its columns."
        )
    return entry


def _check_structure(entry: Entry, options: Options, formula: Formula) -> None:
    what = "Random effects" if formula.random else "Instruments" if formula.endogenous else "Absorbed effects"
    objective, kind = options.objective, options.errors.kind
    is_poisson = isinstance(objective, Family) and (objective.name, objective.link_name) == ("poisson", "log")
    takes_poisson = not (formula.random or formula.endogenous)
    shrunken = " For shrunken levels there, write `s(g)`, with `g` read as text." * bool(formula.random)
    problems = {
        f"the {entry.name} model": not entry.tests_coefficients,
        f"this family or loss. They take least squares{' or the Poisson family' * takes_poisson}": not (
            objective.is_quadratic or (is_poisson and takes_poisson)
        ),
        "`s`, `te` or `rbf`. For a curve write `ns(x, df=4)`": formula.penalised,
        "`poly` without a degree": formula.open_polynomials,
        "`increasing` or `decreasing`": options.directions,
        "`hc3` errors, which need each row's leverage. Use `hc1`": kind == "hc3" and formula.absorbed,
        f"`{kind}` errors, as rows of one group are not independent. Cluster by it with `group`": formula.random
        and kind not in ("classical", "cluster"),
    }
    for problem, is_so in problems.items():
        if is_so:
            raise RegressoError(
                f"{what} cannot go with {problem}.{shrunken * problem.startswith(('this', '`s`'))}"
            )


def check_options(entry: Entry, options: Options, formula: Formula | None) -> None:
    """An option that cannot apply is an error."""
    if formula and formula.is_structured:
        _check_structure(entry, options, formula)
    if formula and formula.penalised and entry is not FORMULA:
        raise RegressoError(
            f"`s`, `te` and `rbf` choose their own penalties, so they cannot go with the {entry.name} model."
        )
    if formula and formula.transform and (isinstance(options.objective, Family) or options.exposure):
        raise RegressoError(
            f"With a family or an exposure, write the target as it is: `{formula.target} ~ ...`. "
            "A link puts the terms on another scale."
        )
    refused = options.given() - set(entry.takes)
    if entry is CURVE and (refused or options.exposure or options.incomplete == "fill"):
        raise RegressoError(
            "A curve is fitted as it is written, to complete rows. It takes no family, link, exposure, direction, "
            "penalty, interactions or `incomplete`; give its parameters `bounds`, or its rows `weights`."
        )
    is_plain = not (formula and (formula.penalised or formula.groupings or formula.endogenous))
    if options.known_errors and not is_plain:
        refused.add("sigma")
    if options.one_se and not tunes(entry, options, formula):
        refused.add("one_se")
    if refused:
        raise RegressoError(_GOES_WITH[min(refused)])
    if options.folds == "none" and entry.needs_validation:
        raise RegressoError(f"The {entry.name} model is made from held-out predictions, so it needs `folds`.")


def tunes_penalty(entry: Entry, options: Options) -> bool:
    return "penalty" in entry.takes and options.penalty is None


def tunes(entry: Entry, options: Options, formula: Formula | None) -> bool:
    """Does cross-validation choose a degree or a penalty?"""
    return tunes_penalty(entry, options) or bool(formula and formula.open_polynomials)
