"""Where the tests find their inputs."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import regresso

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{i}" for i in range(1, 6))]
ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT.parent / "shared" / "data"


def reference(name):
    """The path of a reference file, which is not ours to ship; the test skips where it is absent."""
    path = REFERENCE / name
    if not path.exists():
        pytest.skip(f"reference data ../shared/data/{name} is absent")
    return path


def nist(name):
    """The predictors, the response and the certified values of one of NIST's problems."""
    values = np.loadtxt(reference(f"nist/{name}.csv"), delimiter=",", skiprows=1)
    header = reference(f"nist/{name}.csv").read_text().split("\n")[0].split(",")
    certified = json.loads(reference("nist/certified.json").read_text())[name]
    return np.delete(values, header.index("y"), axis=1), values[:, header.index("y")], certified


def correct_digits(found, certified):
    """NIST's log relative error of the worst value (absolute, where the certified value is zero)."""
    certified = np.array(certified, dtype=float)
    errors = np.abs(np.asarray(found) - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(errors.max(), 1e-16))


def case_files(*models):
    """The files in tests/cases that concern these estimators."""
    paths = sorted((ROOT / "tests" / "cases").glob("*.json"))
    return [
        pytest.param(path, id=path.stem) for path in paths if json.loads(path.read_text())["model"] in models
    ]


def check_case(path):
    case = json.loads(path.read_text())
    X, y = (np.array(case[key], dtype=case["dtype"]) for key in "Xy")
    weights = {} if case["sample_weight"] is None else {"sample_weight": np.array(case["sample_weight"])}
    model = getattr(regresso, case["model"])(**case["params"])
    model.fit(sparse.csr_matrix(X) if case["sparse"] else X, y, **weights)
    for key, expected in case["expect"].items():
        found = (
            model.predict(np.array(case["X_new"], dtype=case["dtype"]))
            if key == "predict"
            else getattr(model, key)
        )
        np.testing.assert_allclose(found, expected, rtol=case["rtol"], atol=case["atol"], err_msg=case["why"])
