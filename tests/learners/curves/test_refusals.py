import numpy as np
import pytest

import regresso
from regresso.errors import RegressoError
from tests.learners.curves.assays import assay, column, fitted

START = {"top": 1, "half": 1}


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (
            "y ~ top * x / (hlaf + x)",
            {"start": START},
            r"(?s)character 16: `hlaf` is neither.*mean `half`.*\n {19}\^",
        ),
        ("y ~ top * exp(-half / T)", {"start": START}, "`T` is neither a column nor a parameter"),
        ("y ~ top * x", {"start": START}, "`start` names `half`, which is no parameter"),
        ("y ~ top * y / half", {"start": START}, "`y` is the target"),
        ("y ~ top + half", {"start": START}, "uses no column"),
        ("y ~ top x", {"start": START}, "write a product as"),
        ("y ~ top * label / half", {"start": START}, "`label` holds text"),
        ("y ~ top * (x > half)", {"start": START}, "only jumps as `half` changes"),
        ("y ~ top * x / mean(half * x)", {"start": START}, "cannot hold a parameter"),
        (
            "y ~ top * log(x) + half",
            {"start": START},
            "undefined or infinite in 3 rows, such as where `x` is 0",
        ),
        ("y ~ top * __import__('os')", {"start": START}, "no function `__import__`"),
        ("y ~ logistic4(x) + w", {}, "must be all that follows"),
        ("y ~ w * logistic4(x)", {}, "must be all that follows"),
        ("y ~ logistic4(x, w)", {}, "takes one column"),
        ("y ~ logistic4(x - 1)", {}, "takes amounts"),
        ("y ~ exp_decay(x + 1e6)", {}, "Subtract the start"),
        ("y ~ logistic4(x)", {"start": "ec50"}, "by name"),
        ("y ~ logistic4(x)", {"start": "ec50=1,ec50=2"}, "twice"),
        ("y ~ logistic4(x)", {"start": {"ec50": np.nan}}, "finite number"),
        ("y ~ logistic4(x)", {"start": {"ec50": 5}, "bounds": "ec50=0:1"}, "outside its bounds"),
        ("y ~ logistic4(x)", {"bounds": {"ec50": (2, 1)}}, "a lower and an upper"),
        ("y ~ logistic4(x)", {"bounds": {"EC5": 1}}, "Did you mean `ec50`"),
        ("y ~ power_law(x)", {"bounds": "scale=1,exponent=1"}, "nothing is left"),
        ("y ~ logistic4(x)", {"family": "poisson"}, "takes no family"),
        ("y ~ logistic4(x)", {"incomplete": "fill"}, "complete rows"),
        ("y ~ logistic4(x)", {"model": "lasso"}, "cannot go with the lasso"),
        ("y ~ logistic4(x)", {"sigma": "x"}, r"3 rows \(first at row 1\): the standard deviation"),
        ("y ~ logistic4(x)", {"sigma": "sigma", "loss": "huber"}, "cannot go with"),
        ("y ~ logistic4(x)", {"sigma": "sigma", "weights": "w"}, "takes the place of `weights`"),
        ("y ~ logistic4(x)", {"weights": np.ones(27)}, "`weights` is the name of one column.*Add the values"),
        ("y ~ logistic4(x)", {"by": ["label", "run"]}, "`by` is the name of one column"),
        ("y ~ s(x)", {"sigma": "sigma"}, "plain terms"),
        ("y ~ x", {"bounds": "x=0:1"}, "go with the formula of a curve"),
    ],
)
def test_the_cause_is_named(formula, options, message):
    with pytest.raises(RegressoError, match=message):
        fitted(assay() | {"label": ["a", "b", "c"] * 9}, formula, **options)


def test_a_list_of_one_column_is_that_column():
    table = assay() | {"label": ["a", "b", "c"] * 9}
    listed, named = (
        fitted(table, "y ~ power_law(x)", by=by, weights=w) for by, w in [(["label"], ["w"]), ("label", "w")]
    )
    assert listed.coefficients.equals(named.coefficients)


def test_compare_names_the_option_that_it_refuses():
    with pytest.raises(RegressoError, match=r"takes no `sigma`\.$"):
        regresso.compare(assay(), "y", sigma="sigma")


def test_too_few_rows():
    with pytest.raises(RegressoError, match="4 parameters to fit, and only 3 rows"):
        fitted({"x": [1, 2, 3], "y": [1, 2, 4]})


def test_a_parameter_may_share_its_name_with_a_column_that_the_curve_does_not_use():
    x = np.arange(8.0)
    model = fitted({"t": x, "rate": 1 + 2 * np.exp(-x / 2), "plateau": x}, "rate ~ exp_decay(t)")
    np.testing.assert_allclose(column(model), [1, 2, 0.5], rtol=1e-12)
