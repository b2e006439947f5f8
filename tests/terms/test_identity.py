import numpy as np
import pytest

from regresso.bases import Line
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import column
from regresso.terms.parser import parse
from regresso.terms.term import Factor, Term

NAMES = ["y", "t", "a", "b", "log(a)", "unit price"]
SPELLED = [
    "a",
    "log(a)",
    "`log(a)`",
    "s(`unit price`, k=5)",
    "fourier(t, period=7)",
    "fourier(t, period=7, order=2)",
    "fourier(t, period=7.0000001, order=2)",
    "poly(a, b, degree=2)",
    "rbf(a, k=9, width=0.5)",
    "I(a*1.0000001)",
    "I(a*1.0000002)",
    "I(a - (b - t))",
    "I((a + b)^2)",
    "I((-a)^2)",
    "I(-a^2)",
]


def pieces(terms):
    return parse(f"y ~ {terms}", NAMES).pieces


def test_pieces_are_spelled_out_as_a_formula_gives_them():
    assert [piece.spelled_out() for piece in pieces(" + ".join(SPELLED))] == SPELLED


@pytest.mark.parametrize(
    ("short", "long"),
    [
        ("s(a)", "s(a, k=20)"),
        ("te(a, b)", "te(a, b, 8)"),
        ("rbf(a)", "rbf(a, width=1, k=50)"),
        ("fourier(t, 7)", "fourier(t, order=3, period=7)"),
    ],
)
def test_an_option_at_its_default_makes_no_new_piece(short, long):
    assert pieces(f"{long} + {short}") == pieces(short)


def test_an_option_falls_back_on_its_default():
    (piece,) = pieces("fourier(t, 7)")
    assert (piece.option("period"), piece.option("order")) == (7, 3)


def additive(*labels_and_ids):
    factors = (Factor((column("a"),), Line()),)
    effects = (Effect(Term(label, factors), np.ones(1), term_id=term_id) for label, term_id in labels_and_ids)
    return Additive(0.0, tuple(effects), TargetTransform())


def test_layers_of_one_term_share_an_id():
    _, shares = additive(("p", 4), ("q", 1), ("p", 4)).explain({"a": np.array([3.0])}, 1)
    assert {label: share[0] for label, share in shares.items()} == {"p": 6, "q": 3}


def test_ids_and_labels_must_correspond():
    with pytest.raises(ValueError, match="two labels"):
        additive(("p", 0), ("q", 0))
    with pytest.raises(ValueError, match="same label"):
        additive(("p", 0), ("p", 1))
