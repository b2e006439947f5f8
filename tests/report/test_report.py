import datetime as dt
import json
import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from msgspec.structs import asdict
from numpy.testing import assert_allclose, assert_array_equal

import regresso
from regresso.data.rows import Rows
from regresso.errors import ModelFileError
from regresso.linear.solution import Evidence
from regresso.model.model import Model
from regresso.modelfile.results import TermSummary
from regresso.predictors.base import BasePredictor
from regresso.predictors.transform import TargetTransform
from regresso.present.plot_data import even_bins, gather_plot_data
from regresso.report import scales
from tests.report.pages import Page, report


def houses(n, seed=0):
    rng = np.random.default_rng(seed)
    area, age, town = rng.uniform(30, 200, n), rng.uniform(0, 80, n), rng.integers(3, size=n)
    price = 3 * area + (age - 40) ** 2 / 9 + 40 * town + (town == 2) * (area - 115) + 8 * rng.normal(size=n)
    return pl.DataFrame(
        {"price": price, "area": area, "age": age, "town": np.array(["Ax", "By", "Cz"])[town]}
    )


def loaded(model):
    """Without the rows for a learning curve, which takes the time."""
    return Model(model.record)


def caveats(text):
    return text[text.index("What to distrust") : text.index("These are associations")]


@pytest.fixture(scope="module")
def model():
    return regresso.fit(houses(600), formula="price ~ area * town + poly(age)")


def test_words_come_first_and_tell_the_truth(model, tmp_path):
    page = report(model, tmp_path)
    headings = [
        "How good",
        "What drives",
        "What to distrust",
        "What it predicts",
        "Columns that act together",
        "What if",
        "Predicted against actual",
    ]
    headings += ["Residuals", "Q-Q", "Leverage", "largest misses", "Learning curve", "Choosing the degree"]
    headings += ["Std. error", "Tests of the terms", "What was done"]
    places = [page.text.index(heading) for heading in headings]
    assert places == sorted(places)
    for words in (
        "area higher as it rises",
        "falls, then rises",
        f"by {model.validation['mae']:.3g} on average",
    ):
        assert words in page.text
    assert "url(" not in page.html and "://" not in page.html


def test_a_loaded_model_reports_the_same_but_for_the_learning_curve(tmp_path):
    fresh = regresso.fit(houses(200), "price")
    fresh.save(tmp_path / "m.json")
    page = report(regresso.load(tmp_path / "m.json"), tmp_path)
    assert page.html == report(loaded(fresh), tmp_path).html and "saved model does not hold" in page.text


def test_the_printed_equation_of_a_straight_line_predicts(tmp_path):
    x = np.arange(50.0, 90)
    model = regresso.fit({"x": x, "y": 7 - 2 * x + np.random.default_rng(1).normal(size=40) / 9}, "y")
    found = re.search(r"y = (\S+) − (\S+) · x", report(loaded(model), tmp_path).text)
    assert_allclose(float(found[1]) - float(found[2]) * x, model.predict({"x": x}), rtol=1e-4)


def test_names_stay_text(tmp_path):
    names = [
        '<script>alert("x")</script>',
        "</style><img src=x onerror=1>",
        "{{ 7*7 }} `$\\x$ \x07",
        "=A1'\"&",
    ]
    table = houses(200).with_columns(pl.col("town").replace(["Ax", "By", "Cz"], names[1:]))
    model = loaded(regresso.fit(table.rename(dict(zip(table.columns, names))), names[0]))
    for page in (report(model, tmp_path), Page(model._repr_html_())):
        assert names[0] in page.text and names[1] in page.text and "\x07" not in page.html
    assert model.plot()._repr_png_().startswith(b"\x89PNG")


def test_the_notebook_card_styles_only_itself(model):
    html = model._repr_html_()
    selectors = re.findall(r"(?m)^([^{\n]+)\{", html[html.index("<style>") : html.index("</style>")])
    assert selectors and all(
        s.strip().startswith(".regresso") for group in selectors for s in group.split(",")
    )
    assert "area" in Page(html).text and len(html) < 8000


def test_each_doubt_appears_only_when_it_applies(model, tmp_path):
    table, noise = houses(400), np.random.default_rng(5).normal(size=400)
    cases = {
        "hardly better": (table.with_columns(price=noise), {}),
        "With only 30 rows": (table.head(30), {}),
        "area, rooms move almost in step": (table.with_columns(rooms=pl.col("area") / 9 + noise), {}),
        "times as large for the highest": (
            table.with_columns(price=pl.col("area") ** 2 * (1 + noise / 2)),
            {},
        ),
        "predicts a quantile": (table, {"loss": "quantile:0.9"}),
        "outlying rows": (table.with_columns(pl.col("price") + 9000 * (noise > 2)), {"loss": "huber"}),
        "too high or too low": (table.select("age", price=pl.col("age") ** 2), {}),
    }
    for words, (data, options) in cases.items():
        text = report(loaded(regresso.fit(data, "price", model="linear", **options)), tmp_path).text
        assert words in caveats(text).replace("rooms, area", "area, rooms")
    plain = report(loaded(model), tmp_path).text
    assert not [words for words in cases if words in plain]


WARNINGS = {
    "gives the target away": houses(99).with_columns(tax=pl.col("price") / 9),
    "give the target away": houses(99).with_columns(price=pl.col("area") - 2 * pl.col("age")),
    "too few rows to validate": houses(1),
    "standard errors are undefined": houses(3).drop("town"),
    "of the squared error comes from": houses(99).with_columns(pl.col("price") + 9000 * (np.arange(99) == 5)),
    "depend on each other": houses(99).with_columns(months=12 * pl.col("age")),
    "ran out of iterations": houses(99),
}


@pytest.mark.parametrize("words", WARNINGS)
def test_the_fits_own_warnings_stand_among_the_caveats(words, tmp_path, monkeypatch):
    """The page knows them by their wording, so one that is reworded must be added in `findings` too."""
    if "ran out" in words:
        monkeypatch.setattr(Evidence, "converged", property(lambda _: False, lambda *_: None))
    table = pl.concat([WARNINGS[words], WARNINGS[words].head(1).with_columns(price=None)])
    text = report(loaded(regresso.fit(table, "price", model="linear")), tmp_path).text
    steps = text[text.index("What was done") :]
    assert words in caveats(text) and words not in steps
    assert "Skipped 1 row" in steps and "Skipped" not in caveats(text)


@pytest.mark.parametrize("seed", range(24))
def test_odd_tables_give_a_sound_page(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n, size = [1, 2, 3, 10, 45, 120][seed % 6], 10.0 ** rng.choice([-60, -6, 0, 0, 9, 60])
    x = rng.choice([0, 1e9]) + rng.standard_cauchy(n).round(rng.integers(3))
    step = dt.timedelta(seconds=float(rng.choice([0.01, 60, 4000, 1e5, 1e7])))
    table = {
        "y": [np.full(n, size), size * rng.normal(size=n), size * np.exp(np.arange(n) / n * 9)][
            seed // 6 % 3
        ],
        "x": np.where(np.arange(n) % 7 == 3, np.nan, x * size),
        "rare": (np.arange(n) == 0) * 1.0,
        "when": [dt.datetime(1999, 12, 31, 23) + k * step for k in range(n)],
        "label": [f"{'long ' * 20 * (seed % 2)}{k}" for k in rng.integers(20, size=n)],
    }
    model = loaded(
        regresso.fit(table, "y", model=["auto", "linear", "ridge", "linear"][seed // 6], folds=None)
    )
    model.save(tmp_path / "m.json")
    assert "What was done" in report(model, tmp_path).text and Page(model._repr_html_()).text


def test_size_does_not_grow_with_the_rows(tmp_path):
    model = loaded(regresso.fit(houses(200_000), formula="price ~ area * town + age"))
    model.save(tmp_path / "m.json")
    assert len(report(model, tmp_path).html) < 150_000 and (tmp_path / "m.json").stat().st_size < 60_000


def test_counts_match_numpys_and_hold_no_row(model, tmp_path):
    table, plot_data = houses(600), model.record.plot_data
    misses = plot_data.errors.by_prediction
    assert misses.rows.sum() == plot_data.errors.actual.rows.sum() == 600
    (surface,) = regresso.fit(table, formula="price ~ te(area, age, k=4)").record.plot_data.coverage.values()
    edges = [bins.points for bins in surface.bins]
    assert_array_equal(surface.rows, np.histogram2d(table["area"], table["age"], edges)[0])
    model.save(tmp_path / "m.json")
    stored = json.dumps(json.loads((tmp_path / "m.json").read_text())["model"]["plot_data"])
    numbers = np.array(re.findall(r"-?\d+\.\d+(?:e-?\d+)?", stored), dtype=float)
    assert not np.isin(table.drop("town").to_numpy(), numbers).any()


def test_bins_cover_all_but_far_outliers():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x = rng.choice([0, 3, 1e12]) + rng.normal(size=rng.integers(1, 99)).round(
            rng.integers(3)
        ) * 10.0 ** rng.integers(-9, 9)
        bins = even_bins(x, 20)
        assert (bins.places(x) >= 0).all() and bins.size <= 22
    assert even_bins(np.append(rng.normal(size=999), 1e9), 20).points[-1] < 10


def test_a_damaged_portrait_is_refused_or_still_draws(model, tmp_path):
    model.save(tmp_path / "m.json")
    text, rng, refused = (tmp_path / "m.json").read_text(), np.random.default_rng(0), 0
    for _ in range(100):
        file = json.loads(text)
        inner = file["model"]["plot_data"]
        while True:
            outer, key = (
                inner,
                rng.choice(list(inner)) if isinstance(inner, dict) else rng.integers(len(inner)),
            )
            inner = outer[key]
            if not inner or not isinstance(inner, dict | list) or rng.random() < 0.15:
                break
        outer[key] = [0, -1, 999, 0.5, [], [1], True, None][rng.integers(8)]
        (tmp_path / "m.json").write_text(json.dumps(file))
        try:
            assert "What it predicts" in report(regresso.load(tmp_path / "m.json"), tmp_path).text
        except ModelFileError:
            refused += 1
    assert 20 < refused < 100


def test_a_robust_line_has_the_band_of_its_slope():
    table = houses(300)
    model = regresso.fit(table, "price", model="linear", loss="huber")
    curve, slope = model.effect("area"), model.coefficients.row(1, named=True)
    reach = (slope["upper"] - slope["estimate"]) * (curve["value"] - table["area"].mean()).abs()
    assert_allclose(curve["upper"] - curve["effect"], reach, rtol=1e-6)


class Opaque(BasePredictor, frozen=True):
    """All that a predictor which is no sum of terms offers."""

    transform = TargetTransform()

    def columns(self):
        return ["area", "town"]

    def factors(self):
        return []

    def predict(self, inputs, n_rows):
        return 2 * inputs["area"] + 10 * inputs["town"]


def test_other_predictors_get_partial_dependence(model):
    rng = np.random.default_rng(0)
    rows = Rows({"area": rng.uniform(30, 200, 900), "town": np.arange(900.0) % 3}, np.zeros(900))
    terms = TermSummary("area", "column", 9.0), TermSummary("town", "column", 1.0)
    plot_data = gather_plot_data(rows, 0, model.record.columns, Opaque(), None, terms)
    changes = {"predictor": Opaque(), "plot_data": plot_data, "terms": terms}
    other = Model(SimpleNamespace(**asdict(model.record) | changes))
    area, town = other.effect("area"), other.effect("town")
    assert_allclose(area["effect"], 2 * (area["value"] - rows.inputs["area"].mean()), atol=1)
    assert town["value"].to_list() == ["Ax", "By", "Cz"]
    assert_allclose(town["effect"], [-10, 0, 10], atol=1e-3)
    assert "highest for Cz, lowest for Ax" in Page(other._repr_html_()).text
    assert [panel.get_title("left") for panel in other.plot().axes] == ["area", "town"]


@pytest.mark.parametrize("learner", ["tree", "knn"])
def test_a_saved_model_without_terms_reports(learner, tmp_path):
    regresso.fit(houses(300), "price", model=learner).save(tmp_path / "m.json")
    page = report(regresso.load(tmp_path / "m.json"), tmp_path)
    assert re.search("area (mostly )?higher as it rises", page.text)
    assert ("form" in page.tags) == (learner == "tree")
    assert ("nearest training rows" in page.text) == (learner == "knn")
    assert ("pre" in page.tags) == (learner == "tree")


def test_ticks_stand_where_they_say():
    for at, label in scales.logarithmic(-1, 5, "").ticks + scales.logarithmic(-0.01, 0.02, "").ticks:
        assert float(label) == pytest.approx(np.exp(at))
    assert scales.dates(-10, 800).ticks[0] == (0, "Jan 1970")
    assert scales.dates(0.1, 0.9).ticks == [(0.25, "06:00"), (0.5, "12:00"), (0.75, "18:00")]
    assert [label for _, label in scales.linear(-5e4, 5e4).ticks] == ["−40k", "−20k", "0", "20k", "40k"]
