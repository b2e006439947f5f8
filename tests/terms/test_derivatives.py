import numpy as np
import pytest

from regresso.terms.arithmetic import Arithmetic
from regresso.terms.derivatives import differentiated, linear_parameters
from regresso.terms.expression import FUNCTIONS
from regresso.terms.tokens import Tokens

X, THETA = np.array([0.11, 0.37, 0.62, 0.93]), np.array([0.7, 0.45])
TEXTS = [
    *(f"a * {name}(b * x + a / 9)" for name in FUNCTIONS),
    *(
        "x^a / b^x",
        "(a * x)^(b - x)",
        "(a - x)^2 + (b + x)^-1.5",
        "-a - -b * x",
        "(3 * a) % (b + x)",
        "asinh(a * x) - b",
    ),
    *(
        "min(a * x, b)",
        "max(a, x, b)",
        "ifelse(x < a, b * x, a^2)",
        "b * (x > a) + a",
        "a + 1 / (1 + (a * b / x)^2)",
    ),
]


def parsed(text, names="abx"):
    return Arithmetic(Tokens(text), list(names)).arithmetic()


@pytest.mark.parametrize("text", TEXTS)
def test_derivatives_agree_with_differences(text):
    expression = parsed(text)

    def value(theta):
        return expression.evaluate({"x": X, "a": np.full(4, theta[0]), "b": np.full(4, theta[1])})

    *slopes, found = differentiated(expression, ("a", "b"), ("a", "b"))(THETA, {"x": X})
    np.testing.assert_allclose(found, value(THETA), rtol=1e-15)
    for slope, step in zip(slopes, 1e-6 * np.eye(2)):
        np.testing.assert_allclose(
            slope, (value(THETA + step) - value(THETA - step)) / 2e-6, rtol=1e-7, atol=1e-9
        )


@pytest.mark.parametrize(
    ("text", "limits"),
    [
        ("a * x^b", [0, 0, 0]),
        ("a + 1 / (1 + (a / x)^b)", [1, 0, 0.7]),
        ("a / (1 + exp(b * log(x)))", [1, 0, 0.7]),
    ],
)
def test_at_zero_a_curve_and_its_derivatives_take_their_limits(text, limits):
    found = differentiated(parsed(text), ("a", "b"), ("a", "b"))(THETA, {"x": np.zeros(1)})
    assert [np.ravel(own)[0] for own in found] == limits


@pytest.mark.parametrize(
    ("text", "linear"),
    [
        ("a + (b - a) / (1 + c * x)", "ab"),
        ("a * b * x + c", "ac"),
        ("(a + b * x) / (1 + c * x)", "ab"),
        ("a * exp(a * x) + b^2 + ifelse(x < 1, c, 0)", "c"),
        ("ifelse(x < a, a, b) + max(c, x)", "b"),
    ],
)
def test_linear_parameters(text, linear):
    assert linear_parameters(parsed(text, "abcx"), "abc") == tuple(linear)
