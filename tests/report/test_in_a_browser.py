"""The page as Chromium shows it. The what-if panel is checked against `predict` and `predict_interval`."""

import datetime as dt

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import regresso
from regresso.model.model import Model
from tests.report.browser import LAPTOP, PHONE, answers, chromium, opened

AWKWARD = ["</script><script>alert(1)</script>", 'O\'Hara "&amp;" \\', "__proto__", "${x}`<!--", "Köln 東京"]
LONG = [
    f"The long name of a regional office, number {k} of those in the north-eastern district" for k in range(3)
]


def table(n=400, seed=0):
    rng = np.random.default_rng(seed)
    a, b, town = rng.normal(size=n), rng.uniform(0.5, 3, n), rng.integers(5, size=n)
    gappy, years = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)), rng.uniform(0.2, 3, n)
    z = 1 + np.sin(a) + 0.3 * b * (town == 1) + town / 5 + np.nan_to_num(gappy, nan=1) / 4
    return pl.DataFrame(
        {
            "y": np.exp(z + rng.normal(size=n) * b / 12),
            "count": rng.poisson(np.exp(z) * years * rng.gamma(5, 0.2, n)),
            "amount": rng.gamma(rng.poisson(np.exp(z) / 4) * 2 + 1e-9, 1).round(4),
            "share": rng.binomial(12, 1 / (1 + np.exp(1 - z))) / 12,
            "trials": np.full(n, 12),
            "a": a,
            "b": b,
            "gappy": pl.Series(gappy, nan_to_null=True),
            "years": years,
            "</script>": np.array(AWKWARD)[town],
            "office": rng.choice(LONG, n),
            "size": rng.integers(3, size=n),
            "when": [dt.date(2020, 1, 6) + dt.timedelta(days=int(k)) for k in rng.permutation(n)],
        }
    )


def new_rows():
    """Ordinary ones, then with one cell missing, unseen or out of range."""
    rows = table(22, 1).to_dicts()
    changes = {
        "a": [None, -9.0, 30.0],
        "b": [None, -1.0, 12.0],
        "gappy": [None, 7.0],
        "</script>": [None, "Paris"],
        "size": [None, 9],
        "years": [None],
        "trials": [None, 3],
        "when": [None, dt.date(2021, 3, 1), dt.date(2031, 2, 28)],
    }
    for row, (name, value) in zip(rows, [(key, own) for key in changes for own in changes[key]]):
        row[name] = value
    return pl.DataFrame(rows)


TERMS, COLUMNS = "a + b * `</script>` + office", ["a", "b", "gappy", "</script>", "office", "size"]
MODELS = {
    "least squares": {"formula": f"y ~ {TERMS} + C(size) + when"},
    "logarithm": {"formula": "log(y) ~ poly(a, 3) + log(b) + `</script>`", "weights": "years"},
    "smooths": {"formula": "sqrt(y) ~ s(a) + te(a, b, k=4) + C(weekday(when))", "folds": 2},
    "automatic": {"target": "y", "folds": 2},
    "quantile": {"formula": f"y ~ {TERMS}", "loss": "quantile:0.8", "weights": "b"},
    "lasso": {"target": "y", "model": "lasso", "folds": 2},
    "poisson": {"formula": f"count ~ {TERMS}", "family": "poisson", "exposure": "years"},
    "negative binomial": {"formula": "count ~ a + offset(log(years))", "family": "negative-binomial"},
    "gamma": {"formula": f"y ~ {TERMS}", "family": "gamma", "weights": "years"},
    "tweedie": {"formula": "amount ~ a + `</script>`", "family": "tweedie:1.4"},
    "binomial": {"formula": "share ~ a + `</script>`", "family": "binomial", "weights": "trials"},
    "fixed effects": {"formula": "y ~ a + b | `</script>` + size"},
    "random effects": {"formula": "y ~ a + (1 + b | `</script>`)"},
    "curve": {"formula": "y ~ p * exp(q * a) + r * b", "start": "p=1,q=1,r=0", "sigma": "years"},
    "by groups": {"formula": "y ~ a + b", "by": "office", "weights": "years"},
    "forecast": {"target": "y", "time": "when", "folds": "none"},
    "tree": {"target": "y", "model": "tree", "folds": 2},
    "blend": {"target": "y", "model": "blend", "increasing": ["b"], "folds": 2},
}


def fitted(name):
    options = MODELS[name]
    columns = (
        ["y", "when", "b"] if "time" in options else ["y", *COLUMNS] if "target" in options else pl.all()
    )
    return Model(regresso.fit(table().select(columns), **options).record)


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.mark.parametrize("name", MODELS)
def test_the_panel_predicts_as_the_model_does(name, browser, tmp_path):
    model, rows = fitted(name), new_rows()
    model.report(tmp_path / "r.html")
    with opened(browser, tmp_path / "r.html") as page:
        start = float(page.evaluate("document.forms[0].dataset.prediction"))
        predictions, lower, upper, moved = answers(page, rows)
    assert_allclose(predictions, model.predict(rows), rtol=1e-9, atol=1e-12)
    known = np.isfinite(predictions)
    # Tweedie's quantiles are found to seven digits, and a curve's slopes by differences.
    rtol = 1e-6 if name in ("tweedie", "curve") else 1e-9
    assert_allclose(
        [lower[known], upper[known]], np.array(model.predict_interval(rows))[:, known], rtol, 1e-9
    )
    assert_allclose(start + moved[known], predictions[known], rtol=1e-9, atol=1e-9)


def test_one_of_many_levels_is_typed(browser, tmp_path):
    shops = np.arange(3000) % 1000
    names = [f"Shop <{k}>" for k in shops]
    model = regresso.fit(
        {"y": np.sin(shops) + np.arange(3000) / 3000, "x": np.arange(3000), "shop": names},
        formula="y ~ x | shop",
    )
    model.report(tmp_path / "r.html")
    rows = pl.DataFrame({"x": [1, 2, 3, 4], "shop": ["Shop <7>", " shop  <999> ", "Shop", None]})
    with opened(browser, tmp_path / "r.html") as page:
        assert_allclose(answers(page, rows)[0], model.predict(rows), rtol=1e-9)
        assert "shop was never missing" in page.inner_text(".doubts")


def test_rare_levels_share_a_width(browser, tmp_path):
    rng = np.random.default_rng(0)
    shops = np.append(np.arange(120) // 3, np.full(200, 40))
    x, noise = rng.normal(size=(2, len(shops)))
    data = {"y": x + noise * np.where(shops == 40, 5, 1), "x": x, "shop": [f"Shop {k}" for k in shops]}
    regresso.fit(data, target="y", model="ridge").save(tmp_path / "m.json")
    model = regresso.load(tmp_path / "m.json")
    model.report(tmp_path / "r.html")
    rows = pl.DataFrame({"x": [0, 0, 0, 0], "shop": ["Shop 40", "Shop 7", "Paris", None]})
    lower, upper = model.predict_interval(rows)
    assert ((upper - lower)[0] > 3 * (upper - lower)[1:]).all()
    with opened(browser, tmp_path / "r.html") as page:
        assert_allclose(answers(page, rows)[1:3], [lower, upper], rtol=1e-9)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "r.html"
    regresso.fit(table(), **MODELS["least squares"]).report(path)
    return path


def test_typing_moves_the_answer_and_starting_again_restores_it(browser, path):
    with opened(browser, path) as page:
        start = page.inner_text(".prediction")
        page.get_by_role("spinbutton", name="a ").fill("30")
        assert page.inner_text(".prediction") != start and page.inner_text(".moves b") == "a"
        assert "a is outside the range" in page.inner_text(".doubts")
        page.get_by_role("button").click()
        page.wait_for_selector(".moves b", state="detached")
        assert page.inner_text(".prediction") == start


def test_a_tap_gives_the_value_and_the_whole_name(browser, path):
    with opened(browser, path, PHONE, has_touch=True) as page:
        chart = (
            page.locator("figure", has=page.get_by_role("heading", name="office", exact=True))
            .locator("svg")
            .first
        )
        labels = [text for text in chart.locator("text").all_text_contents() if "…" in text]
        assert len(set(labels)) == 3
        chart.tap()
        name, _, values = page.inner_text(".tip").rpartition(": ")
    profile = fitted("least squares").profile("office").filter(office=name)
    assert float(values.split()[0]) == pytest.approx(profile["prediction"].item(), rel=1e-3)


def test_long_numbers_are_not_broken(browser, tmp_path):
    rows = table().with_columns(pl.col("y") * 1e8)
    model = Model(regresso.fit(rows, formula="y ~ s(a) + b * office", folds="none").record)
    model.evaluate(rows, by="office", report=tmp_path / "r.html")
    with opened(browser, tmp_path / "r.html", LAPTOP) as page:
        heights = page.eval_on_selector_all(".scores b", "found => found.map(b => b.offsetHeight)")
    assert len(heights) == 6 and len(set(heights)) == 1


def test_it_reads_with_scripts_off_and_in_the_dark(browser, path):
    with opened(browser, path) as page:
        live, light = page.inner_text(".prediction"), page.evaluate("getComputedStyle(document.body).color")
    with opened(browser, path, java_script_enabled=False, color_scheme="dark") as page:
        assert float(page.inner_text(".prediction")) == pytest.approx(float(live), rel=1e-3)
        assert page.locator("#what-if select").first.is_disabled() and page.locator("figure").count() > 8
        assert page.evaluate("getComputedStyle(document.body).color") != light
