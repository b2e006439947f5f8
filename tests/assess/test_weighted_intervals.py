"""An interval follows its row's weight as far as the noise does."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import regresso
from regresso.cli.commands import app


def weighted(n, fixed, seed):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=n), rng.choice([1, 10, 100], n)
    return pl.DataFrame({"x": x, "w": w, "y": x + rng.normal(size=n) * np.sqrt(fixed + (1 - fixed) / w)})


@pytest.mark.parametrize("fixed", [0, 0.1, 1], ids=["averages", "in between", "survey"])
@pytest.mark.parametrize("model", ["auto", "linear", "ridge"])
def test_rows_of_every_weight_are_covered(model, fixed):
    fitted, new = (
        regresso.fit(weighted(4000, fixed, 0), "y", model=model, weights="w"),
        weighted(9000, fixed, 1),
    )
    lower, upper = fitted.predict_interval(new)
    inside = (lower <= new["y"].to_numpy()) & (new["y"].to_numpy() <= upper)
    assert [inside[new["w"] == w].mean() for w in (1, 10, 100)] == pytest.approx([0.9] * 3, abs=0.03)


def test_least_squares_has_the_textbook_interval_for_a_weight(tmp_path):
    table, new = weighted(200, 0, 0), weighted(6, 0, 1)
    regresso.fit(table, formula="y ~ x", weights="w").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    peer = sm.WLS(table["y"].to_numpy(), sm.add_constant(table["x"].to_numpy()), table["w"].to_numpy()).fit()

    def expected(weights):
        return (
            peer.get_prediction(np.c_[np.ones(6), new["x"]], weights=weights).conf_int(obs=True, alpha=0.1).T
        )

    assert_allclose(model.predict_interval(new), expected(new["w"].to_numpy()))
    for unknown in (new.drop("w"), new.with_columns(w=0), new.with_columns(w=np.nan)):
        assert_allclose(model.predict_interval(unknown), expected(np.full(6, table["w"].mean())))
    new.write_csv(tmp_path / "new.csv")
    done = CliRunner().invoke(app, ["predict", str(tmp_path / "m.json"), str(tmp_path / "new.csv")])
    assert_allclose(pl.read_csv(done.stdout.encode())["upper"], expected(new["w"].to_numpy())[1], rtol=1e-6)
