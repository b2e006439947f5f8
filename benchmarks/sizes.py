"""How often each test rejects a true hypothesis at 5%, and each 95% interval holds the truth.

Run `python -m benchmarks.sizes [RUNS] [PREFIX ...]`. A case gives a p-value, or for an interval 0 if it missed.
"""

import sys

import numpy as np
from scipy.signal import lfilter

import regresso

POINT = {"x": [1.0], "z": [0.5], "g": ["a"]}


def fit(table, formula, **options):
    return regresso.fit(table, formula=formula, folds="none", **options)


def plain(rng, n=200):
    x = rng.normal(size=n)
    return {"x": x, "z": 0.5 * x + rng.normal(size=n), "g": rng.choice(list("abcd"), n)}


def drawn(rng, mean, family):
    if family == "normal":
        return mean + rng.normal(size=len(mean))
    if family == "binomial":
        return rng.binomial(1, 1 / (1 + np.exp(-mean)))
    mean = np.exp(mean)
    if family == "negative-binomial":
        return rng.poisson(rng.gamma(3, mean / 3))
    if family == "tweedie:1.5":
        return rng.gamma(rng.poisson(2 * np.sqrt(mean)), np.sqrt(mean) / 2)
    return rng.poisson(mean) if family == "poisson" else rng.gamma(3, mean / 3)


def holds(model, truth, point=POINT):
    (lower,), (upper,) = model.predict_interval(point, 0.95, "mean")
    return float(lower <= truth <= upper)


def of_family(family):
    def case(rng):
        table = plain(rng, 400)
        table["y"] = drawn(rng, 0.5 + 0.3 * table["x"], family)
        small, large = (fit(table, own, family=family) for own in ("y ~ x", "y ~ x + z + g"))
        truth = {"normal": 0.8, "binomial": 1 / (1 + np.exp(-0.8))}.get(family, np.exp(0.8))
        return {
            "anova": large.anova()["p_value"][2],
            "test": large.test("x = 0.3, z = 0")["p_value"],
            "nested": regresso.anova(small, large)["p_value"],
            "band": holds(large, truth),
        }

    return case


def log_target(rng):
    table = plain(rng)
    table["y"] = np.exp(0.3 * table["x"] + rng.normal(0, 0.7, 200))
    return {"band": holds(fit(table, "log(y) ~ x"), np.exp(0.3 + 0.49 / 2))}


def smooths(rng):
    table = plain(rng)
    table["y"] = np.sin(2 * table["x"]) + rng.normal(size=200)
    small, large = fit(table, "y ~ s(x)"), fit(table, "y ~ s(x) + s(z) + g")
    counts = fit(
        table | {"y": rng.poisson(np.exp(1 + np.sin(table["x"])))}, "y ~ s(x) + s(z)", family="poisson"
    )
    return {
        "anova": large.anova()["p_value"][1],
        "of levels": large.anova()["p_value"][2],
        "nested": regresso.anova(small, large)["p_value"],
        "against a line": regresso.anova(*(fit(table, f"y ~ s(x) + {own}") for own in ("z", "s(z)")))[
            "p_value"
        ],
        "poisson": counts.anova()["p_value"][1],
    }


def uneven_noise(rng):
    table = plain(rng, 1000)
    table["y"] = table["x"] + rng.normal(size=1000) * (0.5 + np.abs(table["z"]))
    found = {kind: fit(table, "y ~ x + z", stderr=kind).test("z")["p_value"] for kind in ("hc1", "hc3")}
    return found | {"smooth": fit(table, "y ~ x + s(z)", stderr="hc3").anova()["p_value"][1]}


def serial_noise(rng):
    x, y = lfilter([1], [1, -0.6], rng.normal(size=(2, 500)))
    return {"hac": fit({"x": x, "y": y}, "y ~ x", stderr="hac").test("x")["p_value"]}


def panels(rng):
    firm, year = np.divmod(rng.choice(60 * 50, 2000, replace=False), 50)
    x, y, z = (
        rng.normal(size=60)[firm] + rng.normal(size=50)[year] + rng.normal(size=2000) for _ in range(3)
    )
    drifts = rng.normal(size=(2, 60))[:, firm] * (year - 25) / 25
    table = {"firm": firm, "year": year, "x": x, "y": y, "z": z, "dx": x + drifts[0], "dy": y + drifts[1]}
    table |= {"e": z + y + rng.normal(size=2000), "c": rng.poisson(np.exp(table["dy"] / 4))}
    found = {
        "two-way clusters": fit(table, "y ~ x", group="firm,year"),
        "absorbed": fit(table, "y ~ x | firm + year"),
        "absorbed, clustered": fit(table, "dy ~ dx | firm + year", group="firm"),
        "poisson, clustered": fit(table, "c ~ dx | firm + year", group="firm", family="poisson"),
        "instrument": fit(table, "y ~ 1 | firm + year | e ~ z"),
    }
    return {name: model.coefficients["p_value"][-1] for name, model in found.items()}


def random_effects(rng):
    subject = np.arange(16).repeat(rng.integers(4, 12, 16))
    x = rng.normal(size=len(subject))
    level = rng.normal(size=16)
    table = {
        "subject": subject,
        "x": x,
        "treated": subject % 2,
        "y": level[subject] + rng.normal(size=len(x)),
    }
    sloped = fit(
        table | {"y": table["y"] + rng.normal(size=16)[subject] * x}, "y ~ x + treated + (x | subject)"
    )
    small, large = (fit(table, f"y ~ x + ({own} | subject)") for own in ("1", "x"))
    return {
        "slope": sloped.test("x")["p_value"],
        "between": sloped.test("treated")["p_value"],
        "variance": regresso.anova(small, large)["p_value"],
        "band": holds(small, level[0], {"subject": [0], "x": [1.0]}),
    }


FAMILIES = ("normal", "poisson", "negative-binomial", "gamma", "tweedie:1.5", "binomial")
CASES = {family: of_family(family) for family in FAMILIES} | {
    case.__name__: case for case in (log_target, smooths, uneven_noise, serial_noise, panels, random_effects)
}

if __name__ == "__main__":
    runs, prefixes = int(sys.argv[1]) if len(sys.argv) > 1 else 2000, tuple(sys.argv[2:]) or ""
    for name in (name for name in CASES if name.startswith(prefixes)):
        results = [CASES[name](np.random.default_rng(seed)) for seed in range(runs)]
        rates = {key: np.mean([own[key] < 0.05 for own in results]) for key in results[0]}
        print(f"{name:18}", ", ".join(f"{key} {rate:.1%}" for key, rate in rates.items()), flush=True)
