"""What the page says must agree with what the model predicts."""

import datetime as dt
import re
from html import unescape

import numpy as np
import polars as pl
import pytest

import regresso
from regresso.model.model import Model
from regresso.report.caveats import caveats
from regresso.report.chart import Dots
from regresso.report.charts.errors import error_charts
from regresso.report.charts.selection import Selection
from regresso.report.scales import distinct
from tests.present.test_profiles import people
from tests.report.pages import report
from tests.shared import reference


def sentences(model):
    found = re.findall(r"<div><b>([^<]*)</b> <span>([^<]*)</span>", model._repr_html_())
    return {unescape(name): unescape(words) for name, words in found}


def random_model(seed):
    """Columns lie far from zero and act together, so that main effects alone would mislead."""
    rng, n = np.random.default_rng(seed), 400
    a, b, g = rng.uniform(-1, 1, n), rng.normal(size=n), rng.choice(3, n, p=rng.dirichlet([6, 4, 2]))
    k = rng.normal(size=8)
    z = k[0] * a + k[1] * np.sin(3 * k[2] * a) + k[3] * b + k[4] * a * b + k[5] * g + k[6] * (g == 1) * a
    table = pl.DataFrame(
        {
            "y": np.exp(z / 4 + rng.normal(size=n) / 20),
            "a": 50 + 9 * a,
            "b": b - 70,
            "g": np.array(["p", "q", "r"])[g],
        }
    )
    options = [
        {"formula": "y ~ a * b + a * g"},
        {"formula": "log(y) ~ poly(a, 3) * g + b"},
        {"formula": "y ~ s(a) + a:b + b + g", "family": "gamma"},
        {"target": "y"},
        {"formula": "y ~ a * g + b", "loss": "huber"},
        {"target": "y", "model": "tree"},
    ][seed % 6]
    return regresso.fit(table, folds="none", **options), table


def falls(values):
    return (np.maximum.accumulate(values) - values).max()


@pytest.mark.parametrize("seed", range(24))
def test_every_sentence_about_direction_agrees_with_the_predictions(seed):
    model, table = random_model(seed)
    said = sentences(model)
    assert said
    for name, words in said.items():
        at = (
            ["p", "q", "r"]
            if name == "g"
            else np.linspace(*np.quantile(table[name], [0.02, 0.98]), 40).tolist()
        )
        rows = pl.DataFrame({name: at}).join(table.drop(name), how="cross", maintain_order="left")
        each = model.predict(rows).reshape(len(at), -1)
        values, (words, _, others) = (
            each.mean(axis=1),
            words.replace(" (may be chance)", "").partition("; depends on "),
        )
        # The made-up rows and the real ones may differ by a small share of what the column does to single rows.
        span, slack = np.ptp(values), 0.05 * np.ptp(each, axis=0).mean()
        if found := re.fullmatch("highest for (.), lowest for (.)", words):
            assert (
                values[at.index(found[1])] >= values.max() - slack
                and values[at.index(found[2])] <= values.min() + slack
            )
        elif found := re.fullmatch("(mostly )?(higher|lower) as it rises", words):
            values = values if found[2] == "higher" else -values
            assert values[-1] > values[0] - slack and falls(values) <= 0.3 * span * bool(found[1]) + slack
        elif found := re.fullmatch("(higher|lower) as it rises, with ups and downs", words):
            assert (values[-1] - values[0]) * (1 if found[1] == "higher" else -1) > span / 2 - slack
        elif found := re.fullmatch(
            "(rises, then falls|falls, then rises)(?:, and ends (higher|lower))?", words
        ):
            net = (values[-1] - values[0]) * (-1 if found[2] == "lower" else 1)
            assert net > 0.2 * span - slack if found[2] else abs(net) < 0.3 * span + slack
            values = values if words.startswith("rises") else -values
            peak = values.argmax()
            assert (
                0 < peak < 39 and max(falls(values[: peak + 1]), falls(-values[peak:])) <= 0.3 * span + slack
            )
        elif words == "goes up and down":
            assert min(falls(values), falls(-values)) > 0.2 * span - slack
        else:
            assert words in ("flat over most rows", "no effect on average") and span <= slack + 1e-12
        if others:
            assert (
                np.ptp(np.sign(each[each.mean(axis=1).argmax()] - each[each.mean(axis=1).argmin()])) == 2
                or span < slack
            )


def test_a_smoker_pays_more_and_the_interaction_is_two_lines():
    model = regresso.fit(
        people().with_columns(pl.col("charges") - 15_000 * (pl.col("smoker") == "yes")),
        formula="charges ~ age + bmi * smoker",
    )
    assert model.coefficients.filter(term="smoker[yes]")["estimate"].item() < 0
    assert sentences(model)["smoker"] == "highest for yes, lowest for no"
    (chart,) = Selection(model.record).pairs
    assert chart.title == "bmi, by smoker" and [label for label, _ in chart.legend] == ["no", "yes"]


def test_weight_lowers_mpg():
    model = regresso.fit(reference("tables/auto_mpg.csv"), formula="mpg ~ weight * model_year")
    assert sentences(model) == {"weight": "lower as it rises", "model_year": "higher as it rises"}


@pytest.mark.parametrize(
    ("peak", "ending"), [(0, ""), (0.3, ", and ends higher"), (-0.3, ", and ends lower")]
)
def test_a_peak_does_not_hide_a_net_change(peak, ending):
    x = np.linspace(-1, 1, 200)
    model = regresso.fit({"x": x, "y": -((x - peak) ** 2)}, formula="y ~ poly(x, 2)", folds="none")
    assert sentences(model) == {"x": f"rises, then falls{ending}"}


def test_groups_are_compared_on_their_own_rows():
    table = pl.read_csv(reference("panels/grunfeld.csv"))
    model = regresso.fit(table, formula="inv ~ value + capital", by="firm")
    (view,) = (own for own in Selection(model.record).leading.columns if own.variable.name == "firm")
    np.testing.assert_allclose(view.bands[0], table.group_by("firm").agg(pl.mean("inv")).sort("firm")["inv"])
    assert view.words == "highest for 1, lowest for 10"


def test_a_dates_caption_quotes_its_trend_as_such():
    days = [dt.date(2021, 1, 4) + dt.timedelta(days=k) for k in range(280)]
    table = {"day": days, "y": np.arange(280) + 700 * (np.arange(280) % 7 == 5)}
    model = regresso.fit(table, formula="y ~ day + C(weekday(day))", folds="none")
    (caption,) = (chart.caption for chart in Selection(model.record).columns if chart.title == "day")
    quoted = re.findall(r"([\d.]+) on ([\d-]+)", caption)
    assert caption.startswith("The trend, without its cycles,") and len(quoted) == 2
    assert all(float(value) == 100 + days.index(dt.date.fromisoformat(day)) for value, day in quoted)


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "rare ~ age", "family": "poisson"},
        {"formula": "rare ~ age"},
        {"formula": "charges ~ 1"},
        {"formula": "plain ~ age * bmi"},
    ],
    ids=str,
)
def test_a_right_model_gets_no_false_caveat(options):
    rng, table = np.random.default_rng(0), people(3000)
    table = table.with_columns(
        rare=rng.poisson((table["age"].to_numpy() - 10) / 300), plain=pl.col("age") + rng.normal(size=3000)
    )
    said = " ".join(caveats(regresso.fit(table, **options).record))
    assert not re.search("Errors are about|too high or too low|unstable", said)
    assert "terms may be chance" not in said or "age" in options["formula"]


def test_a_surface_that_lines_would_miss_is_a_map():
    x, z = np.random.default_rng(0).uniform(-2, 2, (2, 2000))
    for y, title in [(np.sin(2 * x) * np.sin(3 * z), "x and z"), (x * z + 3 * x, "x, by z")]:
        model = regresso.fit({"y": y, "x": x, "z": z}, formula="y ~ te(x, z, k=9)", folds="none")
        assert [chart.title for chart in Selection(model.record).pairs] == [title]


def test_a_forecast_has_its_history_its_band_and_named_cycles(tmp_path):
    months, rng = np.arange(96), np.random.default_rng(0)
    y = 100 + np.cumsum(1 + rng.normal(size=96)) + 9 * (months % 12 == 11)
    table = pl.DataFrame({"month": [dt.date(2010 + k // 12, k % 12 + 1, 1) for k in months], "y": y})
    model = regresso.fit(table, "y", time="month", folds=2)
    said = sentences(model)
    assert said["month"].endswith("higher over time") and said["month(month)"].startswith("highest for Dec")
    (view,), _ = Selection(model.record, model._rows.rows).series
    np.testing.assert_allclose(view.actual[1], y[-len(view.past) :])
    np.testing.assert_allclose(view.bands.T, model.forecast(len(view.future)).drop("month"), rtol=1e-12)
    text = report(Model(model.record), tmp_path).text
    assert (
        "averages of three rows" in text and "repeating the last" in text and "guessing the mean" not in text
    )


def test_each_dot_keeps_its_distance_from_the_diagonal():
    model = regresso.fit(reference("nist/Longley.csv"), "y", model="linear")
    dots = [
        mark for mark in error_charts(model.record.plot_data.errors, "y")[0].marks if isinstance(mark, Dots)
    ]
    misses = np.concatenate([mark.y - mark.x for mark in dots])
    assert np.abs(misses).mean() == pytest.approx(model.validation["mae"], rel=0.1)


def test_the_rows_that_the_page_warns_of_are_drawn_and_listed(tmp_path):
    table = people(12_000).with_columns(pl.col("charges") + 5e6 * (np.arange(12_000) == 4321))
    model = regresso.fit(table, formula="charges ~ age + bmi * smoker")
    model._learning = None
    text = report(model, tmp_path).text
    assert "of the squared error comes from 1 row" in text and "The largest miss is about 5,000,000" in text
    assert re.search(r"Cook's distance\s*row 4322", text)


def test_a_bad_quantile_fit_is_not_excused(tmp_path):
    table = people(200).with_columns(pl.col("bmi") * np.where(np.arange(200) == 7, 1e5, 1))
    options = {"formula": "charges ~ bmi + smoker", "loss": "quantile:0.9", "keep_extremes": True}
    bad, good = (
        report(Model(regresso.fit(own, **options).record), tmp_path).text for own in (table, people(200))
    )
    assert "Do not rely on it" in bad and "on purpose" not in bad
    assert "Do not rely on it" not in good and "on purpose" in good
    assert "90% of them should lie below zero" in good and "centre on zero" not in good


def test_a_formulas_analysis_is_shown(tmp_path):
    table = people(300)
    for formula, heading in [
        ("charges ~ bmi | region", "Fixed effect"),
        ("charges ~ smoker | bmi ~ age", "First stages"),
        ("charges ~ bmi + (1 | region)", "Variance components"),
    ]:
        model = Model(regresso.fit(table, formula=formula).record)
        text, test = report(model, tmp_path).text, model.anova().row(0, named=True)
        assert heading in text and f"{test['term']}{test['statistic']:.4g}" in text.replace(",", "")


def test_shortened_labels_stay_apart():
    rng = np.random.default_rng(0)
    for _ in range(200):
        labels = list({"".join(rng.choice(["north ", "a", "b"], 12, p=[0.8, 0.1, 0.1])) for _ in range(9)})
        short = distinct(labels, longest := int(rng.integers(10, 25)))
        assert len(set(short)) == len(labels) and max(map(len, short)) <= longest
