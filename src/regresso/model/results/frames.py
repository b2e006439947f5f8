"""A model's tables as columns, and columns as a Polars frame."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from regresso.errors import RegressoError
from regresso.inference.hypotheses import tested
from regresso.model.results.testing import analysis_of, covariance_of
from regresso.modelfile.record import ModelRecord
from regresso.terms.labels import level_labels

if TYPE_CHECKING:
    import polars as pl

# Text is a list, and numbers are an array in which NaN stands for undefined.
Columns = dict[str, Any]


def frame_of(columns: Columns) -> "pl.DataFrame":
    import polars as pl

    return pl.DataFrame(
        [
            pl.Series(name, values, pl.String if isinstance(values, list) else None, nan_to_null=True)
            for name, values in columns.items()
        ]
    )


def _fields(items: Any, *names: str) -> Columns:
    return {name: np.array([getattr(item, name) for item in items], dtype=np.float64) for name in names}


def coefficient_columns(record: ModelRecord, level: float) -> Columns:
    return {"term": list(record.coefficients.terms), **record.coefficients.columns(level)}


def inflation_columns(record: ModelRecord) -> Columns:
    found = record.coefficients
    values, first = (
        np.array(found.inflation or [None] * len(found.terms), dtype=np.float64),
        int(found.has_intercept),
    )
    return {"term": list(found.terms[first:]), "vif": values[first:]}


def term_columns(record: ModelRecord) -> Columns:
    terms = record.terms
    names = {"term": [term.name for term in terms], "shape": [term.shape for term in terms]}
    return names | _fields(terms, "importance", "dof")


def anova_columns(record: ModelRecord) -> Columns:
    if record.predictor.curve:
        raise RegressoError(
            "A curve has no terms to test. Test its parameters with `model.test`, "
            "or set it against a simpler curve with `regresso.anova`."
        )
    tests = analysis_of(record, "`anova`").terms
    return {"term": [test.term for test in tests], **_fields(tests, "df", "statistic", "p_value")}


def covariance_columns(record: ModelRecord) -> Columns:
    """A coefficient that is itself called `term` is written in backticks."""
    labels = list(record.coefficients.terms)
    return {"term": labels} | {
        f"`{label}`" if label == "term" else label: values
        for label, values in zip(labels, covariance_of(record))
    }


def component_columns(record: ModelRecord) -> Columns:
    """The residual comes last. `correlation` is with the group's first term."""
    found = analysis_of(record, "`variance_components`").components
    deviations = np.array(
        [*(own.deviation for own in found), record.statistics.residual_sd], dtype=np.float64
    )
    return {
        "group": [*(own.group for own in found), "residual"],
        "term": [*(own.term for own in found), ""],
        "variance": deviations**2,
        "sd": deviations,
        "correlation": np.array([*((*own.correlations, None)[0] for own in found), None], dtype=np.float64),
    }


def random_effect_columns(record: ModelRecord) -> Columns:
    """Each level's predicted departure from the fixed coefficients."""
    components = analysis_of(record, "`random_effects`").components
    effects = [effect for effect in record.additive("Random effects").effects if effect.is_fine]
    schemas, remaining = {column.name: column for column in record.columns}, iter(components)
    columns: Columns = {"group": [], "level": [], "term": [], "estimate": np.empty(0)}
    for effect in effects:
        levels = level_labels(effect.term.factors[0], schemas)
        for values, component in zip(effect.coef.reshape(len(levels), -1).T, remaining):
            columns["group"] += [component.group] * len(levels)
            columns["level"] += levels
            columns["term"] += [component.term] * len(levels)
            columns["estimate"] = np.append(columns["estimate"], values)
    return columns


def test_columns(record: ModelRecord, hypothesis: str | Sequence[str]) -> Columns:
    analysis_of(record, "`test`")
    found = tested(record.coefficients, hypothesis)
    names = ("estimate", "stderr", "statistic", "df", "p_value")
    return {name: np.array([found[name]], dtype=np.float64) for name in names if name in found}
