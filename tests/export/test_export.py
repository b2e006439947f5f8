import datetime as dt
import shutil
import sqlite3
import zipfile

import duckdb
import numpy as np
import polars as pl
import pytest
import sqlglot
from msgspec.structs import replace

import regresso
from regresso.bases import Levels, Line, Spline
from regresso.errors import RegressoError
from regresso.model.model import Model
from regresso.modelfile.plot_data import PlotData
from regresso.modelfile.results import TermSummary
from regresso.predictors.additive import Additive, Effect
from regresso.predictors.transform import TargetTransform
from regresso.terms.expression import Expression, column
from regresso.terms.term import Factor, Term
from tests.export.engines import on_duckdb, on_libreoffice, on_mysql, on_postgresql, on_python, on_sqlite
from tests.export.models import HOSTILE, NAMES, case, table

ENGINES = [on_sqlite, on_duckdb, on_python]


def check(found, model, frame):
    np.testing.assert_allclose(found, model.predict(frame), rtol=1e-9, atol=1e-9, equal_nan=False)


def rebuilt(model, effects, transform):
    terms = tuple(TermSummary(effect.term.name, "curve", 1.0) for effect in effects)
    ids = {}
    effects = [replace(effect, term_id=ids.setdefault(effect.term.name, len(ids))) for effect in effects]
    predictor = Additive(1.0, tuple(effects), transform)
    return Model(
        replace(model.record, predictor=predictor, terms=terms, intervals=None, plot_data=PlotData())
    )


def layered():
    """Random coefficients on a fine surface, a three-way term with a cycle, and a curved, capped transform."""
    (model, new), rng = case("lasso"), np.random.default_rng(3)

    def spline(argument, low, high, count, *options):
        return Factor((argument,), Spline(np.linspace(low, high, count), *options))

    hour, town = (
        Expression("hour", (column("when"),)),
        Factor((column("town"),), Levels(np.arange(1.0, 4), True)),
    )
    terms = [
        Term("fine", (spline(column("a"), -3, 3, 100, 1), spline(column("b"), 0.5, 3, 100, 1, False, True))),
        Term("three", (spline(hour, 0, 24, 6, 3, True, True), town, spline(column("gappy"), -2, 2, 4, 2))),
        Term("line", (Factor((column("a"),), Line(0.3, 2.0, (-5.0, 5.0)), (0.1,)), town)),
    ]
    effects = [Effect(term, rng.normal(size=term.size) / 2, 0.2) for term in terms]
    curve = Spline(np.linspace(0, 3, 5), 1)
    return rebuilt(
        model,
        effects,
        TargetTransform("sqrt", noise=0.1, correction=rng.normal(size=5) / 3, spline=curve, ceiling=5.0),
    ), new


def any_case(name):
    return layered() if name == "layered" else case(name)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", [*NAMES, "layered"])
def test_matches_predict(name, engine):
    check(engine(*any_case(name)), *any_case(name))


@pytest.mark.parametrize("name", [*NAMES, "layered"])
def test_matches_predict_on_postgresql(name, psql):
    check(on_postgresql(psql, *any_case(name)), *any_case(name))


@pytest.mark.parametrize("name", [*NAMES, "layered"])
def test_matches_predict_on_mysql(name, mysql):
    check(on_mysql(mysql, *any_case(name)), *any_case(name))


@pytest.mark.parametrize("name", ["smooths", "calendar", "hostile"])
def test_the_dialects_of_the_usual_engines(name, psql):
    model, new = case(name)
    check(on_sqlite(model, new, dialect="sqlite"), model, new)
    check(on_duckdb(model, new, "duckdb"), model, new)
    check(on_postgresql(psql, model, new, "PostgreSQL"), model, new)


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake", "spark", "mysql", "sqlserver"])
def test_a_warehouse_parses_names_as_names_and_levels_as_text(dialect):
    model, _ = case("hostile")
    tree = sqlglot.parse_one(
        model.export("sql", table="shop.sales", dialect=dialect), {"sqlserver": "tsql"}.get(dialect, dialect)
    )
    names = {part.name for part in tree.find_all(sqlglot.exp.Column) if part.table == "data"}
    texts = {part.name for part in tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)}
    assert names == {column.name for column in model.record.columns}
    assert {level.lower() for level in HOSTILE} <= texts


@pytest.mark.parametrize("name", ["functions", "calendar", "auto", "layered"])
def test_sql_server_gets_only_what_it_takes(name):
    query = any_case(name)[0].export("sql", dialect="SQL Server")
    tree, parts = sqlglot.parse_one(query, "tsql"), sqlglot.exp
    assert not any(
        isinstance(step.this.unnest(), parts.Predicate | parts.Connector)
        for step in tree.find_all(parts.Alias)
    )
    assert all(part.args.get("length") for part in tree.find_all(parts.Substring)) and "TANH" not in query

    def depth(part):
        return isinstance(part, parts.Case) + max(map(depth, part.iter_expressions()), default=0)

    assert depth(tree) <= 10


def test_many_levels_that_differ_where_one_has_a_space():
    labels = [f"{first}{last}" for first in "abcdefg" for last in ["", " x", *"0123456789"]]
    frame = pl.DataFrame({"g": labels * 2, "y": np.arange(168.0)})
    model = regresso.fit(frame, formula="y ~ g", folds="none")
    check(on_sqlite(model, frame), model, frame)


@pytest.mark.parametrize("dialect", [None, "sqlite"])
def test_a_view_scores_only_the_rows_that_are_asked_for(dialect):
    model, new = case("smooths")
    database, scored = sqlite3.connect(":memory:"), []
    database.create_function("exp", 1, lambda x: scored.append(x) or np.exp(x))
    new.with_row_index("id").to_pandas().to_sql("data", database)
    query = model.export("sql", dialect=dialect).replace("SELECT", "SELECT id,", 1)
    database.execute(f"CREATE VIEW scored AS {query}")
    check(database.execute("SELECT prediction FROM scored WHERE id = 5").fetchone(), model, new[5])
    for_one = len(scored)
    database.execute("SELECT prediction FROM scored").fetchall()
    assert 0 < for_one < len(scored) / 50


def test_rows_keep_their_order_when_duckdb_uses_threads():
    model = regresso.fit(
        {"g": ["a", "b"] * 5, "x": range(10), "y": np.arange(10.0) ** 2}, formula="y ~ g * x"
    )
    new = pl.DataFrame({"g": ["a", "b"] * 150_000, "x": np.arange(300_000.0)})
    database = duckdb.connect(config={"threads": 2}).register("given", new.to_arrow())
    database.execute("CREATE TABLE data AS FROM given")
    for dialect in (None, "duckdb"):
        check(database.execute(model.export("sql", dialect=dialect)).fetchnumpy()["prediction"], model, new)


def test_matches_predict_in_libreoffice(tmp_path):
    pytest.importorskip("openpyxl")
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    names = ["lines", "root", "functions", "calendar", "forecast", "hostile", "many_levels", "layered"]
    cases = {name: any_case(name) for name in names}
    for name, found in on_libreoffice(cases, tmp_path).items():
        check(found, *cases[name])


@pytest.mark.parametrize("engine", ENGINES)
def test_dates_across_four_centuries_and_in_other_zones(engine):
    model, _ = case("calendar")
    days = [str(dt.date(1800, 1, 1) + dt.timedelta(days)) for days in range(0, 146_097, 59)]
    check(engine(model, pl.DataFrame({"when": days})), model, {"when": days})
    moments = [
        "2022-03-01T00:30:00+02:00",
        "2022-02-28T22:30:00Z",
        "2022-02-28 19:00:00-03:30",
        "2022-02-28 22:30",
    ]
    check(engine(model, pl.DataFrame({"when": moments})), model, {"when": [moments[-1]] * 4})


@pytest.mark.parametrize("engine", ENGINES)
def test_numbers_held_as_text_or_integers_and_the_users_own_missing_marker(engine):
    train = pl.DataFrame({"x": [1, 2, -999, 4, 7, 9], "n": [2, 3, 5, 4, 7, 2], "y": [1.0, 2, 9, 4, 6, 9]})
    model = regresso.fit(train, formula="y ~ x + I(x / n)", missing=["-999", "néant"])
    new = pl.DataFrame({"x": ["3", "", "NA", "-999", "-999.0", "—", "néant", "1"], "n": [2] * 7 + [0]})
    check(engine(model, new), model, new)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_thousand_columns(engine):
    X = np.random.default_rng(0).normal(size=(20, 1000))
    frame = pl.DataFrame(X, [f"x{k}" for k in range(1000)])
    model = regresso.fit(frame.with_columns(y=X[:, 0]), "y", model="ridge", penalty=1.0, folds=2)
    check(engine(model, frame), model, frame)


def test_table_names_and_missing_columns():
    model, new = case("lines")
    check(on_sqlite(model, new, 'my "order"; --'), model, new)
    database = duckdb.connect()
    database.register("given", new.to_arrow())
    database.execute("CREATE SCHEMA shop; CREATE TABLE shop.sales AS FROM given")
    check(np.ravel(database.execute(model.export("sql", table="shop.sales")).fetchall()), model, new)
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        on_sqlite(model, new.drop("b"))


def test_python_takes_objects_and_names_a_bad_cell():
    (model, new), module = case("lasso"), {}
    exec(model.export("python"), module)
    check([module["predict"](row) for _, row in new.to_pandas().iterrows()], model, new)
    row = {name.upper(): value for name, value in new.row(-1, named=True).items()}
    check([module["predict"](row)], model, new.tail(1))
    with pytest.raises(ValueError, match="'a' holds '1x'"):
        module["predict"](row | {"A": "1x"})
    with pytest.raises(KeyError, match="no column"):
        module["predict"]({})


def test_a_workbook_keeps_names_out_of_formulas_and_within_excels_limits(tmp_path):
    for name in ("hostile", "smooths"):
        case(name)[0].export("excel", tmp_path / "m.xlsx")
        with zipfile.ZipFile(tmp_path / "m.xlsx") as book:
            sheets = "".join(book.read(f"xl/worksheets/sheet{k}.xml").decode() for k in (1, 2))
        formulas = [text.split("</f>")[0] for text in sheets.split("<f>")[1:]]
        assert formulas and max(map(len, formulas)) < 8192
        assert not any(word in sheets for word in ("<f>1+1", "DROP", 'a"b'))


def test_a_workbook_holds_markup_as_text(tmp_path):
    openpyxl, name, label = pytest.importorskip("openpyxl"), "<r><t>a</t>&</r>", "<r>b & c</r>"
    model = regresso.fit({name: [label, "d"] * 9, "y": np.arange(18.0) % 4}, "y", model="linear")
    model.export("excel", tmp_path / "m.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "m.xlsx")["Predict"]
    assert (sheet["A1"].value, sheet["A2"].value) == (name, label)


def test_files_and_refusals(tmp_path):
    model, _ = case("lines")
    assert model.export("sql", tmp_path / "m.sql") is None
    model.save(tmp_path / "m.json")
    assert (tmp_path / "m.sql").read_text("utf-8") == regresso.load(tmp_path / "m.json").export("sql")
    for arguments, message in [
        (["excel"], "needs a file"),
        (["SQLite"], "`sql`"),
        (["sql", None, ""], "name"),
        (["sql", None, "data", "snowflak"], "`snowflake`"),
        (["python", None, "data", "mysql"], "does not apply"),
    ]:
        with pytest.raises(RegressoError, match=message):
            model.export(*arguments)
    with pytest.raises(RegressoError, match="not a sum of terms"):
        regresso.fit(table(60, 0).select("y", "a"), "y", model="tree").export("sql")
