"""A few rows do not decide the automatic model, and it says what it does not know."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import regresso
from regresso.assess.held_out import cross_validate
from regresso.data import prepare
from regresso.data.rows import Rows
from regresso.data.training import Training
from regresso.learners.auto import learn
from regresso.model.checking import final_model
from regresso.model.job import open_job
from regresso.model.request import Request


@pytest.fixture
def streamed(monkeypatch):
    """Tables of some thousand rows are long, and their terms are chosen on a small sample."""
    monkeypatch.setattr(prepare, "LONG_ROWS", 3000)
    monkeypatch.setattr(prepare, "SAMPLE_ROWS", 2000)
    monkeypatch.setattr(learn, "KEPT_ROWS", 1600)


def houses(seed, n=1500):
    rng = np.random.default_rng(seed)
    area = np.r_[rng.lognormal(7.2, 0.3, n).clip(max=3500), 4700, 5100, 5600]
    price = 900 * area**0.72 * rng.lognormal(0, 0.1, n + 3)
    price[-3:] = 165_000
    return {"area": area, "price": price}


def width(model, table):
    return np.diff(model.predict_interval(table), axis=0)[0]


@pytest.mark.parametrize("seed", range(3))
def test_odd_rows_at_the_edge_do_not_bend_the_curve_and_the_total_is_kept(seed):
    table = houses(seed)
    model = regresso.fit(table, "price", folds="none")
    assert model.predict({"area": [4200]})[0] == pytest.approx(900 * 4200**0.72, rel=0.2)
    assert "3 rows with extreme `area`" in " ".join(model.notes)
    assert model.predict(table).sum() == pytest.approx(table["price"].sum(), rel=0.003)


def test_odd_rows_are_found_outside_the_sample(streamed):
    model = regresso.fit(houses(0, 12_000), "price", folds="none")
    assert model.predict({"area": [4700]})[0] > model.predict({"area": [3000]})[0]


def test_extremes_that_are_said_to_be_real_are_followed():
    model = regresso.fit(houses(0), "price", folds="none", keep_extremes=True)
    assert model.predict({"area": [5100]})[0] < 220_000


@pytest.mark.parametrize("law", [np.sqrt, np.square, np.tanh, np.sin, lambda x: -np.square(x - 6), np.log])
def test_a_lawful_sparse_edge_is_not_doubted(law):
    rng = np.random.default_rng(1)
    x = rng.lognormal(0, 0.8, 400)
    model = regresso.fit({"x": x, "y": law(x) + rng.normal(0, 0.05, 400) - 9}, "y", folds="none")
    assert "little weight" not in " ".join(model.notes)


@pytest.mark.parametrize(("kind", "loss"), [("text", "squared"), ("flag", "squared"), ("text", "huber")])
def test_a_rare_level_gets_its_own_slope(streamed, kind, loss):
    rng = np.random.default_rng(0)
    x, is_new = rng.uniform(0, 10, 20_000), np.arange(20_000) >= 19_970
    group = np.where(is_new, "new", rng.choice(["a", "b"], 20_000)) if kind == "text" else is_new * 1
    model = regresso.fit(
        {"x": x, "g": group, "y": np.where(is_new, -5 * x, x) + rng.normal(size=20_000)}, "y", loss=loss
    )
    assert model.predict({"x": [2, 8], "g": group[-2:]}) == pytest.approx([-10, -40], abs=2)


def test_the_search_sample_holds_the_heavy_rows():
    weights = np.where(np.arange(50_000) % 200, 1.0, 1000.0)
    training = Training.in_memory(Rows({"x": np.arange(50_000.0)}, np.zeros(50_000), weights))
    drawn = training.weighted_subsample(2000).sample
    assert drawn.count <= 2000 and np.count_nonzero(drawn.inputs["x"] % 200 == 0) == 250


def test_a_difference_stands_in_for_opposite_curves():
    rng = np.random.default_rng(0)
    length = rng.uniform(4, 8, 3000)
    breadth = length + rng.normal(0, 0.05, 3000)
    y = length + 2 * (np.sin(length) - np.sin(breadth)) * 5 + rng.normal(0, 0.1, 3000) - 10
    table = {"length": length, "breadth": breadth, "y": y}
    model = regresso.fit(table, "y")
    assert any(" - " in term for term in model.terms["term"]) and model.validation["rmse"] < 0.12
    apart = {"length": [5.0] * 3, "breadth": [4.2, 6, 7.5]}
    assert np.abs(model.predict(apart) + 5).max() < 2.5
    assert all("outside training range" in flag for flag in model.flags(apart))


def test_a_combination_that_was_never_seen_is_flagged_and_wide(tmp_path):
    rng = np.random.default_rng(0)
    x, shop = rng.uniform(0, 10, 4000), rng.choice(["a", "b", "c"], 4000)
    z, price = x + rng.normal(size=4000), np.where(shop == "a", 1, 3) * rng.random(4000)
    table = pl.DataFrame({"x": x, "z": z, "shop": shop, "price": price})
    table = table.with_columns(y=x + z - 4 * price + 3 * (shop == "a") + rng.normal(size=4000))
    regresso.fit(table[:3000], "y").save(tmp_path / "model.json")
    model = regresso.load(tmp_path / "model.json")
    new = {"x": [5, 1, 5], "z": [5, 9, 5], "shop": ["b", "b", "a"], "price": [2.5] * 3}
    flags, widths = model.flags(new), width(model, new)
    assert not flags[0] and all("unseen combination" in flag for flag in flags[1:])
    assert (widths[1:] > 1.5 * widths[0]).all()
    assert np.mean([bool(flag) for flag in model.flags(table[3000:])]) < 0.01


def test_a_level_seen_once_has_a_wider_interval_that_covers():
    rng = np.random.default_rng(0)
    shop, effect = np.r_[rng.integers(0, 20, 3000), np.arange(20, 220)], rng.normal(0, 3, 220)
    model = regresso.fit({"shop": [f"s{i}" for i in shop], "y": effect[shop] + rng.normal(size=3200)}, "y")
    again = np.arange(20, 220).repeat(10)
    fresh = {"shop": [f"s{i}" for i in again], "y": effect[again] + rng.normal(size=2000)}
    assert model.evaluate(fresh)["coverage"] == pytest.approx(0.9, abs=0.04)


def test_a_season_without_rows_is_a_gap():
    rng, days = np.random.default_rng(0), np.arange("2015-01-01", "2021-01-01", dtype="datetime64[D]")
    place = days.astype(int) % 365.2425
    days, place = days[place < 200], place[place < 200]
    model = regresso.fit({"day": days, "y": np.sin(place / 30) + rng.normal(0, 0.1, len(days))}, "y")
    new = {"day": np.array(["2018-03-01", "2018-10-15"], dtype="datetime64[D]")}
    assert ["day_of_year(day) in a gap" in flag for flag in model.flags(new)] == [False, True]
    assert width(model, new)[1] > 3 * width(model, new)[0]


@pytest.mark.parametrize(("rows", "long"), [(12, False), (2500, True)])
def test_copies_are_merged_in_tiny_and_in_long_tables(request, rows, long):
    if long:
        request.getfixturevalue("streamed")
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.random(rows), "id": rng.permutation(rows) * 7, "y": rng.normal(size=rows)})
    model = regresso.fit(pl.concat([table, table]), "y")
    assert model.validation["rmse"] > 0.5 and f"({rows:,} rows)" in " ".join(model.notes)


def test_the_seed_and_the_order_of_the_rows_do_not_move_the_model():
    rng = np.random.default_rng(0)
    a, b, c = rng.random((3, 6000))
    table = pl.DataFrame({"a": a, "b": b, "c": c, "y": np.sin(6 * a * b) + c * a + rng.normal(0, 0.3, 6000)})
    first, second = regresso.fit(table, "y"), regresso.fit(table.reverse(), "y", seed=5)
    assert first.predict(table) == pytest.approx(second.predict(table), abs=1e-6)


@pytest.mark.parametrize("can_resume", [True, False])
def test_a_final_fit_that_is_worse_than_the_folds_is_repaired_or_owned_up_to(can_resume):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 600)
    job = open_job({"x": x, "y": np.sin(x) + rng.normal(0, 0.1, 600)}, Request.of("y"))
    assessment = cross_validate(job.learn, job.training, job.task.options)
    if not can_resume:
        assessment.last = replace(assessment.last, resume=None)
    blind = job.request.entry.learner(replace(job.task, schemas={}))
    final, assessment = final_model(blind, assessment, job.training, job.task.options)
    assert bool(final.predictor.effects) == can_resume != bool(assessment.notes)


def test_a_parabola_that_tops_out_at_the_edge_is_followed():
    rng = np.random.default_rng(1)
    x = rng.lognormal(1, 0.7, 300)
    y = -np.square(x - 8) / 10 + rng.normal(0, 0.3, 300)
    assert regresso.fit({"x": x, "y": y}, "y", folds="none").predict({"x": [x.max()]})[0] == pytest.approx(
        y[x.argmax()], abs=1
    )


@pytest.mark.parametrize("model", ["auto", "blend"])
def test_beyond_doubted_rows_a_prediction_is_flagged_and_does_not_fall(model):
    fitted, new = regresso.fit(houses(0), "price", model=model), {"area": [3000, 5100]}
    assert np.diff(fitted.predict(new)) >= 0 and [bool(flag) for flag in fitted.flags(new)] == [False, True]


def test_a_difference_that_fits_worse_is_not_taken():
    rng = np.random.default_rng(0)
    a = rng.uniform(0, 30, 2000)
    b = a + rng.normal(0, 1, 2000)
    table = {"a": a, "b": b, "y": 10 * np.sin(a / 3) - 8 * np.sin(b / 3) + rng.normal(0, 0.2, 2000)}
    assert regresso.fit(table, "y", interactions=0, folds="none").evaluate(table)["rmse"] < 0.21


def test_rows_that_a_join_repeated_unevenly_are_copies():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"x": rng.random(300), "z": rng.random(300), "y": rng.normal(size=300)})
    assert regresso.fit(table[rng.integers(300, size=2400)], "y").validation["rmse"] > 0.85


def test_survey_weights_invent_no_detail():
    rng = np.random.default_rng(0)
    x, z, u = rng.normal(size=(3, 5000))
    table = {
        "x": x,
        "z": z,
        "u": u,
        "w": rng.lognormal(0, 1.3, 5000),
        "y": np.sin(x) + z + u + rng.normal(size=5000),
    }
    assert regresso.fit(table, "y", weights="w", folds="none").statistics["dof"] < 25


def test_intervals_cover_when_the_folds_choose_other_scales():
    coverages = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x, rank = rng.uniform(0, 40, 2300), rng.integers(3, size=2300)
        y = (80_000 + 500 * x + 20_000 * rank) * (1 + rng.normal(0, 0.08, 2300)) + rng.normal(0, 8000, 2300)
        table = pl.DataFrame({"x": x, "rank": rank.astype(str), "y": y})
        coverages.append(regresso.fit(table[:300], "y").evaluate(table[300:])["coverage"])
    assert min(coverages) > 0.83
