"""The choices that `fit` takes, checked once."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from regresso.errors import RegressoError, suggest
from regresso.terms.formula import Formula

LINEAR_MODELS = ("linear", "ridge", "lasso")
MODELS = ("auto", *LINEAR_MODELS, "tree", "forest", "knn", "local", "gaussian", "blend")
STDERRS = ("classical", "hc3", "cluster")


@dataclass(frozen=True)
class Loss:
    name: Literal["squared", "huber", "quantile"] = "squared"
    quantile: float = 0.5

    @classmethod
    def parse(cls, text: str) -> "Loss":
        name, _, level = str(text).partition(":")
        if name == "quantile":
            try:
                quantile = float(level)
            except ValueError:
                quantile = -1.0
            if not 0 < quantile < 1:
                raise RegressoError(
                    f"The loss `{text}` needs a quantile between 0 and 1, as in `quantile:0.9`."
                )
            return cls("quantile", quantile)
        known = {"squared": cls(), "huber": cls("huber"), "absolute": cls("quantile")}
        if text not in known:
            raise RegressoError(f"There is no loss `{text}`. {suggest(str(text), [*known, 'quantile:0.9'])}")
        return known[text]


@dataclass(frozen=True)
class Options:
    """See `regresso.fit`."""

    model: str = "auto"
    loss: Loss = Loss()
    interactions: int | str = "auto"
    penalty: float | None = None
    folds: int | str | None = None
    one_se: bool = False
    stderr: str | None = None
    weights: str | None = None
    time: str | None = None
    group: str | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.model not in MODELS:
            raise RegressoError(f"There is no model `{self.model}`. {suggest(str(self.model), MODELS)}")
        if self.stderr not in (None, *STDERRS):
            raise RegressoError(
                f"There are no `{self.stderr}` standard errors. {suggest(str(self.stderr), STDERRS)}"
            )
        penalised = self.model in ("ridge", "lasso")
        for wrong, message in [
            (
                self.interactions != "auto" and not _whole(self.interactions, 0),
                "`interactions` is `auto` or a count, 0 or more",
            ),
            (
                self.folds not in (None, "loo") and not _whole(self.folds, 2),
                "`folds` is `loo` or a count, 2 or more",
            ),
            (not _whole(self.seed, 0), "`seed` is a whole number, 0 or more"),
            (
                self.penalty is not None
                and not (isinstance(self.penalty, Real) and 0 <= float(self.penalty) < 1e300),
                "`penalty` is a number, 0 or more",
            ),
            (self.penalty is not None and not penalised, "`penalty` goes with the ridge or lasso model"),
            (self.stderr == "cluster" and not self.group, "Clustered standard errors need a `group` column"),
            (
                self.folds == "loo" and self.time,
                "Leave-one-out would train on the future, so it cannot go with `time`",
            ),
            (
                self.model not in ("auto", "linear") and self.loss.name != "squared",
                "A robust loss goes with the automatic or linear model, or a formula",
            ),
        ]:
            if wrong:
                raise RegressoError(f"{message}.")

    @property
    def roles(self) -> list[str]:
        return [name for name in (self.weights, self.time, self.group) if name]

    @property
    def can_stream(self) -> bool:
        """Is the model made of sums over the rows?"""
        return self.model in ("auto", *LINEAR_MODELS) and self.loss.name == "squared"

    @property
    def held_out_group(self) -> str | None:
        """The group column, if validation predicts new groups. Going forward in time it predicts known ones."""
        return None if self.time else self.group

    def check_against(self, formula: Formula | None) -> None:
        if formula and self.model not in ("auto", *LINEAR_MODELS):
            raise RegressoError(
                f"The {self.model} model takes a target, not a formula. Use `drop` to choose its columns."
            )
        if formula and formula.penalised and self.model != "auto":
            raise RegressoError(
                f"`s`, `te` and `rbf` choose their own penalties, so they cannot go with the {self.model} model."
            )
        unpenalised = (
            not formula.penalised and self.model in ("auto", "linear") if formula else self.model == "linear"
        )
        if self.stderr and not (unpenalised and self.loss.name == "squared"):
            raise RegressoError(
                "`stderr` goes with plain least squares: the linear model, or a formula without smooth terms."
            )


def _whole(value: object, least: int) -> bool:
    return isinstance(value, Integral) and int(value) >= least
