"""`SGDRegressor`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError
from regresso.estimators.base import LinearRegressor
from regresso.estimators.linear.linear_model import as_loss, as_penalty
from regresso.linalg.dataset import Dataset, check_weights
from regresso.linear.sgd.descent import Progress, Settings, stochastic_fit, stochastic_update
from regresso.linear.solution import Evidence, Solution
from regresso.objectives import Loss, Penalty
from regresso.validation.folds import hold_out

RATES = ("auto", "constant", "adaptive", "invscaling", "optimal")
WITH_EPSILON = ("huber", "epsilon_insensitive", "squared_epsilon_insensitive")
# A step on all rows uses up an epoch, so such steps are taken only if there are this many epochs to spend.
FULL_STEPS_FROM = 20


def _print_epoch(epoch: int, objective: float) -> None:
    print(f"epoch {epoch}: objective {objective:.10g}")


class SGDRegressor(LinearRegressor):
    """Minimises `sum(w * loss(y - intercept - X @ coef)) / sum(w) + penalty(coef)` by mini-batches.

    The losses, penalties and arguments are scikit-learn's, and `LinearModel`'s losses and penalties work too.
    Steps are taken as if the columns were standardised, so raw ones need no scaling and no step diverges;
    the penalty and `coef_` are in the columns' own units. `tol` is a share of the objective.
    """

    def __init__(
        self,
        loss: Loss | str = "squared_error",
        *,
        penalty: Penalty | str | None = "l2",
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-4,
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int = True,
        batch_size: int | None = None,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.average = average
        self.batch_size = batch_size

    def fit(
        self, X: Any, y: Any, coef_init: Any = None, intercept_init: Any = None, sample_weight: Any = None
    ) -> Self:
        loss, penalty, settings = self._parts()
        data, y = self._dataset(X, y, sample_weight)
        penalty.check(data.n_features)
        self._rng = self._generator()
        held_out = None
        if self.early_stopping:
            data, held_out = self._split(data)
        start = self._start(coef_init, intercept_init)
        solution, progress = stochastic_fit(
            data, loss, penalty, bool(self.fit_intercept), settings, self._rng, start, held_out
        )
        self._keep(solution, y)
        return self._remember(progress)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """One pass over a chunk, carrying on from the chunks or the `fit` before it."""
        loss, penalty, settings = self._parts()
        if self.early_stopping:
            raise RegressoError("`early_stopping` needs all rows at once; set it to False for `partial_fit`.")
        progress = vars(self).get("_progress")
        X = self._features(X, reset=progress is None)
        y = self._targets(y, X.shape[0])
        data = Dataset(X, y, check_weights(sample_weight, X.shape[0]))
        penalty.check(data.n_features)
        if progress is None:
            self._rng = self._generator()
        progress = stochastic_update(
            data, loss, penalty, bool(self.fit_intercept), settings, self._rng, progress
        )
        self._keep(progress.solution(Evidence("sgd", "the rows came in chunks", iterations=1)), y)
        return self._remember(progress)

    def _remember(self, progress: Progress) -> Self:
        self._progress, self.intercept_ = progress, np.atleast_1d(self.intercept_)
        self.n_iter_, self.t_ = self.evidence_.iterations, float(progress.seen + 1)
        return self

    def _generator(self) -> np.random.Generator:
        if isinstance(self.random_state, np.random.Generator):
            return self.random_state
        return np.random.default_rng(check_random_state(self.random_state).randint(2**31))

    def _parts(self) -> tuple[Loss, Penalty, Settings]:
        for name in ("fit_intercept", "shuffle", "early_stopping", "warm_start"):
            check_choice(name, getattr(self, name), (True, False))
        check_choice("learning_rate", self.learning_rate, RATES)
        check_number("max_iter", self.max_iter, 1, whole=True)
        check_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True)
        check_number("validation_fraction", self.validation_fraction, 0, 1, strict=True)
        check_number("epsilon", self.epsilon)
        if self.tol is not None:
            check_number("tol", self.tol)
        if self.batch_size is not None:
            check_number("batch_size", self.batch_size, 1, whole=True)
        loss = as_loss(f"{self.loss}:{self.epsilon}" if self.loss in WITH_EPSILON else self.loss)
        # Whoever sets the steps, or relies on a few epochs or on stopping early, wants mini-batches.
        is_automatic = self.learning_rate == "auto" and self.batch_size is None and not self.early_stopping
        settings = Settings(
            self.tol, self.max_iter, self.n_iter_no_change, self.batch_size, self._schedule(),
            bool(self.average), bool(self.shuffle), _print_epoch if self.verbose else None,
            full_steps=is_automatic and self.max_iter >= FULL_STEPS_FROM,
        )  # fmt: skip
        return loss, as_penalty(self.penalty, self.alpha, self.l1_ratio), settings

    def _schedule(self) -> Callable[[float], float] | None:
        if self.learning_rate == "auto":
            return None
        if self.learning_rate == "optimal":
            check_number("alpha", self.alpha, strict=True)
            return lambda seen: 1 / (self.alpha * seen + self.alpha**0.25)
        check_number("eta0", self.eta0, strict=True)
        check_number("power_t", self.power_t)
        power = self.power_t if self.learning_rate == "invscaling" else 0.0
        return lambda seen: self.eta0 / seen**power

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        train, test = hold_out(np.arange(data.n_rows)[data.used_rows()], self.validation_fraction, self._rng)
        if not len(train):
            raise DataError(
                "`early_stopping` leaves no rows to train on; lower `validation_fraction` or add rows."
            )
        data.require_finite()
        return data.restricted(train), data.restricted(test)

    def _start(self, coef: Any, intercept: Any) -> Solution | None:
        if self.warm_start and "coef_" in vars(self):
            coef, intercept = (
                self.coef_ if coef is None else coef,
                self.intercept_ if intercept is None else intercept,
            )
        if coef is None and intercept is None:
            return None
        p = self.n_features_in_
        values = np.append(np.zeros(p) if coef is None else coef, 0.0 if intercept is None else intercept)
        if len(values) != p + 1 or not np.isfinite(values).all():
            raise DataError(
                f"The starting point needs {p:,} finite coefficients, one per column, and one intercept."
            )
        return Solution(
            values[:-1, None].astype(np.float64), values[-1:], Evidence("given", "it is the start")
        )
