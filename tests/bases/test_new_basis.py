"""A basis that the library has never heard of is fitted, reported, drawn and exported through its own methods."""

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

import regresso
from regresso import graph
from regresso.bases.base import BaseBasis
from regresso.errors import RegressoError
from regresso.learners.terms.coefficients import conversion_of
from regresso.linalg.designs.terms import Values
from regresso.model.model import Model
from regresso.modelfile.plot_data import PlotData
from regresso.modelfile.results import TermSummary
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.present.importance import shape_of
from regresso.terms.expression import column
from regresso.terms.term import Factor, Term
from tests.export.engines import on_python, on_sqlite
from tests.report.pages import report

X = np.linspace(0, 4, 41)
TABLE = pl.DataFrame({"x": X, "z": np.cos(7 * X), "y": np.sin(X)})


class Hinges(BaseBasis, frozen=True, tag="hinges"):
    knots: np.ndarray

    @property
    def size(self):
        return len(self.knots)

    def evaluate(self, x):
        return Values(np.maximum(x - self.knots[:, None], 0))

    def export_columns(self, x):
        return [graph.most(x - knot, 0) for knot in self.knots]


HINGES = Hinges(np.array([1.0, 3.0]))
CURVE = Term("hinges(x)", (Factor((column("x"),), HINGES),))
SURFACE = Term("surface", (*CURVE.factors, Factor((column("z"),), Hinges(np.zeros(1)))))


def curve(x):
    return 2 * np.maximum(x - 1, 0) - 5 * np.maximum(x - 3, 0)


def model_with(*effects):
    record = regresso.fit(TABLE, "y", model="linear").record
    terms = tuple(TermSummary(effect.term.name, shape_of([effect]), 1.0) for effect in effects)
    predictor = Additive(0.5, effects, TargetTransform())
    return Model(
        replace(
            record, predictor=predictor, terms=terms, intervals=None, covariance=None, plot_data=PlotData()
        )
    )


@pytest.fixture(scope="module")
def model():
    return model_with(Effect(CURVE, np.array([2.0, -5.0])), Effect(SURFACE, np.array([0.0, 1.0]), term_id=1))


@pytest.mark.parametrize("engine", [Model.predict, on_sqlite, on_python])
def test_it_predicts_and_exports_alone_and_in_a_product(model, engine):
    surface = np.maximum(X - 3, 0) * np.maximum(np.cos(7 * X), 0)
    assert_allclose(engine(model, TABLE), 0.5 + curve(X) + surface, atol=1e-12)


def test_it_is_tabulated_and_drawn(model, tmp_path):
    table = model.effect("hinges(x)")
    assert (table["value"].min(), table["value"].max()) == (0, 4)
    assert_allclose(table["effect"], curve(table["value"].to_numpy()), atol=1e-12)
    assert model.terms["shape"].to_list() == ["curve", "interaction"]
    assert [panel.get_title("left") for panel in model.plot().axes[:2]] == ["x", "z"]
    assert "x rises, then falls" in report(model, tmp_path).text


def test_it_has_a_prior_and_labelled_coefficients():
    modes = HINGES.modes(np.ones(2), alone=True)
    (variances,) = modes.components.values()
    assert_allclose(modes.matrix * variances @ modes.matrix.T, np.eye(2))
    assert conversion_of(CURVE, {}, {}, None, penalised=False).labels == ["x[1]", "x[2]"]


def test_a_basis_without_arithmetic_refuses_to_export():
    class Unwritten(Hinges, frozen=True, tag="unwritten"):
        export_columns = BaseBasis.export_columns

    term = Term("t", (Factor((column("x"),), Unwritten(np.ones(1))),))
    with pytest.raises(RegressoError, match="Unwritten basis cannot be exported"):
        model_with(Effect(term, np.ones(1))).export("sql")
