"""A fitted model, as users hold it."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from regresso.errors import RegressoError, printable
from regresso.inference.coefficients import check_level
from regresso.inference.hypotheses import tested
from regresso.model import forecasting
from regresso.model.results import frames
from regresso.model.results.frames import frame_of
from regresso.model.results.nested import compared
from regresso.model.results.testing import analysis_of
from regresso.model.scoring import Scoring, diagnose_table, scorings
from regresso.modelfile import file as storage
from regresso.modelfile.record import ModelRecord
from regresso.modelfile.results import Likelihood
from regresso.present.summary import summarise
from regresso.present.training_rows import TrainingRows
from regresso.present.wording import PlainText, rules_of
from regresso.tables import ReadOptions, open_table
from regresso.validation.curves import Curve

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from regresso.model.results.by_group import ByGroup


def _checked(kind: str) -> str:
    if kind not in ("observation", "mean"):
        raise RegressoError(f"The `kind` of interval is `observation` or `mean`, not `{kind}`.")
    return kind


class Model:
    """What `regresso.fit` and `regresso.load` return.

    Methods that take `data` take what `fit` does, with the same reading options. Columns match by name. In the
    frames that come back, null stands for a figure that is undefined.
    """

    def __init__(
        self,
        record: ModelRecord,
        learning: Callable[[], Curve] | None = None,
        rows: TrainingRows | None = None,
    ) -> None:
        self.record, self._learning, self._rows = record, learning, rows

    def __reduce__(self) -> tuple[type["Model"], tuple[ModelRecord]]:
        return Model, (self.record,)

    def _scorings(self, data: Any, reading: dict[str, Any], weighted: bool = False) -> Iterator[Scoring]:
        source = open_table(data, ReadOptions.of(reading))
        return (scoring for _, scoring in scorings(self.record, source, weighted=weighted))

    def predict(self, data: Any, **reading: Any) -> np.ndarray:
        """One prediction per row, in the target's units."""
        return np.concatenate([scoring.predictions for scoring in self._scorings(data, reading)])

    def predict_interval(
        self, data: Any, level: float = 0.9, kind: str = "observation", **reading: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that should hold `level` of new targets. They follow any weights that `data` has.

        With the `kind` "mean", they are a confidence band for the prediction itself.
        """
        is_mean, scored = _checked(kind) == "mean", self._scorings(data, reading, True)
        lower, upper = zip(*(own.band(level) if is_mean else own.interval(level) for own in scored))
        return np.concatenate(lower), np.concatenate(upper)

    def invert(
        self,
        y: Any,
        level: float = 0.95,
        kind: str = "observation",
        replicates: int = 1,
        weights: Any = None,
        sigma: Any = None,
    ) -> "pl.DataFrame":
        """For a monotone model of one column, its value behind each reading: `estimate`, `lower`, `upper` and `flags`.

        A reading may be the mean of some `replicates`, and have its own `weights` or `sigma` if the model had them.
        With the `kind` "mean", `y` is an exact level of the curve, such as half of the greatest response.
        """
        from regresso.model.inversion import inverted

        return self._table(
            lambda record: inverted(
                record, y, check_level(level), _checked(kind), replicates, weights=weights, sigma=sigma
            )
        )

    def forecast(self, horizon: int, data: Any = None, level: float = 0.9, **reading: Any) -> "pl.DataFrame":
        """The series' keys, the time, `prediction`, `lower` and `upper`, for the next `horizon` times of each series.

        If the model needs other columns, `data` has their future values, with the time and any keys.
        """
        source = None if data is None else open_table(data, ReadOptions.of(reading))
        return forecasting.forecast(self.record, horizon, source, check_level(level))

    def flags(self, data: Any, **reading: Any) -> list[str]:
        """For each row, its unseen levels and its values outside the training range; empty if there are none."""
        return [flags for scoring in self._scorings(data, reading) for flags in scoring.flags()]

    def explain(self, data: Any, **reading: Any) -> "pl.DataFrame":
        """A baseline and each term's contribution, in the target's units. Each row sums to its prediction."""
        parts = [scoring.explanation() for scoring in self._scorings(data, reading)]
        return frame_of({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})

    def evaluate(
        self,
        data: Any,
        level: float = 0.9,
        by: str | None = None,
        report: str | os.PathLike[str] | None = None,
        details: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """`rows`, `rmse`, `mae`, `r2`, `bias`, the intervals' `coverage` and a family's `deviance`, all numbers.

        `details` adds lists, as `by` and `report` do. `tenths` has actual against expected along the prediction, and
        `by` along that column. `drift` has the columns that have moved since training. `report` is a page to draw on.
        """
        from regresso.model.monitoring.evaluation import evaluate

        found = evaluate(self.record, open_table(data, ReadOptions.of(reading)), check_level(level), by)
        if report is not None:
            from regresso.report.evaluation import write_evaluation

            write_evaluation(self.record, found, level, by, report)
        if details or by is not None or report is not None:
            return found
        return {name: value for name, value in found.items() if not isinstance(value, list)}

    def refit(self, data: Any, **reading: Any) -> "Model":
        """A new model with the same terms and options, fitted to these rows alone. Its first notes say what moved."""
        from regresso.model.monitoring.refit import refitted

        return Model(refitted(self.record, data, reading))

    def diagnostics(self, data: Any, **reading: Any) -> "pl.DataFrame":
        """`residual`, `leverage`, `studentized`, `externally_studentized` and `cooks_distance` of the training rows.

        `studentized` is the internal kind, R's `rstandard`. The external one is `rstudent`.
        """
        return frame_of(diagnose_table(self.record, open_table(data, ReadOptions.of(reading))))

    @property
    def target(self) -> str:
        return self.record.target.name

    @property
    def notes(self) -> list[str]:
        """What was done to the data, and what to distrust."""
        return [note.text for note in self.record.notes]

    @property
    def outliers(self) -> list[str]:
        """Under a robust loss, where the training rows are that were treated as outliers."""
        return list(self.record.outliers)

    @property
    def coefficients(self) -> "pl.DataFrame":
        """`term`, `estimate`, `stderr`, `p_value` and the 95% bounds `lower` and `upper`, in the columns' units."""
        return self.coefficient_table()

    def coefficient_table(self, level: float = 0.95) -> "pl.DataFrame":
        """`coefficients`, with bounds at another level."""
        if self.record.groups:
            return frame_of(self._groups().coefficients(level))
        return frame_of(frames.coefficient_columns(self.record, level))

    def _groups(self) -> "ByGroup":
        from regresso.model.results.by_group import ByGroup

        return ByGroup(self.record)

    @property
    def groups(self) -> "pl.DataFrame":
        """For each level of `by`: `rows`, `r2`, `residual_sd`, any held-out `rmse`, and any `problem`."""
        return frame_of(self._groups().overview())

    def group(self, level: Any) -> "Model":
        """The model of one level of `by`."""
        return Model(self._groups().named(level))

    def _table(self, columns_of: Callable[[ModelRecord], frames.Columns]) -> "pl.DataFrame":
        return frame_of(self._groups().table(columns_of) if self.record.groups else columns_of(self.record))

    @property
    def covariance(self) -> "pl.DataFrame":
        """Of the coefficients: `term`, and a column for each of them."""
        return self._table(frames.covariance_columns)

    def anova(self) -> "pl.DataFrame":
        """`term`, `df`, `statistic` and `p_value`: a test of each term beside all that do not hold it (type II).

        The statistic is F, or chi-squared where the family fixes the dispersion. A smooth is tested whole.
        """
        return self._table(frames.anova_columns)

    def test(self, hypothesis: str | Sequence[str]) -> Any:
        """Wald's test of equations such as `"educ = 2 * exper, female = 0"`: `statistic`, `df` and `p_value`.

        One equation also has the `estimate` and `stderr` of its left side less its right, without their constants.
        The result is a dictionary; or for a model `by` groups, a frame with a row for each.
        """
        if self.record.groups:
            return self._table(partial(frames.test_columns, hypothesis=hypothesis))
        analysis_of(self.record, "`test`")
        return tested(self.record.coefficients, hypothesis)

    @property
    def variance_components(self) -> "pl.DataFrame":
        """`group`, `term`, `variance`, `sd` and `correlation` of each random effect, and last of the residual."""
        return self._table(frames.component_columns)

    @property
    def random_effects(self) -> "pl.DataFrame":
        """`group`, `level`, `term` and `estimate`: each level's departure from the common coefficients."""
        return self._table(frames.random_effect_columns)

    @property
    def variance_inflation(self) -> "pl.DataFrame":
        """`term` and `vif`, for plain least squares."""
        return self._table(frames.inflation_columns)

    @property
    def terms(self) -> "pl.DataFrame":
        """`term`, `shape`, `importance` and effective degrees of freedom `dof`, most important first."""
        return self._table(frames.term_columns)

    @property
    def statistics(self) -> dict[str, Any]:
        """`rows`, `skipped_rows`, `dof`, `r2`, `adjusted_r2` and `residual_sd` of the training fit.

        Under least squares or a family, `deviance`, `dispersion`, `log_likelihood`, `aic` and `bic` are given too.
        A formula adds `f_statistic` and `f_p_value`, and any figures of its fixed effects or instruments.
        """
        figures, analysis = (
            (self.record.statistics, self.record.likelihood or Likelihood()),
            self.record.analysis,
        )
        found = {name: value for own in figures for name, value in msgspec.structs.asdict(own).items()}
        if analysis and (overall := analysis.overall) and overall.distribution == "F":
            found |= {"f_statistic": overall.statistic, "f_p_value": overall.p_value}
        return found | (analysis.figures if analysis else {})

    @property
    def family(self) -> str:
        """As `family` would name it, with any power or theta: "normal", "poisson", "tweedie:1.62" and so on."""
        objective = self.record.objective
        return objective.name if objective.is_family else "normal"

    @property
    def validation(self) -> dict[str, Any] | None:
        """The held-out `rmse`, `rmse_stderr`, `mae` and `r2`, with `baseline_rmse`, `rows` and the `method`.

        Under a robust loss or a family it also has its `measure`, and the `loss`, `loss_stderr` and `baseline_loss`.
        Under `time` it names the `baseline`, and has the longest `horizon` in them and the errors `by_horizon`.
        """
        if not (found := self.record.validation):
            return None
        figures = {
            "method": found.method,
            **msgspec.structs.asdict(found.scores),
            "baseline_rmse": found.baseline_rmse,
            "share_below": found.share_below,
        }
        if ahead := found.forecast:
            steps = zip(ahead.horizons, ahead.rmse, ahead.baseline_rmse)
            figures |= {
                "baseline": "naive" if ahead.lag == 1 else "seasonal naive",
                "horizon": ahead.scored_horizon,
                "by_horizon": [dict(zip(("horizon", "rmse", "baseline_rmse"), own)) for own in steps],
            }
        if found.loss:
            figures |= {
                "measure": self.record.objective.measure,
                "loss": found.loss.mean,
                "loss_stderr": found.loss.stderr,
                "baseline_loss": found.loss.baseline,
            }
        return figures

    @property
    def validation_curves(self) -> dict[str, "pl.DataFrame"]:
        """For each degree or penalty that was tuned: the errors and the coefficients' size along it."""
        return {curve.over: frame_of(curve.columns()) for curve in self.record.curves}

    def profile(self, column: str, by: str | None = None, level: float = 0.95) -> "pl.DataFrame":
        """The average prediction as a column varies: the column, any `by`, `prediction`, `lower` and `upper`.

        The other columns are spread as in the training rows, and those that move almost in step with this one move
        along. The bounds are a confidence band for that average. A date's cycle, such as `weekday(date)`, may stand
        for a column.
        """
        from regresso.present.profiles.table import profile_columns

        key = self.record.groups and self.record.groups.column
        of_record = partial(profile_columns, column=column, by=by, level=check_level(level))
        if key and key != column:
            by = None if by == key else by
            return self._table(partial(of_record, by=by, whole=self.record))
        return frame_of(of_record(self.record))

    def effect(self, term: str, level: float = 0.95) -> "pl.DataFrame":
        """A term of one variable as `value`, `effect`, `lower` and `upper`, on the scale where terms add."""
        from regresso.present.effects import effect_curve

        return self._table(lambda record: effect_curve(record, term, check_level(level)))

    def plot(self, what: str = "effects") -> "Figure":
        """A Matplotlib figure of the report's profiles, the `"effects"`, or of the `"validation"` curves."""
        from regresso.report.figures import plot_model

        return plot_model(self.record, what)

    def rules(self) -> PlainText:
        """A tree model as nested conditions."""
        if (rules := rules_of(self.record)) is None:
            raise RegressoError(
                f"Only the tree model has rules, and this is the {self.record.learner} model."
            )
        return PlainText(printable(rules))

    def summary(self) -> PlainText:
        """A short account of the model, as text."""
        if not self.record.groups:
            return summarise(self.record)
        groups = self._groups()
        return summarise(self.record, groups.overview(), groups.coefficients(0.95))

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. The first call after fitting also computes the learning curve."""
        from regresso.report import write_report

        if self._learning:
            self.record, self._learning = (
                msgspec.structs.replace(self.record, learning=self._learning()),
                None,
            )
        write_report(self.record, path, self._rows)

    def export(
        self,
        to: str,
        path: str | os.PathLike[str] | None = None,
        table: str = "data",
        dialect: str | None = None,
    ) -> str | None:
        """The model as `"sql"`, `"python"` or `"excel"`: written to `path`, or without one returned as text.

        `"tables"` writes rating tables, to a workbook if `path` ends in `.xlsx` and otherwise to a folder of CSV
        files, and returns a sentence on how far they are from `predict`. A `dialect` of SQL is "sqlite", "duckdb",
        "postgres", "mysql", "bigquery", "snowflake", "spark" or "sqlserver"; without one, it suits the first three.
        """
        from regresso.export import export

        return export(self.record, to, path, table, dialect)

    def _repr_html_(self) -> str:
        from regresso.report import notebook_html

        return notebook_html(self.record)

    def describe(self) -> dict[str, Any]:
        """The summary as plain data, ready for JSON."""
        record = self.record
        return {
            "target": self.target,
            "model": record.learner,
            "formula": record.formula,
            "loss": record.objective.measure if record.objective.is_family else record.objective.name,
            "family": self.family,
            "link": record.objective.link,
            "exposure": record.exposure,
            "scale": record.predictor.transform.describe(self.target)
            if record.predictor.additive
            else self.target,
            "rows": record.statistics.rows,
            "validation": self.validation,
            "statistics": self.statistics,
            "terms": self.terms.to_dicts(),
            "coefficients": [  # JSON has no infinity, which ends an interval that is open.
                {name: None if value in (np.inf, -np.inf) else value for name, value in row.items()}
                for row in self.coefficients.to_dicts()
            ],
            **({"groups": self.groups.to_dicts()} if record.groups else {}),
            "outliers": self.outliers,
            "notes": self.notes,
            "evidence": asdict(record.evidence),
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON. A failure leaves any earlier file whole."""
        storage.save(self.record, path)

    def __repr__(self) -> str:
        return self.summary()


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` or `regresso fit --out` wrote."""
    return Model(storage.read(path))


def anova(small: Model, large: Model, *larger: Model) -> Any:
    """Test a model against a larger one that holds it, fitted to the same rows: `statistic`, `df` and `p_value`.

    With more models, the result is a list: each against the one before it.
    """
    if not all(isinstance(model, Model) for model in (small, large, *larger)):
        raise RegressoError("`anova` compares fitted models. For one model's terms, use `model.anova()`.")
    tests = [compared(first.record, second.record) for first, second in pairwise((small, large, *larger))]
    return tests if larger else tests[0]
