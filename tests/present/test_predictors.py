"""What summaries and reports ask of a predictor, and that none of them reads a label for its meaning."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regresso
from regresso.learners.ensembles import encoding
from regresso.learners.ensembles import learn as ensemble_learning
from regresso.predictors import additive, ensemble
from regresso.report.caveats import caveats
from regresso.report.charts import errors
from regresso.report.svg import picture

RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=(3, 200))
CODES = np.arange(200.0) % 3
Y = np.exp(A + A * B / 3 + CODES + NOISE / 10)
TABLE = {"y": Y, "a": A, "b": B, "g": np.array(["p", "q", "r"])[CODES.astype(int)]}
INPUTS = {"a": A, "b": B, "g": CODES}


@pytest.fixture(scope="module")
def formula():
    return regresso.fit(TABLE, formula="log(y) ~ a + a:b + g")


@pytest.fixture(scope="module")
def tree():
    return regresso.fit(TABLE, "y", model="tree", folds=2)


def test_a_sum_of_terms_is_fitted_on_its_transformed_scale(formula):
    predictor = formula.record.predictor
    assert predictor.additive is predictor
    assert predictor.term_columns() == {"a": ["a"], "a:b": ["a", "b"], "g": ["g"]}
    assert [str(factor.arguments[0]) for factor in predictor.level_factors()] == ["g"]
    design = np.column_stack([A, A * B, np.eye(3)[CODES.astype(int)]])
    expected = design @ np.linalg.lstsq(design, np.log(Y))[0]
    assert_allclose(predictor.fitted_scale(INPUTS, Y, 200), [np.log(Y), expected], atol=1e-10)


def test_an_ensemble_is_fitted_on_the_targets_scale(tree):
    predictor = tree.record.predictor
    assert predictor.additive is None
    assert predictor.term_columns() == {"a": ["a"], "b": ["b"], "g": ["g"]}
    assert_allclose(predictor.fitted_scale(INPUTS, Y, 200), [Y, tree.predict(TABLE)])


def test_predictions_do_not_depend_on_the_size_of_pieces(formula, tree, monkeypatch):
    whole = [model.predict(TABLE) for model in (formula, tree)]
    monkeypatch.setattr(additive, "PIECE_ROWS", 7)
    monkeypatch.setattr(ensemble, "PIECE_CELLS", 20)
    assert_allclose([model.predict(TABLE) for model in (formula, tree)], whole, rtol=1e-14)


@pytest.mark.parametrize(("most_indicators", "features"), [(2, 1), (3, 3)])
def test_levels_become_indicators_only_while_they_are_few(most_indicators, features, monkeypatch):
    method, most_variables, _ = ensemble_learning.DISTANCE_METHODS["knn"]
    monkeypatch.setitem(ensemble_learning.DISTANCE_METHODS, "knn", (method, most_variables, most_indicators))
    monkeypatch.setattr(encoding, "RELEVANCE_TREES", 3)
    model = regresso.fit({"y": CODES**2, "g": TABLE["g"]}, "y", model="knn", folds=2)
    assert len(model.record.predictor.members[0].features) == features
    assert_allclose(model.predict(TABLE), CODES**2, atol=1e-12)


@pytest.mark.parametrize(("most_dots", "mark"), [(0, 'class="cells"'), (200, 'class="dot')])
def test_errors_are_dots_or_shaded_cells(formula, most_dots, mark, monkeypatch):
    monkeypatch.setattr(errors, "MOST_DOTS", most_dots)
    assert mark in picture(errors.error_charts(formula.record.plot_data.errors, "y")[0])


def test_inflation_is_reported_for_plain_columns_whatever_their_names():
    table = {"y": Y, "size [m^2]": A, "b": B, "a:b": A + B + NOISE / 50, "t": 100 + CODES + NOISE**2}
    model = regresso.fit(table, formula="y ~ `size [m^2]` + b + `a:b` + t^2 + t^3")
    (caveat,) = (text for text in caveats(model.record) if "nearly determine" in text)
    assert "`size [m^2]`" in caveat and "`a:b`" in caveat and "t^" not in caveat
