"""Long tables: the same model from any source, equal to independent fits on all rows, and nothing lost on failure."""

import io
import os
import resource
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from typer.testing import CliRunner

import regresso
from regresso import progress
from regresso.cli.commands import app
from regresso.data import prepare
from tests.long_tables import assert_same_model, sales

pytestmark = pytest.mark.usefixtures("small_limits")
TABLE = sales()
NEW = TABLE.gather_every(53)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    TABLE.write_csv(folder / "sales.csv")
    TABLE.write_parquet(folder / "sales.parquet")
    for number, part in enumerate(TABLE.iter_slices(1_700)):
        part.select(reversed(part.columns) if number else part.columns).write_csv(
            folder / f"part-{number}.csv"
        )
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y"},
        {"target": "y", "time": "day", "weights": "w", "interactions": 0},
        {"target": "y", "model": "linear", "group": "shop", "weights": "w"},
        {"target": "y", "model": "ridge"},
        {"target": "y", "model": "ridge", "time": "day"},
        {"target": "y", "model": "lasso", "weights": "w"},
        {"formula": "y ~ poly(size) + C(w) + town"},
        {"formula": "y ~ s(size) + day + shop"},
    ],
    ids=str,
)
def test_streamed_equals_in_memory(folder, options):
    expected = regresso.fit(TABLE, folds=3, **options)
    # The automatic forecast reads all of these rows as its series, and so takes no sample.
    is_forecast = "time" in options and "model" not in options
    assert ("on a sample of 2,000" in expected.notes[-1]) != is_forecast
    assert_same_model(regresso.fit(folder / "sales.csv", folds=3, **options), expected, NEW)


@pytest.mark.parametrize("form", ["parquet", "pattern", "list", "lazy", "dask"])
def test_every_kind_of_source(folder, form):
    data = {
        "parquet": lambda: folder / "sales.parquet",
        "pattern": lambda: str(folder / "part-*.csv"),
        "list": lambda: sorted(folder.glob("part-*.csv")),
        "lazy": lambda: pl.scan_csv(folder / "sales.csv"),
        "dask": lambda: pytest.importorskip("dask.dataframe").from_pandas(TABLE.to_pandas(), npartitions=5),
    }[form]()
    model, expected = (regresso.fit(source, "y", model="linear") for source in (data, TABLE))
    assert_same_model(model, expected, NEW)
    np.testing.assert_allclose(model.predict(data), model.predict(TABLE), atol=1e-12)
    found, whole = model.evaluate(data, details=True), model.evaluate(TABLE, details=True)
    assert [own["change"] for own in found.pop("drift")] == [own["change"] for own in whole.pop("drift")]
    for tenth, same in zip(found.pop("tenths"), whole.pop("tenths"), strict=True):
        assert tenth == pytest.approx(same, rel=1e-9)
    assert found == pytest.approx(whole, rel=1e-12)


def test_a_dask_array_is_a_table_as_its_array_is():
    array = TABLE.select("day", "size", "rain", "y").to_numpy()
    blocks = pytest.importorskip("dask.array").from_array(array, (1_300, 2))
    assert_same_model(*(regresso.fit(data, "x3", model="linear") for data in (blocks, array)), array[::53])


@pytest.mark.parametrize("stderr", ["classical", "hc3", "cluster"])
def test_least_squares_is_that_of_all_rows(folder, stderr):
    group = "shop" if stderr == "cluster" else None
    model = regresso.fit(
        folder / "sales.csv", formula="y ~ town + day + size", weights="w", stderr=stderr, group=group
    )
    rows = TABLE.filter(pl.col("w") > 0, pl.col("y").is_not_null()).to_pandas()
    kind = {"classical": "nonrobust", "hc3": "HC3"}.get(stderr, stderr)
    peer = smf.wls("y ~ town + day + size", rows, weights=rows.w).fit(
        cov_type=kind, cov_kwds=group and {"groups": rows.shop.factorize()[0]}
    )
    np.testing.assert_allclose(
        model.coefficients["estimate", "stderr"].to_numpy().T, [peer.params, peer.bse], rtol=1e-9
    )
    assert (model.statistics["rows"], model.statistics["r2"]) == (
        len(rows),
        pytest.approx(peer.rsquared, rel=1e-12),
    )


def test_an_ill_conditioned_stream_keeps_its_digits(tmp_path):
    x = np.repeat(np.arange(100.0, 121.0), 300)
    y = 1 + x + x**2 + x**3 + x**4
    pl.DataFrame({"x": x, "twice": 2 * x, "y": y}).write_csv(tmp_path / "t.csv")
    found = regresso.fit(tmp_path / "t.csv", formula="y ~ x + I(x^2) + I(x^3) + I(x^4)").coefficients[
        "estimate"
    ]
    np.testing.assert_allclose(found, 1, rtol=1e-9)
    shared = regresso.fit(tmp_path / "t.csv", formula="y ~ x + twice").coefficients["estimate"]
    np.testing.assert_allclose(shared[1:], np.polyfit(x - 110, y, 1)[0] * np.array([0.2, 0.4]), rtol=1e-9)


def test_a_log_target_is_smeared_over_all_rows(tmp_path):
    rows = TABLE.drop_nulls("y").with_columns(pl.col("y").exp())
    rows.write_csv(tmp_path / "t.csv")
    peer = smf.ols("np.log(y) ~ day", rows.to_pandas()).fit()
    expected = np.exp(peer.fittedvalues) * np.exp(peer.resid).mean()
    np.testing.assert_allclose(
        regresso.fit(tmp_path / "t.csv", formula="log(y) ~ day").predict(rows), expected, rtol=1e-9
    )


def test_knots_and_levels_are_those_of_the_whole_file(folder):
    model = regresso.fit(folder / "sales.csv", "y")
    rows = TABLE.drop_nulls("y")
    assert not any(model.flags(rows))
    knots = model.record.predictor.named["size"][0].term.factors[0].basis.knots
    assert (knots[0], knots[-1]) == (rows["size"].min(), 9.5)
    late = rows.filter(town="Rhyl")
    assert np.abs(model.predict(late) - late["y"].to_numpy()).max() < 1.5
    assert 0.88 < model.evaluate(rows)["coverage"] < 0.92 and model.validation["rmse"] == pytest.approx(
        0.5, rel=0.1
    )


def test_many_levels_learn_from_all_rows(tmp_path, monkeypatch):
    rows = sales(20_000, shops=900).with_columns(pl.col("y").exp())
    rows.write_csv(tmp_path / "t.csv")
    streamed = regresso.fit(tmp_path / "t.csv", "y", interactions=0, folds=2)
    assert "conjugate" in streamed.describe()["evidence"]["solver"]
    assert_same_model(streamed, regresso.fit(rows, "y", interactions=0, folds=2), rows[::50])
    monkeypatch.setattr(prepare, "LONG_ROWS", 10**9)
    gaps = np.log(streamed.predict(rows) / regresso.fit(rows, "y", interactions=0, folds=2).predict(rows))
    assert gaps.std() < 0.05  # The noise is 0.5, and the levels of a sample would be off by 0.3.


@pytest.mark.parametrize("is_long", [True, False])
def test_penalties_see_the_scale_of_all_rows(is_long, monkeypatch):
    from sklearn.linear_model import Ridge

    n, rng = 120_000, np.random.default_rng(0)
    monkeypatch.setattr(prepare, "LONG_ROWS", 3_000 if is_long else n)
    x = rng.lognormal(0, 2.5, n)
    y = x / x.std() + rng.normal(size=n)
    found = regresso.fit({"x": x, "y": y}, "y", model="ridge", penalty=1e5).coefficients["estimate"][1]
    assert found == pytest.approx(Ridge(1e5).fit(x[:, None] / x.std(), y).coef_[0] / x.std(), rel=1e-10)


def rare_jumps():
    rng = np.random.default_rng(1)
    x, jumps = rng.normal(size=30_000), np.isin(np.arange(30_000), np.arange(777, 30_000, 4_321))
    return x, jumps, x + 200 * jumps + rng.normal(0, 0.5, 30_000)


@pytest.mark.parametrize("model", ["linear", "ridge"])
def test_the_reported_error_counts_wild_rows_outside_the_sample(model):
    x, _, y = rare_jumps()
    found = regresso.fit({"x": x, "y": y}, "y", model=model, folds=5 if model == "ridge" else None)
    assert found.validation["rmse"] == pytest.approx(np.std(y - x), rel=0.01)


@pytest.mark.parametrize("usual", [0.0, np.nan])
def test_an_effect_that_the_sample_misses_is_fitted(usual):
    x, jumps, y = rare_jumps()
    table = {"x": x, "flag": np.where(jumps, 1.0, usual), "y": y}
    assert np.abs(regresso.fit(table, "y").predict(table) - y).max() < 3


def test_a_long_tail_of_levels_is_never_factorised():
    n, rng = 100_000, np.random.default_rng(2)
    codes, effects, x = (
        np.where(rng.random(n) < 0.08, rng.integers(1, 1_000, n), 0),
        rng.normal(size=1_000),
        rng.normal(size=n),
    )
    table = {"x": x, "code": [f"c{code}" for code in codes], "y": x + effects[codes] + rng.normal(0, 0.5, n)}
    model = regresso.fit(table, "y")
    assert "conjugate" in model.describe()["evidence"]["solver"]
    assert (
        np.std((model.predict(table) - x - effects[codes])[codes > 0]) < 0.22
    )  # Eight rows a level allow 0.18.


def test_faults_are_counted_over_all_parts(folder):
    wrong = TABLE.with_row_index().filter(pl.col("y").is_not_null(), pl.col("size") < -2.5)
    with pytest.raises(regresso.DataError, match=f"in {len(wrong)} rows .* line {wrong['index'][0] + 2}\\)"):
        regresso.fit(folder / "sales.csv", formula="y ~ sqrt(size + 2.5)")


def test_other_models_are_given_all_rows(folder):
    model = regresso.fit(folder / "sales.csv", "y", model="tree")
    assert "sample" not in " ".join(model.notes)
    np.testing.assert_allclose(model.predict(NEW), regresso.fit(TABLE, "y", model="tree").predict(NEW))


def test_predict_streams_rows_in_order(folder, tmp_path):
    model = regresso.fit(TABLE[:5_000], "y", model="linear")
    model.save(tmp_path / "m.json")
    for data in ("sales.csv", "part-*.csv", "sales.parquet"):
        done = CliRunner().invoke(app, ["predict", str(tmp_path / "m.json"), str(folder / data)])
        found = pl.read_csv(io.StringIO(done.stdout), infer_schema_length=None)
        assert found[:, :7].equals(TABLE) and "Flagged 3 rows: unseen level in town." in done.stderr
        np.testing.assert_allclose(found["prediction"], model.predict(TABLE), atol=1e-12)
    done = CliRunner().invoke(
        app,
        ["predict", str(tmp_path / "m.json"), str(folder / "part-*"), "--out", str(folder / "part-2.csv")],
    )
    assert "would overwrite the input" in str(done.exception)


def test_parts_that_read_a_date_differently_are_refused(tmp_path):
    model = regresso.fit(
        {"d": ["13/01/2020", "14/02/2020", "15/03/2020", "16/04/2020"], "y": [1, 2, 3, 5]},
        "y",
        model="linear",
    )
    (tmp_path / "t.csv").write_text("d,z\n" + "01/02/2020,1\n" * 9_000 + "01/25/2020,1\n" * 9_000)
    with pytest.raises(regresso.DataError, match="--date-order"):
        model.predict(tmp_path / "t.csv")


def test_progress_is_reported_and_an_interruption_stops_the_work(folder):
    heard = []
    with progress.listening(lambda *step: heard.append(step)):
        regresso.fit(folder / "sales.csv", "y", model="linear")
    shares = [share for step, share in heard if step == "Reading"]
    assert shares == sorted(shares) and shares[-1] == 1 and len(shares) > 3

    def interrupt(step, share):
        raise KeyboardInterrupt

    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        regresso.fit(folder / "sales.csv", "y")


def command(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "regresso", *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.parametrize("data", ["sales.csv", "part-*.csv"])
def test_a_full_disk_leaves_the_earlier_model_whole(folder, tmp_path, data):
    (out := tmp_path / "m.json").write_text("earlier")
    fit = command(
        "fit", folder / data, "--target", "y", "--model", "linear", "--out", out,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2_000, 2_000)),
    )  # fmt: skip
    message = fit.communicate()[1]
    assert fit.returncode == 2 and "too large" in message and "Traceback" not in message
    assert out.read_text() == "earlier" and os.listdir(tmp_path) == ["m.json"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_fit_leaves_the_earlier_model_whole(tmp_path, stop):
    (out := tmp_path / "m.json").write_text("earlier")
    os.mkfifo(pipe := tmp_path / "rows")
    fit = command(
        "fit", pipe, "--target", "y", "--out", out, env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )  # fmt: skip
    with pipe.open("w") as rows:  # This opens once the fit is reading.
        rows.write("x,y\n1,2\n")
        rows.flush()
        fit.send_signal(stop)
    message = fit.communicate()[1]
    assert fit.returncode in (128 + stop, -stop) and "Traceback" not in message
    assert out.read_text() == "earlier" and sorted(os.listdir(tmp_path)) == ["m.json", "rows"]
