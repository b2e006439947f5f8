"""The limits that choose how an export is laid out change its text, and never its predictions."""

from functools import cache

import numpy as np
import pytest

import regresso
from regresso import graph
from regresso.bases import levels
from regresso.errors import RegressoError
from regresso.export import speller
from regresso.export.sql import query, words
from tests.export.engines import on_sqlite
from tests.export.models import awkward, table


@cache
def model():
    return regresso.fit(
        table(200, 0), formula="y ~ poly(a, 3) + b + gappy + town + C(size) + b:code", folds=2
    )


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (graph, "MOST_ADDENDS", 2),
        (levels, "MOST_COMPARED_CODES", 0),
        (speller, "MOST_HEIGHT", 2),
        (speller, "MOST_SIZE", 6),
        (query, "BLOCK_ENTRIES", 2),
        (words, "BRANCHES", 2),
        (words, "FLAT_CHOICES", 4),
    ],
)
def test_either_side_of_a_limit(module, limit, value, monkeypatch):
    usual = model().export("sql")
    expected = model().predict(awkward())
    np.testing.assert_allclose(on_sqlite(model(), awkward()), expected, rtol=1e-9)
    monkeypatch.setattr(module, limit, value)
    assert model().export("sql") != usual
    np.testing.assert_allclose(on_sqlite(model(), awkward()), expected, rtol=1e-9)


def test_a_query_with_too_many_columns_is_refused(monkeypatch):
    monkeypatch.setattr(query, "MOST_COLUMNS", 5)
    with pytest.raises(RegressoError, match="the limit is 5"):
        model().export("sql")
