"""An option either applies or is an error."""

import numpy as np
import pytest

import regresso
from regresso.learners.catalogue import MODELS

_rng = np.random.default_rng(0)
TABLE = {"a": _rng.random(60), "b": _rng.random(60), "y": _rng.normal(size=60)}
TAKEN_BY = {
    "interactions": (1, {"auto", "blend"}),
    "penalty": (1.0, {"ridge", "lasso"}),
    "one_se": (True, {"ridge", "lasso"}),
    "stderr": ("hc3", {"linear"}),
    "loss": ("huber", {"auto", "linear"}),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("option", TAKEN_BY)
def test_each_option_goes_with_the_models_that_use_it(option, model):
    value, models = TAKEN_BY[option]
    if model in models:
        assert regresso.fit(TABLE, "y", model=model, folds=2, **{option: value}).validation
    else:
        with pytest.raises(regresso.RegressoError, match=option):
            regresso.fit(TABLE, "y", model=model, **{option: value})


@pytest.mark.parametrize(
    "options, words",
    [
        ({"formula": "y ~ a + b", "interactions": 1}, r"write them as `a\*b`"),
        ({"formula": "y ~ s(a)", "interactions": 0}, "interactions"),
        ({"formula": "y ~ poly(a, 2)", "one_se": True}, "something to tune"),
        ({"target": "y", "model": "ridge", "penalty": 1, "one_se": True}, "something to tune"),
        ({"formula": "y ~ a", "model": "ridge", "stderr": "hc3"}, "stderr"),
        ({"formula": "y ~ a", "model": "tree"}, "not a formula"),
        ({"target": "y", "model": "blend", "folds": "none"}, "needs `folds`"),
    ],
    ids=str,
)
def test_an_option_that_cannot_apply_is_an_error(options, words):
    with pytest.raises(regresso.RegressoError, match=words):
        regresso.fit(TABLE, **options)


@pytest.mark.parametrize("function", [regresso.compare, regresso.learning_curve, regresso.validation_curve])
@pytest.mark.parametrize("options", [{"folds": "none"}, {"stderr": "hc3"}], ids=str)
def test_studies_refuse_what_they_would_ignore(function, options):
    with pytest.raises(regresso.RegressoError, match=next(iter(options))):
        function(TABLE, "y", **options)
