import io
import json
import os
import pickle
import subprocess
import sys
from functools import reduce
from operator import getitem
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regresso
from regresso.cli import main
from tests.shared import ROOT

MESSY = ROOT / "tests" / "tables" / "messy"


@pytest.fixture
def run(monkeypatch, capfd, tmp_path):
    """Run the command in this process, in a folder that holds houses.csv."""
    monkeypatch.chdir(tmp_path)
    Path("houses.csv").write_bytes((MESSY / "clean.csv").read_bytes())

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["regresso", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capfd.readouterr()

    return command


@pytest.mark.parametrize("model", ["auto", "linear", "ridge", "lasso"])
def test_fit_predict_evaluate(run, model):
    code, out, _ = run("fit", "houses.csv", "--target", "price", "--model", model, "--out", "m.json")
    assert code == 0 and "for predicting the mean" in out and out.index("area") < out.index("town")
    Path("new.csv").write_text(
        "note;town;area;sold\n=x;Paris;9000,5;2023-05-02\nb;köln;100;2023-05-02\n", encoding="utf-8"
    )
    code, out, err = run("predict", "m.json", "new.csv", "--explain")
    scored = pl.read_csv(io.StringIO(out))
    assert scored.columns[:8] == ["note", "town", "area", "sold", "prediction", "lower", "upper", "flags"]
    assert scored["flags"][0] == "area above training range; unseen level in town" and not scored["flags"][1]
    assert "1 row: unseen level in town" in err
    assert_array_equal(
        scored["prediction"], regresso.fit("houses.csv", "price", model=model).predict("new.csv")
    )
    assert_allclose(scored[:, 8:].sum_horizontal(), scored["prediction"])
    found = json.loads(run("evaluate", "m.json", "houses.csv", "--json")[1])
    assert (
        list(found)[:6] == ["rows", "rmse", "mae", "r2", "coverage", "bias"]
        and found["rows"] == 60
        and found["r2"] > 0.9
    )
    assert (
        json.loads(run("fit", "houses.csv", "--target", "price", "--model", model, "--json")[1])["model"]
        == model
    )


@pytest.mark.parametrize("name, expected", json.loads((MESSY / "expected.json").read_text()).items())
def test_messy_files(run, name, expected):
    code, _, err = run("fit", MESSY / name, "--target", "price", "--model", "linear", "--out", "m.json")
    if "refuse" in expected:
        assert code == 2 and all(word in err for word in expected["refuse"])
        return
    clean = regresso.fit(MESSY / expected.get("same_as", name), "price", model="linear")
    assert_allclose(regresso.load("m.json").predict("houses.csv"), clean.predict("houses.csv"), rtol=1e-8)


@pytest.mark.parametrize(
    "arguments, words",
    [
        ("fit absent.csv --target price", "absent.csv"),
        ("fit houses.csv --target prise", "Did you mean `price`"),
        ("fit houses.csv --target town", "numeric"),
        ("fit houses.csv", "target column or a formula"),
        ("fit houses.csv --target price --drop twon", "Did you mean `town`"),
        ("fit houses.csv --target price --model rigde", "Did you mean `ridge`"),
        ("fit houses.csv --target price --loss quantile:2", "between 0 and 1"),
        ("fit houses.csv --target price --model lasso --penalty -1", "0 or more"),
        ("fit houses.csv --target price --time town", "dates or numbers"),
        ("fit houses.csv --target price --out houses.csv", "overwrite"),
        ("fit houses.csv --target price --out nowhere/m.json", "folder does not exist"),
        ("fit weights.csv --target y --weights w --out m.json", "line 3): the weight is negative"),
        ("fit weights.csv --target y --weights z --out m.json", "zero"),
        ("predict m.json weights.csv", "no column"),
        ("predict m.json houses.csv --out ./m.json", "overwrite"),
        ("predict m.json houses.csv --level 90", "between 0 and 1"),
        ("predict absent.json houses.csv", "absent.json"),
        ("predict houses.csv m.json", "not a regresso model"),
        ("predict newer.json houses.csv", "Upgrade"),
    ],
)
def test_bad_input_gets_one_message_and_damages_nothing(run, arguments, words):
    regresso.fit("houses.csv", "price", model="linear").save("m.json")
    Path("weights.csv").write_text("y,w,z\n1,1,0\n2,-1,0\n3,1,0\n")
    Path("newer.json").write_text('{"format": "regresso-model", "version": 99, "model": []}')
    before = {path: path.read_bytes() for path in Path().iterdir()}
    code, out, err = run(*arguments.split())
    assert (code, out) == (2, "") and words in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_full_disk_leaves_the_earlier_model(run, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("m.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    code, _, err = run("fit", "houses.csv", "--target", "price", "--model", "linear", "--out", "m.json")
    assert code == 2 and "No space" in err
    assert Path("m.json").read_text() == "earlier" and len(os.listdir()) == 2


def test_names_cannot_drive_the_terminal(run):
    Path("odd.csv").write_text("[red]\x1b[2Jx,y\n1,2\n2,5\n3,5\n4,9\n")
    assert "[red]\\x1b[2Jx" in run("fit", "odd.csv", "--target", "y", "--model", "linear")[1]


@pytest.mark.parametrize(
    "code, absent",
    [
        ("import regresso", "numpy"),
        ("import regresso.cli.commands", "numpy"),
        (
            f"import regresso; regresso.fit({str(MESSY / 'clean.csv')!r}, 'price', model='linear')",
            "numba sklearn",
        ),
        (f"import regresso; regresso.fit({str(MESSY / 'clean.csv')!r}, 'price')", "sklearn matplotlib"),
    ],
)
def test_imports_are_paid_for_when_used(code, absent):
    loaded = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not set(absent.split()) & set(loaded.stdout.split())


def mixed_table(n):
    rng = np.random.default_rng(0)
    a, b, g = rng.random(n), rng.random(n), rng.choice(list("pqr"), n)
    y = np.exp(a + 2 * a * b + (g == "p") + 0.1 * rng.normal(size=n))
    return pl.DataFrame(
        {"a": a, "b": np.where(b < 0.1, np.nan, b), "g": g, "t": np.arange(n).astype("datetime64[D]"), "y": y}
    )


MODELS = [
    {"target": "y"},
    {"target": "y", "time": "t"},
    {"formula": "log(y) ~ poly(a)*g + fourier(t, period=7) + b^2"},
    {"formula": "y ~ rbf(a, b, k=9) + s(a)"},
]


@pytest.mark.parametrize("options", MODELS, ids=str)
def test_a_saved_model_is_the_same_model_and_holds_no_rows(options, tmp_path):
    data = mixed_table(1500)
    model = regresso.fit(data[:1200], folds=2, **options)
    model.save(tmp_path / "m.json")
    for again in (regresso.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(again.predict(data), model.predict(data))
        assert_array_equal(again.predict_interval(data), model.predict_interval(data))
        assert again.describe() == model.describe()
    text = (tmp_path / "m.json").read_text(encoding="utf-8")
    assert not any(repr(value) in text for value in data["y"])


def places(node, *parents):
    """The keys that lead to each value of a document, as far as the third item of a list."""
    for key, child in node.items() if isinstance(node, dict) else enumerate(node[:3]):
        yield *parents, key
        if isinstance(child, dict | list):
            yield from places(child, *parents, key)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "options", MODELS + [{"target": "y", "model": m} for m in ("tree", "knn", "local", "gaussian")], ids=str
)
def test_a_damaged_model_file_is_refused_or_works(options, tmp_path):
    data, path, rng = mixed_table(300), tmp_path / "m.json", np.random.default_rng(1)
    regresso.fit(data, folds=2, **options).save(path)
    text, refused = path.read_bytes(), 0
    spots = list(places(json.loads(text)))
    junk = [None, -1, 0, 1e308, 10**30, "", "a", [], [[]], [1.0], [[1.0]], {}, True]
    for _ in range(400):
        document = msgspec.json.decode(text)
        *parents, key = spots[rng.integers(len(spots))]
        node = reduce(getitem, parents, document)
        node[key] = junk[rng.integers(len(junk))]
        if rng.random() < 0.2:
            del node[key]
        path.write_bytes(msgspec.json.encode(document)[: None if rng.random() < 0.97 else -9])
        try:
            model = regresso.load(path)
            assert (
                len(model.predict_interval(data[:5])[0]) == len(model.flags(data[:5])) == 5
                and model.summary()
            )
        except regresso.RegressoError:
            refused += 1
    assert refused > 150
