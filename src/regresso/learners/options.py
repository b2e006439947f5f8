"""The choices that `fit` takes, each checked by itself. `catalogue.py` checks which of them go together."""

from dataclasses import dataclass, field
from numbers import Integral, Real

from regresso.errors import RegressoError
from regresso.inference.errors import Errors
from regresso.objectives.families import family_named
from regresso.objectives.family import Family
from regresso.objectives.objective import Objective
from regresso.objectives.residual import LeastSquares, as_objective
from regresso.terms.parameters import Bounds, Starts

INCOMPLETE = ("drop", "fill")
# The square of a larger penalty would overflow.
LARGEST_PENALTY = 1e300


def _is_whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least


@dataclass(frozen=True)
class Options:
    """See `regresso.fit`. Its `loss`, or a `family` that it names, is the `objective` here."""

    model: str = "auto"
    objective: Objective = field(default_factory=LeastSquares)
    interactions: int | str = "auto"
    penalty: float | None = None
    folds: int | str | None = None
    one_se: bool = False
    stderr: str | None = None
    keep_extremes: bool = False
    weights: str | None = None
    time: str | None = None
    group: str | None = None
    seed: int = 0
    family: str | None = None
    link: str | None = None
    exposure: str | None = None
    increasing: tuple[str, ...] = ()
    decreasing: tuple[str, ...] = ()
    incomplete: str | None = None
    second_group: str | None = None
    by: str | None = None
    start: Starts = ()
    bounds: Bounds = ()
    # Does the column of `weights` hold each row's standard deviation?
    known_errors: bool = False

    def __post_init__(self) -> None:
        kind = self.errors.kind
        if not isinstance(self.by, str | None):
            raise RegressoError("`by` is one column. For combinations of several, join them into one first.")
        if self.incomplete not in (None, *INCOMPLETE):
            raise RegressoError(f"`incomplete` is `drop` or `fill`, not `{self.incomplete}`.")
        if self.second_group and self.second_group == self.group:
            raise RegressoError(f"`{self.group}` is given as the group twice; name it once.")
        if self.second_group and kind != "cluster":
            raise RegressoError("A second `group` is only for clustered standard errors.")
        if kind == "hac" and self.group and not self.time:
            raise RegressoError(
                "With a `group`, Newey-West errors need the `time` column that orders each one's rows."
            )
        if self.known_errors and (kind != "classical" or self.objective != LeastSquares() or self.exposure):
            raise RegressoError(
                "`sigma` sets the standard errors of least squares, so it cannot go with another `stderr`, "
                "a `group`, a loss, a family or an exposure. Use `weights` for those."
            )
        if self.interactions != "auto" and not _is_whole(self.interactions, 0):
            raise RegressoError("`interactions` is `auto` or a count, 0 or more.")
        if self.folds not in (None, "loo", "none") and not _is_whole(self.folds, 2):
            raise RegressoError("`folds` is `loo`, `none` or a count, 2 or more.")
        if not _is_whole(self.seed, 0):
            raise RegressoError("`seed` is a whole number, 0 or more.")
        penalty = self.penalty
        if penalty is not None and not (isinstance(penalty, Real) and 0 <= float(penalty) < LARGEST_PENALTY):
            raise RegressoError("`penalty` is a number, 0 or more.")
        if self.stderr == "cluster" and not self.group:
            raise RegressoError("Clustered standard errors need a `group` column.")
        if self.folds == "loo" and self.time:
            raise RegressoError("Leave-one-out would train on the future, so it cannot go with `time`.")
        if both := set(self.increasing) & set(self.decreasing):
            raise RegressoError(f"`{min(both)}` cannot be both increasing and decreasing.")

    @property
    def errors(self) -> Errors:
        """The kind of standard errors that a formula gets."""
        return Errors.named(self.stderr or ("cluster" if self.group else "classical"))

    @property
    def directions(self) -> dict[str, int]:
        """For each column with which the prediction may move only one way, 1 for up and -1 for down."""
        return dict.fromkeys(self.increasing, 1) | dict.fromkeys(self.decreasing, -1)

    @property
    def chooses_family(self) -> bool:
        """If the learner is one that can."""
        return self.family in (None, "auto") and self.objective == LeastSquares()

    @property
    def tuning_folds(self) -> int | str | None:
        """A count, "loo", or None for the default. Degrees and penalties are tuned even if nothing is validated."""
        if self.folds is None or isinstance(self.folds, str):
            return "loo" if self.folds == "loo" else None
        return int(self.folds)

    @property
    def held_out_group(self) -> str | None:
        """The group column, if validation predicts new groups. Going forward in time it predicts known ones."""
        return None if self.time else self.group

    @property
    def held_out_groups(self) -> list[str]:
        """The group columns that are no predictors, unless a formula names them."""
        return [name for name in (self.held_out_group, self.second_group) if name]

    def given(self) -> set[str]:
        """Those of the options that only some learners take, which were not left at their defaults."""
        differs = {
            "loss": self.objective != LeastSquares() and not isinstance(self.objective, Family),
            "family": isinstance(self.objective, Family),
            "automatic family": self.family == "auto",
            "directions": bool(self.directions),
            "interactions": self.interactions != "auto",
            "penalty": self.penalty is not None,
            "one_se": bool(self.one_se),
            "stderr": self.stderr is not None,
            "sigma": self.known_errors,
            "start": bool(self.start or self.bounds),
            "second group": self.second_group is not None,
        }
        return {name for name, is_given in differs.items() if is_given}


def objective_for(loss: object, family: str | None, link: str | None) -> Objective:
    """From the options of `regresso.fit`. A link alone belongs to the normal family."""
    objective = as_objective(loss)
    if family == "auto":
        if link or objective != LeastSquares():
            raise RegressoError(
                "The family `auto` chooses its own link and loss. Name a family, or leave them out."
            )
        return objective
    named = family_named(family or "normal", link) if family or link else LeastSquares()
    if named == LeastSquares():
        return objective
    if objective != LeastSquares():
        raise RegressoError(
            "A family or link is fitted by its likelihood, so it cannot go with another `loss`."
        )
    return named
