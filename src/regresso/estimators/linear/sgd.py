"""`SGDRegressor`."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from regresso.checks import check_choice, check_number
from regresso.errors import DataError, RegressoError
from regresso.estimators.base import ADVICE, LinearRegressor
from regresso.estimators.linear.linear_model import as_loss, as_penalty
from regresso.linalg.dataset import Dataset, check_weights
from regresso.linear.sgd.descent import Progress, Settings, stochastic_fit, stochastic_update
from regresso.linear.sgd.plain import DIVERGED_ADVICE, DIVERGENCE, Iterate, Steps, plain_descent
from regresso.linear.solution import Evidence, Solution
from regresso.objectives import Loss, Penalty
from regresso.validation.folds import hold_out

RATES = ("auto", "constant", "adaptive", "invscaling", "optimal")
WITH_EPSILON = ("huber", "epsilon_insensitive", "squared_epsilon_insensitive")
# A step on all rows uses up an epoch, so such steps are taken only if there are this many epochs to spend.
FULL_STEPS_FROM = 20
# The default `tol` of automatic steps, as a share of the objective.
AUTOMATIC_TOL = 1e-4
# scikit-learn's defaults, for whichever of these a user who sets the steps leaves out.
PLAIN_TOL, ETA0, POWER_T = 1e-3, 0.01, 0.25


def _print_epoch(epoch: int, objective: float) -> None:
    print(f"epoch {epoch}: objective {objective:.10g}")


class SGDRegressor(LinearRegressor):
    """Minimises `sum(w * loss(y - intercept - X @ coef)) / sum(w) + penalty(coef)` by stochastic gradient descent.

    The losses, penalties and arguments are scikit-learn's, and `LinearModel`'s losses and penalties work too.

    By default, mini-batches step as if the columns were standardised, so raw ones need no scaling and no step diverges;
    the penalty and `coef_` are in the columns' own units. `tol` is a share of the objective, and steps are averaged.

    Give `learning_rate`, `eta0` or `power_t`, and the steps are exactly those, a row at a time on the columns as they
    are. `tol`, `average` and `sample_weight` then have scikit-learn's meanings and defaults.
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
        tol: float | str | None = "auto",
        shuffle: bool = True,
        verbose: int = 0,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "auto",
        eta0: float | None = None,
        power_t: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        average: bool | int | None = None,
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
        start = self._start(coef_init, intercept_init, self.warm_start)
        if self._is_plain():
            test = self._plain_split(data) if self.early_stopping else None
            solution, iterate = plain_descent(
                data, loss, penalty, self._steps(), Iterate.at(start, data.n_features), max_epochs=self.max_iter,
                tol=settings.tol, patience=settings.patience, held_out=test, report=settings.report,
            )  # fmt: skip
            return self._remember(solution, iterate, y)
        self._rng = self._generator()
        held_out = None
        if self.early_stopping:
            data, held_out = self._split(data)
        solution, progress = stochastic_fit(
            data, loss, penalty, bool(self.fit_intercept), settings, self._rng, start, held_out
        )
        return self._remember(solution, progress, y)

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
        if self._is_plain():
            iterate = Iterate.at(self._start(None, None, warm=progress is not None), data.n_features)
            if isinstance(progress, Iterate):
                # People set `coef_` by hand between chunks. An average, though, is not where the steps stand.
                iterate = progress if progress.averaged else replace(progress, x=iterate.x)
            return self._remember(*plain_descent(data, loss, penalty, self._steps(), iterate), y)
        if not isinstance(progress, Progress):
            self._rng, progress = self._generator(), self._start(None, None, warm=progress is not None)
        progress = stochastic_update(
            data, loss, penalty, bool(self.fit_intercept), settings, self._rng, progress
        )
        evidence = Evidence("sgd", "the rows came in chunks", iterations=1)
        return self._remember(progress.solution(evidence), progress, y)

    def _remember(self, solution: Solution, progress: Progress | Iterate, y: Any) -> Self:
        self._keep(
            solution,
            y,
            advice=DIVERGED_ADVICE if solution.evidence.reason == DIVERGENCE else ADVICE,
            stacklevel=4,
        )
        self._progress, self.intercept_ = progress, np.atleast_1d(self.intercept_)
        self.n_iter_, self.t_ = self.evidence_.iterations, float(progress.seen + 1)
        return self

    def _is_plain(self) -> bool:
        """Whether the user has set the steps."""
        return self.learning_rate != "auto" or self.eta0 is not None or self.power_t is not None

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
        tol: Any = (PLAIN_TOL if self._is_plain() else AUTOMATIC_TOL) if self.tol == "auto" else self.tol
        if tol is not None:
            check_number("tol", tol)
        if self.batch_size is not None:
            check_number("batch_size", self.batch_size, 1, whole=True)
        loss = as_loss(f"{self.loss}:{self.epsilon}" if self.loss in WITH_EPSILON else self.loss)
        # Whoever sets the batches, or relies on a few epochs or on stopping early, wants mini-batches.
        is_automatic = self.batch_size is None and not self.early_stopping
        settings = Settings(
            tol, self.max_iter, self.n_iter_no_change, self.batch_size,
            self.average is None or bool(self.average), bool(self.shuffle), _print_epoch if self.verbose else None,
            full_steps=is_automatic and self.max_iter >= FULL_STEPS_FROM,
        )  # fmt: skip
        return loss, as_penalty(self.penalty, self.alpha, self.l1_ratio), settings

    def _steps(self) -> Steps:
        eta0, power = (
            ETA0 if self.eta0 is None else self.eta0,
            POWER_T if self.power_t is None else self.power_t,
        )
        check_number("power_t", power)
        if self.learning_rate == "optimal":
            check_number("alpha", self.alpha, strict=True)
            rate, decay, power = self.alpha**-0.25, self.alpha**0.75, 1.0
        else:
            check_number("eta0", eta0, strict=True)
            rate, decay, power = eta0, 1.0, power if self.learning_rate in ("auto", "invscaling") else 0.0
        average = self.average or 0
        check_number("average", int(average) if isinstance(average, np.bool_) else average, whole=True)
        return Steps(
            rate, decay, power, self.learning_rate == "adaptive", bool(self.fit_intercept), self.batch_size or 1,
            int(average), int(self._random_state().randint(0, 2**31 - 1)) if self.shuffle else None,
        )  # fmt: skip

    def _random_state(self) -> np.random.RandomState:
        if isinstance(self.random_state, np.random.Generator):
            return np.random.RandomState(self.random_state.bit_generator)
        return check_random_state(self.random_state)

    def _plain_split(self, data: Dataset) -> np.ndarray:
        """The rows that scikit-learn would hold out."""
        test = self._random_state().permutation(data.n_rows)[
            : math.ceil(self.validation_fraction * data.n_rows)
        ]
        counted = len(test) if data.weights is None else np.count_nonzero(data.weights[test])
        if not 0 < counted < data.count:
            raise DataError(
                "`early_stopping` leaves no rows to train on, or none to validate on; change `validation_fraction`."
            )
        return test

    def _split(self, data: Dataset) -> tuple[Dataset, Dataset]:
        train, test = hold_out(np.arange(data.n_rows)[data.used_rows()], self.validation_fraction, self._rng)
        if not len(train):
            raise DataError(
                "`early_stopping` leaves no rows to train on; lower `validation_fraction` or add rows."
            )
        data.require_finite()
        return data.restricted(train), data.restricted(test)

    def _start(self, coef: Any, intercept: Any, warm: bool) -> Solution | None:
        if warm and "coef_" in vars(self):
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
